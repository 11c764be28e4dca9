"""Turbines and their governors, which give a shaft's `mechanical_power`.

$w$ is the speed less 1, and $[a, b]$ after a block marks non-windup limits. `p_ref` is the power
that the governor orders at nominal speed. Per unit on the machine's rating, and seconds.
"""

from typing import ClassVar

import jax.numpy as jnp

from .._blocks import Blocks
from .._diagram import AbstractDiagram
from .._model import Named, Signals, Start, limit, non_negative, positive, set_point, signed
from .._nonlinear import clip, nonzero
from .._phasor import Scalar

_LEAST_GATE = 1e-3


class TGOV1(AbstractDiagram):
    r"""A steam turbine with a reheater.

    $$P_m = \frac{1 + s T_2}{1 + s T_3} \frac{1}{1 + s T_1}[V_{MIN}, V_{MAX}] (p_{ref} - w / R)
    - D_t w.$$
    """

    R: Scalar = positive()
    T1: Scalar = non_negative()
    VMAX: Scalar = limit()
    VMIN: Scalar = limit()
    T2: Scalar = non_negative()
    T3: Scalar = non_negative()
    Dt: Scalar = signed()
    p_ref: Scalar = set_point()

    slot: ClassVar = "governor"

    def rest(self, s: Signals) -> Start[dict[str, Scalar]]:
        return Start({}, {"p_ref": s.mechanical_power + (self.Dt + 1 / self.R) * (s.speed - 1)})

    def diagram(self, b: Blocks, s: Signals) -> Named:
        w = s.speed - 1
        valve = b.lag("valve", self.p_ref - w / self.R, self.T1, ("VMIN", "VMAX"))
        return {"mechanical_power": b.lead_lag("reheat", valve, self.T2, self.T3) - self.Dt * w}


class GAST(AbstractDiagram):
    r"""A gas turbine whose exhaust temperature $x$ limits the fuel $f$.

    $$f = \frac{1}{1 + s T_2} \frac{1}{1 + s T_1}[V_{MIN}, V_{MAX}]
    \min(p_{ref} - w / R, A_T + K_T (A_T - x)), \quad x = \frac{f}{1 + s T_3}, \quad
    P_m = f - D_{turb} w.$$
    """

    R: Scalar = positive()
    T1: Scalar = non_negative()
    T2: Scalar = non_negative()
    T3: Scalar = non_negative()
    AT: Scalar = signed()
    KT: Scalar = non_negative()
    VMAX: Scalar = limit()
    VMIN: Scalar = limit()
    Dturb: Scalar = signed()
    p_ref: Scalar = set_point()

    slot: ClassVar = "governor"

    def rest(self, s: Signals) -> Start[dict[str, Scalar]]:
        fuel = s.mechanical_power + self.Dturb * (s.speed - 1)
        return Start({"exhaust": fuel}, {"p_ref": fuel + (s.speed - 1) / self.R})

    def diagram(self, b: Blocks, s: Signals) -> Named:
        w, exhaust = s.speed - 1, b.state("exhaust")
        b.require("a load", exhaust, (None, "AT"))
        order = b.clip(self.p_ref - w / self.R, (None, self.AT + self.KT * (self.AT - exhaust)))
        fuel = b.lag("fuel", b.lag("valve", order, self.T1, ("VMIN", "VMAX")), self.T2)
        b.lag("exhaust", fuel, self.T3)
        return {"mechanical_power": fuel - self.Dturb * w}


