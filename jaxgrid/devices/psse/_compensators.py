"""Shunt compensators. Each is the whole model of a generator with no active power.

$[a, b]$ after a block marks non-windup limits. Per unit on the rating, and seconds.
"""

from typing import ClassVar

import jax.numpy as jnp

from .._blocks import Blocks
from .._diagram import AbstractDiagram, flag
from .._logic import below
from .._model import Named, Role, Signals, Start, limit, non_negative, positive, set_point, signed
from .._nonlinear import clip
from .._phasor import Phasor, Scalar


class AbstractCompensator(AbstractDiagram):
    """It supplies $B V^2$ of reactive power, where $B$ is the output `susceptance`.

    Attributes:
        g0: A conductance that stands for any active power in the power flow, such as its losses.
    """

    v_ref: Scalar = set_point()
    g0: Scalar = set_point()

    slot: ClassVar = "generator"
    role: ClassVar[Role] = "following"

    def _injected(self, s: Signals, susceptance: Scalar) -> Named:
        return {"injection": s.voltage * Phasor(self.g0, -susceptance), "susceptance": susceptance}


class CSVGN1(AbstractCompensator):
    r"""A thyristor-controlled reactor of the unit's rating, beside a capacitor of `CBASE` Mvar.

    $$B = \frac{C_{BASE}}{M_{BASE}} - \frac{1}{1 + s T_5}\left[\frac{R_{MIN}}{M_{BASE}}, 1\right]
    \frac{(1 + s T_1)(1 + s T_2)}{(1 + s T_3)(1 + s T_4)}[V_{MIN}, V_{MAX}] K (V - V_{ref}).$$
    """

    K: Scalar = positive()
    T1: Scalar = non_negative()
    T2: Scalar = non_negative()
    T3: Scalar = non_negative()
    T4: Scalar = non_negative()
    T5: Scalar = non_negative()
    RMIN: Scalar = limit()
    VMAX: Scalar = limit()
    VMIN: Scalar = limit()
    CBASE: Scalar = limit()

    example: ClassVar = "50 0 0 0.1 0 0.01 0 1 0 60"
    evidence: ClassVar = (
        "PSS/E trace: the bus voltages after a step in load. Its transfer function matches the "
        "closed form too."
    )

    def rest(self, s: Signals) -> Start[dict[str, Scalar]]:
        y = s.injection / s.voltage
        reactor = self.CBASE / s.rating + y.imag
        return Start({}, {"v_ref": abs(s.voltage) - reactor / self.K, "g0": y.real})

    def diagram(self, b: Blocks, s: Signals) -> Named:
        ends = "VMIN", "VMAX"
        u = b.limited_lead_lag(
            "lead1", self.K * (abs(s.voltage) - self.v_ref), self.T1, self.T3, ends
        )
        u = b.limited_lead_lag("lead2", u, self.T2, self.T4, ends)
        b.require("a reactor's Mvar", u * s.rating, ("RMIN", None))
        reactor = b.lag("reactor", u, self.T5, (self.RMIN / s.rating, clip(self.VMAX, 1, None)))
        return self._injected(s, self.CBASE / s.rating - reactor)


