"""A two-terminal HVDC line of a `.raw` file, as a unit with a constant power at each end."""

from typing import Any

from ..grid.case import Converter, DCLine, Terminal, Unit
from ._draft import Draft
from ._fields import Fields

_ANGLES = (
    "these have a converter whose taps put its angle outside its limits, and take it at the limit"
)


def link_name(fields: Fields) -> str:
    return f"hvdc_{fields.identifier(0)}"


def _converter(f: Fields) -> Converter:
    values: Any = [f.real(i, name) for i, name in enumerate(Converter._fields[1:5], 2)]
    values += [f.positive(6, "EBAS"), f.positive(7, "TR", 1), f.positive(8, "TAP", 1)]
    values += [f.real(9, "TMX", 1.5), f.real(10, "TMN", 0.51), f.real(11, "STP", 0.00625)]
    return Converter(f.integer(1, "NB", allowed=range(1, 100)), *values)


def two_terminal(record: list[Fields], draft: Draft, revision: int) -> None:
    first, *ends = record
    mode = first.integer(1, "MDC", 0, range(3))
    if mode and any(f.real(16 + (revision >= 35), "XCAP", 0) for f in ends):
        return draft.lacks(f"the capacitor-commutated HVDC line {first.text(0)!r}", first)
    try:
        numbers: Any = [first.real(2, "RDC"), first.real(3, "SETVL"), first.positive(4, "VSCHD")]
        numbers += [first.real(i, name, 0) for i, name in enumerate(DCLine._fields[5:8], 5)]
        line = DCLine(first.text(0), mode, *numbers, *map(_converter, ends))
    except ValueError:
        if mode:
            raise
        return draft.skips(
            "these are blocked and incomplete, and are left out", link_name(first), first
        )
    try:
        current, *voltages = line.operating_point()
    except ValueError:
        raise first.error(f"no current carries SETVL = {line.SETVL:g} MW. Check RCOMP.") from None
    if min(voltages) <= 0:
        raise first.error(f"the DC voltage would be {min(voltages):g} kV. Check RCOMP and SETVL.")
    terminals, usual = {}, True
    for name, f, vd, sense in zip(("rectifier", "inverter"), ends, voltages, (1, -1), strict=True):
        bus, power = draft.bus(f, 0), vd * current / draft.base_power
        share, within = getattr(line, name).reactive_share(sense, bus.voltage, vd, current)
        terminals[name], usual = (
            Terminal(bus.number, p=sense * power, q=share * power),
            usual and within,
        )
    unit = Unit(link_name(first), None, terminals, in_service=bool(mode and current), line=line)
    draft.add("units", unit, first)
    if unit.in_service and not usual:
        draft.note(_ANGLES, unit.name)
