"""A solar, wind or storage plant with typical values, as the records that a case needs for it."""

import math
from typing import Any, Literal, TypeAlias

from ..devices import ConverterPlant, psse
from .case import Bus, CaseRecords, Generator, SourceImpedance, Transformer

PlantKind: TypeAlias = Literal["solar", "wind", "storage"]

_IDS = {"solar": "PV", "wind": "WT", "storage": "ES"}
_POWER_FACTOR, _IMPEDANCE, _COLLECTOR_KV = 0.9, 0.005 + 0.12j, 34.5


def _model(kind: str) -> ConverterPlant:
    least = -_POWER_FACTOR if kind == "storage" else 0.0
    control = psse.REECC1 if kind == "storage" else psse.REECA1
    return ConverterPlant(
        converter=psse.REGCA1.typical(),
        control=control.typical(PMAX=_POWER_FACTOR + 1e-9, PMIN=least),
        plant=psse.REPCA1.typical(
            remote=True, Kc=0.02, Pmax=_POWER_FACTOR + 1e-9, Pmin=least, Dup=20.0 * bool(least)
        ),
        drive_train=psse.WTDTA1.typical() if kind == "wind" else None,
    )


def plant_records(
    case: CaseRecords,
    kind: str,
    bus: int,
    mw: float,
    output: float | None,
    number: int | None,
    id: str | None,
) -> list[Any]:
    """Return the bus, the transformer and the generator. `Case.add_plant` gives the arguments."""
    if kind not in _IDS:
        raise ValueError(f"`kind` is {kind!r}, but must be 'solar', 'wind' or 'storage'.")
    point = next((b for b in case.buses if bus in (b.number, b.name) and b.in_service), None)
    if point is None:
        raise ValueError(f"The case has no bus {bus!r} in service to connect the plant to.")
    least = -mw if kind == "storage" else 0.0
    output = mw * (kind != "storage") if output is None else output
    if not (0 < mw < math.inf and least <= output <= mw):
        raise ValueError(f"A {kind} plant of {mw} MW cannot start at an output of {output} MW.")
    number = 1 + max(b.number for b in case.buses) if number is None else number
    rating, base = mw / _POWER_FACTOR, case.base_power
    z, reactive = _IMPEDANCE * base / rating, math.sqrt(rating**2 - mw**2) / base
    place: Any = {key: getattr(point, key) for key in ("voltage", "angle", "area", "zone", "owner")}
    return [
        Bus(number, base_kv=_COLLECTOR_KV, label=kind.upper(), **place),
        Transformer(point.number, number, r=z.real, x=z.imag, ratings=(rating,) * 3),
        Generator(
            number,
            _model(kind),
            rating=rating,
            p=output / base,
            v_set=None,
            q_min=-reactive,
            q_max=reactive,
            remote_bus=point.number,
            id=_IDS[kind] if id is None else id,
            p_min=least / base,
            p_max=mw / base,
            source=SourceImpedance(x=9999.0),
        ),
    ]