class CSVGN5(AbstractCompensator):
    r"""A static var compensator with a fast override. $e = V_{ref} - V / (1 + s T_{S1})$.

    $$b = K_{SVS} \frac{(1 + s T_{S2})(1 + s T_{S4})}{(1 + s T_{S3})(1 + s T_{S5})}
    \mathrm{clip}(e, \pm V_{EMAX}), \qquad B = \frac{b}{1 + s T_{S6}}[B_{MIN}, B_{MAX}].$$

    While $e$ is above `DV`, $b$ is `BMAX1` plus $K_{SD} (e - DV)$, and while it is below `-DV`, it
    is `BMIN1`. With `DV` zero those thresholds are `BMAX1` and `BMIN1` over `KSVS`.

    Attributes:
        remote: Whether $V$ is that of the generator's `remote_bus`.
    """

    TS1: Scalar = non_negative()
    VEMAX: Scalar = positive()
    TS2: Scalar = non_negative()
    TS3: Scalar = non_negative()
    TS4: Scalar = non_negative()
    TS5: Scalar = non_negative()
    KSVS: Scalar = positive()
    KSD: Scalar = non_negative()
    BMAX: Scalar = limit()
    BMAX1: Scalar = signed()
    BMIN1: Scalar = signed()
    BMIN: Scalar = limit()
    TS6: Scalar = non_negative()
    DV: Scalar = non_negative()
    remote: bool = flag(False, True, default=False)

    record: ClassVar = "bus TS1 VEMAX TS2 TS3 TS4 TS5 KSVS KSD BMAX BMAX1 BMIN1 BMIN TS6 DV"
    example: ClassVar = "0 0.01 0.15 0.1 4 0 0 400 0 1 1 -0.5 -0.5 0.05 0.15"
    evidence: ClassVar = (
        "Closed form: its transfer function. It has also been compared with a PSS/E run of a fault "
        "in InterPSS's tests, which no test here repeats: the susceptance agrees within 6.1e-3 pu "
        "of a 0.85 pu swing. That run reaches `VEMAX` and the override on both sides. `BMAX`, "
        "`BMIN` and a `DV` of zero are not compared with anything."
    )

    def _voltage(self, s: Signals) -> Scalar:
        return abs(s.remote_voltage if self.remote else s.voltage)

    def rest(self, s: Signals) -> Start[dict[str, Scalar]]:
        y = s.injection / s.voltage
        return Start({}, {"v_ref": self._voltage(s) - y.imag / self.KSVS, "g0": y.real})

    def diagram(self, b: Blocks, s: Signals) -> Named:
        error = self.v_ref - b.lag("measured", self._voltage(s), self.TS1)
        u = b.lead_lag("lead1", clip(error, -self.VEMAX, self.VEMAX), self.TS2, self.TS3)
        u = self.KSVS * b.lead_lag("lead2", u, self.TS4, self.TS5)
        high = below(b, jnp.where(self.DV > 0, self.DV, self.BMAX1 / self.KSVS), error)
        low = below(b, error, jnp.where(self.DV > 0, -self.DV, self.BMIN1 / self.KSVS))
        u = u + high * (self.BMAX1 + self.KSD * (error - self.DV) - u) + low * (self.BMIN1 - u)
        return self._injected(s, b.lag("b", u, self.TS6, ("BMIN", "BMAX")))


class CSTATT(AbstractCompensator):
    r"""A STATCOM: the voltage $E$ behind `Xt`, with the reactive current $I_q = (E - V) / X_t$.

    $$\dot E = K \frac{(1 + s T_1)(1 + s T_2)}{(1 + s T_3)(1 + s T_4)}[V_{MIN}, V_{MAX}]
    (V_{ref} - V - D_{roop} I_q).$$

    $E$ stays below `Elimit`, and $I_q$ between `-ILMAX` and `ICMAX`. Below `Vcutout` those two
    shrink in proportion to the voltage.
    """

    T1: Scalar = non_negative()
    T2: Scalar = non_negative()
    T3: Scalar = non_negative()
    T4: Scalar = non_negative()
    K: Scalar = positive()
    Droop: Scalar = non_negative()
    VMAX: Scalar = limit()
    VMIN: Scalar = limit()
    ICMAX: Scalar = positive()
    ILMAX: Scalar = positive()
    Vcutout: Scalar = non_negative()
    Elimit: Scalar = limit()
    Xt: Scalar = positive()

    record: ClassVar = "T1 T2 T3 T4 K Droop VMAX VMIN ICMAX ILMAX Vcutout Elimit Xt Acc"
    unused: ClassVar = {"Acc": 0.5}
    example: ClassVar = "0.1 0.1 0.2 0.2 25 0.03 1 -1 1.25 1.25 0.2 1.2 0.1 0.5"
    evidence: ClassVar = (
        "Closed form: its transfer function. The equations come from second-hand descriptions, and "
        "are unconfirmed."
    )

    def rest(self, s: Signals) -> Start[dict[str, Scalar]]:
        v, y = abs(s.voltage), s.injection / s.voltage
        set_points = {"v_ref": v - self.Droop * y.imag * v, "g0": y.real}
        return Start({"e": v - self.Xt * y.imag * v}, set_points)

    def diagram(self, b: Blocks, s: Signals) -> Named:
        v = abs(s.voltage)
        reach = self.Xt * clip(v / clip(self.Vcutout, 0.05, None), None, 1)
        emf = b.state(
            "e", (v - reach * self.ILMAX, clip(v + reach * self.ICMAX, None, self.Elimit))
        )
        current = (emf - v) / self.Xt
        for name, value in {"ICMAX": current, "ILMAX": -current, "Elimit": emf}.items():
            b.require("a value", value, (None, name))
        u = b.lead_lag("lead1", self.v_ref - v - self.Droop * current, self.T1, self.T3)
        b.drive("e", self.K * b.limited_lead_lag("lead2", u, self.T2, self.T4, ("VMIN", "VMAX")))
        return self._injected(s, current / clip(v, 1e-3, None))
