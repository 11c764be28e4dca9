"""Branches and shunts, in per unit on the system base."""

from collections.abc import Mapping
from typing import ClassVar, NamedTuple

from ._model import AbstractModel, Named, Signals, Start, non_negative, positive, steppable
from ._phasor import Phasor, Scalar


class StaticBranch(AbstractModel[None]):
    """A pi section at nominal frequency, behind an ideal transformer at its first bus.

    Attributes:
        b: Total charging susceptance.
        ratio: Turns ratio.
        shift: Phase shift, rad, by which the first bus leads.
        g_from: With `b_from`, an admittance at the first bus; likewise `g_to` and `b_to`. Give all
            four or none.
    """

    r: Scalar
    x: Scalar
    b: Scalar = 0.0
    ratio: Scalar = positive(default=1.0)
    shift: Scalar = 0.0
    g_from: Scalar | None = None
    b_from: Scalar | None = None
    g_to: Scalar | None = None
    b_to: Scalar | None = None

    def currents(self, near: Phasor, far: Phasor) -> tuple[Phasor, Phasor, Phasor]:
        """Return the series current, and the injections into the first and the second bus."""
        tap = Phasor.unit(self.shift) / self.ratio
        inside = near * tap.conj()
        series = (inside - far) / Phasor(self.r, self.x)
        into_near = -(series + inside.j * (self.b / 2)) * tap
        into_far = series - far.j * (self.b / 2)
        if self.g_from is None or self.b_from is None or self.g_to is None or self.b_to is None:
            return series, into_near, into_far
        into_near = into_near - near * Phasor(self.g_from, self.b_from)
        return series, into_near, into_far - far * Phasor(self.g_to, self.b_to)

    def initialize(self, s: Signals) -> Start[None]:
        return Start(None)

    def outputs(self, x: None, s: Signals) -> Named:
        series, near, far = self.currents(s.voltage, s.remote_voltage)
        return {"current": series, "injection": near, "remote_injection": far}


class LineState(NamedTuple):
    current: Phasor


class DynamicLine(AbstractModel[LineState]):
    r"""A pi line whose series current is a state.

    $$(x / \omega_b) \dot i = v_{from} - v_{to} - (r + j \omega_s x) i.$$

    Half of the charging `b` is a capacitor on each bus, which makes that voltage a state too.
    """

    r: Scalar = non_negative()
    x: Scalar = positive()
    b: Scalar = non_negative(default=0.0)

    rotating: ClassVar = ("current",)
    zero_when_open: ClassVar = True

    def initialize(self, s: Signals) -> Start[LineState]:
        drop = s.voltage - s.remote_voltage
        return Start(LineState(drop / Phasor(self.r, s.frame_speed * self.x)))

    def outputs(self, x: LineState, s: Signals) -> Named:
        half = s.frame_speed * self.b / 2
        return {
            "injection": -x.current - s.voltage.j * half,
            "remote_injection": x.current - s.remote_voltage.j * half,
        }

    def dynamics(self, x: LineState, s: Signals) -> LineState:
        drop = Phasor(self.r, s.frame_speed * self.x) * x.current
        return LineState((s.voltage - s.remote_voltage - drop) * s.base_speed)

    def mass(self) -> Mapping[str, Scalar]:
        return {"current": self.x, "voltage": self.b / 2, "remote_voltage": self.b / 2}


class StaticShunt(AbstractModel[None]):
    """The admittance `g + j b` to ground, at nominal frequency."""

    g: Scalar = steppable()
    b: Scalar = steppable()

    def initialize(self, s: Signals) -> Start[None]:
        return Start(None)

    def outputs(self, x: None, s: Signals) -> Named:
        return {"injection": -s.voltage * Phasor(self.g, self.b)}
