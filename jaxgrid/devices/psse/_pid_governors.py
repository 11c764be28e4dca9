"""Hydro turbines with a PID governor, and a curve from the gate's opening to the power."""

from collections.abc import Mapping
from typing import Any, ClassVar

import jax.numpy as jnp

from .._blocks import Blocks
from .._choices import choice, choose
from .._diagram import AbstractDiagram
from .._model import Named, Signals, Start, limit, non_negative, positive, set_point, signed
from .._nonlinear import nonzero
from .._phasor import Scalar


def _along(x: Scalar, xs: Any, ys: Any) -> Scalar:
    """Return the line through four points, which goes on straight beyond its ends."""
    first, second, third = (
        ys[k] + (ys[k + 1] - ys[k]) / nonzero(xs[k + 1] - xs[k]) * (x - xs[k]) for k in range(3)
    )
    return jnp.where(x <= xs[1], first, jnp.where(x <= xs[2], second, third))


class AbstractPIDGovernor(AbstractDiagram):
    r"""The controller turns the error $e$ into the gate's order

    $$c = \frac{K_p + K_i / s + s K_d}{(1 + s T_a)^2} e.$$

    The power $p(g)$ at the gate opening $g$ follows straight lines through $(G_0, 0)$,
    $(G_1, P_1)$, $(G_2, P_2)$ and $(1, P_3)$, which continue beyond the ends. A middle point is
    left out unless its opening lies between that of the point before it and 1. Powers are per unit
    on the machine's rating, times in seconds, and the gate's rates in pu/s.
    """

    Treg: Scalar = non_negative()
    Kp: Scalar = non_negative()
    Ki: Scalar = non_negative()
    Kd: Scalar = non_negative()
    Ta: Scalar = non_negative()
    Tb: Scalar = non_negative()
    Velmax: Scalar = limit()
    Velmin: Scalar = limit()
    Gmax: Scalar = limit()
    Gmin: Scalar = limit()
    Tw: Scalar = non_negative()
    G0: Scalar = signed()
    G1: Scalar = signed()
    P1: Scalar = non_negative()
    G2: Scalar = signed()
    P2: Scalar = non_negative()
    P3: Scalar = positive()
    p_ref: Scalar = set_point()

    slot: ClassVar = "governor"
    locks: ClassVar = ("Velmax", "Velmin")

    @staticmethod
    def _departure(values: Mapping[str, float]) -> str | None:
        if not values["G0"] < values["G1"] < values["G2"] < 1:
            return "gate openings outside the order G0 < G1 < G2 < 1, whose points are left out"
        return None

    def _points(self) -> tuple[Any, Any]:
        """Return the curve's openings and its powers."""
        start, first = (self.G0, 0.0), (self.G1, self.P1)
        second, end = (self.G2, self.P2), (1.0, self.P3)

        def either(kept: Any, point: Any, left: Any, right: Any) -> list[Scalar]:
            """Return `point` if it is kept, and otherwise one halfway between its neighbours."""
            return [jnp.where(kept, point[k], (left[k] + right[k]) / 2) for k in (0, 1)]

        has_first = (self.G0 < self.G1) & (self.G1 < 1)
        before = either(has_first, first, start, start)
        second = either((before[0] < self.G2) & (self.G2 < 1), second, before, end)
        gates, powers = zip(
            start, either(has_first, first, start, second), second, end, strict=True
        )
        return gates, powers

    def _power(self, gate: Scalar) -> Scalar:
        return _along(gate, *self._points())

    def _gate(self, power: Scalar) -> Scalar:
        return _along(power, *reversed(self._points()))

    @staticmethod
    def _electrical(s: Signals) -> Scalar:
        return (s.voltage * s.injection.conj()).real

    def _order(self, b: Blocks, error: Scalar) -> Scalar:
        b.drive("integral", self.Ki * error)
        lagged = b.lag("lagged", self.Kp * error + b.state("integral"), self.Ta)
        return b.lag("order", lagged + b.derivative("slope", error, self.Kd, self.Ta), self.Ta)

    def _turbine(self, b: Blocks, gate: Scalar, water_time: Scalar) -> Scalar:
        return b.ratio_lead_lag("water", self._power(gate), -2.0, water_time / 2)


