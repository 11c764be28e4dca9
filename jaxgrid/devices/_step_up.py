"""A step-up transformer inside a generating unit."""

from collections.abc import Mapping
from typing import ClassVar, NamedTuple

from ._model import AbstractModel, Named, Signals, Start, non_negative, positive
from ._phasor import Phasor, Scalar


class StepUpState(NamedTuple):
    terminal: Phasor  # voltage


class StepUp(AbstractModel[StepUpState]):
    """The RT, XT and GTAP of a PSS/E generator record, per unit on the unit's rating.

    The unit's other parts see the terminal voltage $V / t + (r + j x) I_t$, where $t$ is the
    `ratio` and $I_t$ is $t$ times the current into the bus. The power flow ignores the transformer,
    and the unit's `active_power` and `reactive_power` are those at the terminal.
    """

    r: Scalar = non_negative()
    x: Scalar = positive()
    ratio: Scalar = positive(default=1.0)

    rotating: ClassVar = ("terminal",)
    internal: ClassVar = ("voltage", "inner_voltage", "added_injection")
    evidence: ClassVar = (
        "Closed form: in a voltage sag, a machine behind it matches one behind the same "
        "transformer in jaxgrid's network. No PSS/E trace confirms how RT, XT and GTAP are read."
    )

    def initialize(self, s: Signals) -> Start[StepUpState]:
        current = s.injection * self.ratio
        voltage = s.voltage / self.ratio + Phasor(self.r, self.x) * current
        return Start(StepUpState(voltage), signals={"voltage": voltage, "injection": current})

    def outputs(self, x: StepUpState, s: Signals) -> Named:
        inner = s.voltage / self.ratio
        added = (x.terminal - inner) / Phasor(self.r, self.x) * (1 / self.ratio - 1)
        return {"voltage": x.terminal, "inner_voltage": inner, "added_injection": added}

    def dynamics(self, x: StepUpState, s: Signals) -> StepUpState:
        return StepUpState(s.inner_voltage + Phasor(self.r, self.x) * s.injection - x.terminal)

    def mass(self) -> Mapping[str, Scalar]:
        return {"terminal": 0.0}
