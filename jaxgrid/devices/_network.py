"""Branches and shunts, in per unit on the system base."""

from collections.abc import Mapping
from typing import ClassVar, NamedTuple

from ._model import (
    AbstractModel,
    Named,
    Signals,
    Start,
    non_negative,
    positive,
    set_point,
    steppable,
)
from ._phasor import Phasor, Scalar

LEAK = 1e-8  # pu to ground at a bus while anything is open, so that a dead bus reads zero.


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


class FaultedBranch(StaticBranch):
    r"""A static branch as two pi sections, with a fault between them and a breaker at each end.

    The sections have the impedances $z_1 = m z$ and $z_2 = (1 - m) z$. With the admittance $Y$ of
    the fault and the charging between them, and $D = z + z_1 z_2 Y$:

    $$Y_{11} = (1 + z_2 Y) / D + j m b / 2, \qquad Y_{12} = -1 / D, \qquad
    Y_{22} = (1 + z_1 Y) / D + j (1 - m) b / 2.$$

    With its five set-points at zero it is the healthy branch.

    Attributes:
        fault_where: $m$, from the first bus.
        fault_g: With `fault_b`, the fault's admittance.
        from_open: With 1, the breaker at the first bus is open. Likewise `to_open`.
    """

    fault_where: Scalar = set_point()
    fault_g: Scalar = set_point()
    fault_b: Scalar = set_point()
    from_open: Scalar = set_point()
    to_open: Scalar = set_point()

    switched: ClassVar = ("fault_where", "fault_g", "fault_b", "from_open", "to_open")

    def currents(self, near: Phasor, far: Phasor) -> tuple[Phasor, Phasor, Phasor]:
        m, z, tap = self.fault_where, Phasor(self.r, self.x), Phasor.unit(self.shift) / self.ratio
        drop = z * Phasor(self.fault_g, self.fault_b + self.b / 2)
        series = Phasor(1.0, 0.0) / (z + z * drop * (m * (1 - m)))
        first = (series * drop * (1 - m) + Phasor(0.0, m * self.b / 2)) / self.ratio**2
        second = series * drop * m + Phasor(0.0, (1 - m) * self.b / 2)
        if not (self.g_from is None or self.b_from is None):
            first = first + Phasor(self.g_from, self.b_from)
        if not (self.g_to is None or self.b_to is None):
            second = second + Phasor(self.g_to, self.b_to)
        # Behind an open breaker, the line's end has the voltage at which no current flows there.
        idle_near = far * series * tap / (first + series / self.ratio**2)
        idle_far = near * series * tap.conj() / (second + series)
        start = near + (idle_near - near) * self.from_open
        end = far + (idle_far - far) * self.to_open
        current = (start * tap.conj() - end) * series
        into_near = -(current * tap + start * first) * (1 - self.from_open)
        into_far = (current - end * second) * (1 - self.to_open)
        leaks = near * (LEAK * self.from_open), far * (LEAK * self.to_open)
        return current, into_near - leaks[0], into_far - leaks[1]

    def initialize(self, s: Signals) -> Start[None]:
        return Start(None, dict.fromkeys(self.switched, 0.0))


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
