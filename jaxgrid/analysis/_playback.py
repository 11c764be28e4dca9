"""One unit driven by its measured terminal voltage."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
from jaxtyping import ArrayLike

from ..common import select
from ..devices._model import AbstractModel, Named, Role, Signals, Start, set_point
from ..devices._phasor import Phasor, Scalar
from ..grid import Case
from ..grid.assembly import System
from ..grid.case import Bus, Generator
from ..grid.run import simulate
from ..results import Solution
from ._measured import Terminal

_REACTANCE = 1e-6  # pu of the unit's rating


class _Voltage(NamedTuple):
    angle: Scalar
    magnitude: Scalar


class _PlayedSource(AbstractModel[_Voltage]):
    """A voltage that changes at given rates, so that it is linear between samples.

    Attributes:
        slip: Its frequency less 1, pu.
        ramp: The rate of its magnitude, pu/s.
    """

    slip: Scalar = set_point()
    ramp: Scalar = set_point()

    rotating: ClassVar = ("angle",)
    role: ClassVar[Role] = "forming"

    def initialize(self, s: Signals) -> Start[_Voltage]:
        emf = s.voltage + s.injection.j * _REACTANCE
        return Start(_Voltage(emf.angle(), abs(emf)), {"slip": s.frame_speed - 1, "ramp": 0.0})

    def outputs(self, x: _Voltage, s: Signals) -> Named:
        drop = Phasor.unit(x.angle) * x.magnitude - s.voltage
        return {"injection": -drop.j / _REACTANCE, "frequency": 1 + self.slip}

    def dynamics(self, x: _Voltage, s: Signals) -> _Voltage:
        return _Voltage(s.base_speed * (1 + self.slip - s.frame_speed), self.ramp)


@dataclass(frozen=True, repr=False)
class Playback:
    """A unit on a bus whose voltage follows a recording. Call it with parameters by path.

    Attributes:
        system: The unit and the source that plays the voltage. Its `get` gives the parameters.
        unit: The unit's name.
    """

    system: System
    unit: str
    _terminal: Terminal
    _driven: dict[str, Any]
    _rebuilt: Callable[[Terminal], "Playback"]

    def __call__(self, params: Mapping[str, ArrayLike] | None = None, **options: Any) -> Solution:
        """Return the unit's outputs at the recording's times. `options` go to `simulate`."""
        options = {"outputs": f"{self.unit}.*", **self._driven, **options}
        return simulate(self.system.set(params or {}), self._terminal.ts, **options)

    def _replicas(self, count: int) -> Iterator["Playback"]:
        """Yield playbacks of recordings that are as far from this one as it is from the truth."""
        random = np.random.default_rng(0)
        for _ in range(count):
            with suppress(ValueError):  # A unit that starts on a limit may be moved past it.
                yield self._rebuilt(self._terminal.perturbed(random))

    def __repr__(self) -> str:
        return f"Playback({self.unit}, {len(self._terminal.ts)} samples)"


def _played(case: Case, g: Generator, options: dict[str, Any], terminal: Terminal) -> Playback:
    ts, magnitude, angle, p, q, rest, _ = terminal
    magnitude, angle, drift = magnitude.copy(), angle.copy(), 0.0
    magnitude[0] = magnitude[:rest].mean()
    if rest > 1:
        drift, angle[0] = np.polyfit(ts[:rest] - ts[0], angle[:rest], 1)
    start: Any = {"p": p[:rest].mean(), "q": q[:rest].mean(), "v_set": None}
    source = Generator(g.bus, _PlayedSource(), rating=g.rating, v_set=magnitude[0], id="played")
    system = Case(
        [Bus(g.bus, slack=True, voltage=magnitude[0], angle=angle[0])],
        generators=[replace(g, regulated_bus=None, in_service=True, **start), source],
        base_power=case.base_power,
        frequency=case.frequency,
        initial_frequency=case.frequency + drift / (2 * np.pi),
    ).build(**options)
    rates = {}
    for name, x in (("ramp", magnitude), ("slip", angle / (2 * np.pi * case.frequency))):
        times, values = terminal.with_jumps(x)
        rates[f"{source.name}.{name}"] = np.append(np.diff(values) / np.diff(times), 0)
    driven = {"inputs": rates, "input_ts": terminal.with_jumps(ts)[0]}
    return Playback(system, g.name, terminal, driven, partial(_played, case, g, options))


def playback(
    case: Case, unit: str, measured: Solution, *, steady: float = 0.0, **options: Any
) -> Playback:
    """Return a model of one generating unit, driven by its measured terminal voltage.

    The voltage is linear between samples, and jumps at the recording's `event_times`. Nothing else
    of the network is used.

    Args:
        case: The case that supplies the unit's model and rating, the base power and the nominal
            frequency.
        unit: The generator's name.
        measured: A recording that starts in steady state. It must hold `voltage_magnitude` and
            `voltage_angle` of the unit's bus, and the unit's `active_power` and `reactive_power`,
            named and scaled as `simulate` gives them. The powers are used only for the initial
            conditions.
        steady: How long the recording stays in steady state, s. The starting voltage, powers and
            frequency are averaged over that time. With 0, frequency starts at nominal.
        options: For `Case.build`, such as `limits="widen"`.
    """
    units = {g.name: g for g in case.generators}
    found = select(unit, units, "generator")
    g = units[found[0]]
    if len(found) > 1 or g.model is None:
        raise ValueError(f"Name one generator that has a dynamic model, which {unit!r} is not.")
    if g.remote_bus not in (None, g.bus):
        raise ValueError(
            f"{g.name!r} measures bus {g.remote_bus}, but playback supplies only the unit's own "
            "terminal voltage. Calibrate it within the whole system."
        )
    names = [f"bus_{g.bus}.voltage_{x}" for x in ("magnitude", "angle")]
    names += [f"{g.name}.{x}_power" for x in ("active", "reactive")]
    return _played(case, g, options, Terminal.of(measured, names, steady))