class HYGOV(AbstractDiagram):
    r"""A hydro turbine with the permanent droop `R` and the temporary droop `r`.

    $$T_f \dot e = R (p_{ref} / A_t + q_{NL} - c) - w - e, \qquad
    \dot c = \mathrm{clip}\left(\frac{e + T_r \dot e}{r T_r}, \pm V_{ELM}\right)
    [G_{MIN}, G_{MAX}],$$
    $$g = \frac{c}{1 + s T_g}, \quad h = (q / g)^2, \quad T_W \dot q = 1 - h, \quad
    P_m = A_t h (q - q_{NL}) - D_{turb} g w.$$
    """

    R: Scalar = non_negative()
    r: Scalar = positive()
    Tr: Scalar = positive()
    Tf: Scalar = non_negative()
    Tg: Scalar = non_negative()
    VELM: Scalar = positive()
    GMAX: Scalar = limit()
    GMIN: Scalar = limit()
    TW: Scalar = non_negative()
    At: Scalar = positive()
    Dturb: Scalar = signed()
    qNL: Scalar = signed()
    p_ref: Scalar = set_point()

    slot: ClassVar = "governor"

    def rest(self, s: Signals) -> Start[dict[str, Scalar]]:
        w = s.speed - 1
        gate = (s.mechanical_power + self.At * self.qNL) / (self.At - self.Dturb * w)
        p_ref = self.At * (gate + w / nonzero(self.R) - self.qNL)
        return Start({"order": gate, "flow": gate}, {"p_ref": p_ref})

    def diagram(self, b: Blocks, s: Signals) -> Named:
        w, order, flow = s.speed - 1, b.state("order", ("GMIN", "GMAX")), b.state("flow")
        error = self.R * (self.p_ref / self.At + self.qNL - order) - w
        led = b.derivative("error", error, self.Tr, self.Tf) + b.state("error")
        b.drive("order", clip(led / (self.r * self.Tr), -self.VELM, self.VELM))
        gate = b.lag("gate", order, self.Tg)
        leak = clip(_LEAST_GATE - gate, 0, None)  # It keeps the head finite at a closed gate.
        velocity = (flow + leak) / (gate + leak)
        head = velocity * jnp.abs(velocity)
        b.drive("flow", 1 - head, self.TW)
        return {"mechanical_power": self.At * head * (flow - self.qNL) - self.Dturb * gate * w}


class IEEEG1(AbstractDiagram):
    r"""The IEEE type 1 steam turbine, on one shaft.

    $$\dot g = \mathrm{clip}\left(\frac{1}{T_3} \left(P_0 - K \frac{1 + s T_2}{1 + s T_1} w -
    g\right), U_c, U_o\right) [P_{MIN}, P_{MAX}].$$

    The valve $g$ passes the lags $T_4$ to $T_7$ in turn, and $P_m$ is the sum of their outputs
    times $K_1$, $K_3$, $K_5$ and $K_7$. $P_0$ is `p_ref` over the sum of those four.
    """

    K: Scalar = non_negative()
    T1: Scalar = non_negative()
    T2: Scalar = non_negative()
    T3: Scalar = non_negative()
    Uo: Scalar = limit()
    Uc: Scalar = limit()
    PMAX: Scalar = limit()
    PMIN: Scalar = limit()
    T4: Scalar = non_negative()
    K1: Scalar = signed()
    T5: Scalar = non_negative()
    K3: Scalar = signed()
    T6: Scalar = non_negative()
    K5: Scalar = signed()
    T7: Scalar = non_negative()
    K7: Scalar = signed()
    p_ref: Scalar = set_point()

    slot: ClassVar = "governor"
    record: ClassVar = "JBUS M K T1 T2 T3 Uo Uc PMAX PMIN T4 K1 K2 T5 K3 K4 T6 K5 K6 T7 K7 K8"
    unused: ClassVar = {"M": "0"}
    unsupported: ClassVar = {"with a second machine": "JBUS"}
    locks: ClassVar = ("Uo", "Uc")

    def _share(self) -> Scalar:
        return self.K1 + self.K3 + self.K5 + self.K7

    def rest(self, s: Signals) -> Start[dict[str, Scalar]]:
        return Start({}, {"p_ref": s.mechanical_power + self._share() * self.K * (s.speed - 1)})

    def diagram(self, b: Blocks, s: Signals) -> Named:
        droop = self.K * b.lead_lag("lead", s.speed - 1, self.T2, self.T1)
        order = self.p_ref / self._share() - droop
        steam, power = b.servo("valve", order, self.T3, ("Uc", "Uo"), ("PMIN", "PMAX")), 0.0
        stages = (self.T4, self.K1), (self.T5, self.K3), (self.T6, self.K5), (self.T7, self.K7)
        for number, (T, share) in enumerate(stages, 1):
            steam = b.lag(f"stage{number}", steam, T)
            power = power + share * steam
        return {"mechanical_power": power}