class PIDGOV(AbstractPIDGovernor):
    r"""A hydro turbine whose droop acts on the electrical power $P_e$ or on the gate.

    $$e = \frac{R_{perm}}{1 + s T_{reg}} d - w, \qquad
    \dot g = \mathrm{clip}\left(\frac{c - g}{T_b}, V_{elmin}, V_{elmax}\right) [G_{min}, G_{max}],$$
    $$P_m = \frac{1 - s A_{tw} T_w}{1 + s A_{tw} T_w / 2} p(g) - D_{turb} w.$$

    Attributes:
        Feedback: With 0, $d = p_{ref} - P_e$. With 1, $d = p^{-1}(p_{ref}) - g$.
    """

    Feedback: int = choice(0, 1)
    Rperm: Scalar = non_negative()
    Dturb: Scalar = signed()
    Atw: Scalar = non_negative()

    record: ClassVar = (
        "Feedback Rperm Treg Kp Ki Kd Ta Tb Dturb G0 G1 P1 G2 P2 P3 Gmax Gmin Atw Tw Velmax Velmin"
    )
    evidence: ClassVar = (
        "Closed form: its transfer functions for each `Feedback`, and check values for its curve "
        "and its limits. It has also been compared with a fault in PSS/E from InterPSS's tests, "
        "which no test here repeats. With gate feedback and no limit reached, the power agrees "
        "within 1.8e-6 pu of a 0.0041 pu swing."
    )

    def rest(self, s: Signals) -> Start[dict[str, Scalar]]:
        w = s.speed - 1
        gate, droop = self._gate(s.mechanical_power + self.Dturb * w), w / nonzero(self.Rperm)
        p_ref = choose(
            self.Feedback,
            lambda by_gate: self._power(gate + droop) if by_gate else self._electrical(s) + droop,
        )
        return Start({"integral": gate, "gate": gate}, {"p_ref": p_ref})

    def diagram(self, b: Blocks, s: Signals) -> Named:
        w, ends = s.speed - 1, ("Gmin", "Gmax")

        def short(by_gate: int) -> Scalar:
            if by_gate:
                return self._gate(self.p_ref) - b.clip(b.state("gate"), ends)
            return self.p_ref - self._electrical(s)

        error = b.lag("droop", self.Rperm * choose(self.Feedback, short), self.Treg) - w
        gate = b.servo("gate", self._order(b, error), self.Tb, ("Velmin", "Velmax"), ends)
        return {"mechanical_power": self._turbine(b, gate, self.Atw * self.Tw) - self.Dturb * w}


class WPIDHY(AbstractPIDGovernor):
    r"""The Woodward PID hydro governor. Its droop `REG` is negative, as in -0.05.

    $$e = \frac{R_{EG}}{1 + s T_{reg}} (P_e - p_{ref}) - w, \qquad
    \dot x = \mathrm{clip}\left(\frac{s c}{1 + s T_b}, V_{elmin}, V_{elmax}\right), \qquad
    g = \mathrm{clip}(x, G_{min}, G_{max}),$$
    $$P_m = \mathrm{clip}\left(\frac{1 - s T_w}{1 + s T_w / 2} p(g), P_{min}, P_{max}\right)
    - D_{turb} w.$$

    The gate follows the order's rate of change, so it does not make up travel that the rate limit
    has cost it. $x$ may wind up past the gate's limits.
    """

    REG: Scalar = signed()
    Pmax: Scalar = limit()
    Pmin: Scalar = limit()
    Dturb: Scalar = signed()

    record: ClassVar = (
        "Treg REG Kp Ki Kd Ta Tb Velmax Velmin Gmax Gmin Tw Pmax Pmin Dturb G0 G1 P1 G2 P2 P3"
    )
    evidence: ClassVar = (
        "Closed form: its transfer functions, and check values for its limits. It has also been "
        "compared with a fault in PowerWorld from InterPSS's tests, which no test here repeats. "
        "With no limit reached, and a dead band added as in that run, the gate agrees within "
        "2.0e-6 pu of a 3.2e-4 pu swing. The limits follow OpenIPSL, and no trace confirms them."
    )

    def rest(self, s: Signals) -> Start[dict[str, Scalar]]:
        w = s.speed - 1
        gate = self._gate(s.mechanical_power + self.Dturb * w)
        p_ref = self._electrical(s) - w / nonzero(self.REG)
        return Start({"integral": gate, "gate": gate}, {"p_ref": p_ref})

    def diagram(self, b: Blocks, s: Signals) -> Named:
        w = s.speed - 1
        error = b.lag("droop", self.REG * (self._electrical(s) - self.p_ref), self.Treg) - w
        rate = b.derivative("servo", self._order(b, error), 1.0, self.Tb)
        b.drive("gate", b.limit("the rate of GATE", rate, ("Velmin", "Velmax")))
        gate = b.limit("GATE", b.state("gate"), ("Gmin", "Gmax"))
        power = b.limit("a power", self._turbine(b, gate, self.Tw), ("Pmin", "Pmax"))
        return {"mechanical_power": power - self.Dturb * w}
