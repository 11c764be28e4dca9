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
    evidence: ClassVar = (
        "PSS/E trace: a line trip and a generator trip. It also matches ANDES through a fault that "
        "drives it into its limits."
    )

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
    evidence: ClassVar = (
        "PSS/E trace: a line trip and a generator trip, with the load limit reached."
    )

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
    evidence: ClassVar = (
        "PSS/E trace: a line trip and a generator trip, with the rate limit reached."
    )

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


class IEEEG2(AbstractDiagram):
    r"""The IEEE type 2 hydro turbine.

    $$P_m = \frac{1 - s T_4}{1 + s T_4 / 2} \mathrm{clip}\left(p_{ref} -
    \frac{K (1 + s T_2)}{(1 + s T_1)(1 + s T_3)} w, P_{MIN}, P_{MAX}\right).$$
    """

    K: Scalar = non_negative()
    T1: Scalar = non_negative()
    T2: Scalar = non_negative()
    T3: Scalar = non_negative()
    PMAX: Scalar = limit()
    PMIN: Scalar = limit()
    T4: Scalar = non_negative()
    p_ref: Scalar = set_point()

    slot: ClassVar = "governor"
    evidence: ClassVar = (
        "Closed form: its transfer function. Its limits are not compared with anything."
    )

    def rest(self, s: Signals) -> Start[dict[str, Scalar]]:
        return Start({}, {"p_ref": s.mechanical_power + self.K * (s.speed - 1)})

    def diagram(self, b: Blocks, s: Signals) -> Named:
        droop = b.lag("servo", self.K * b.lead_lag("lead", s.speed - 1, self.T2, self.T1), self.T3)
        gate = b.limit("a gate", self.p_ref - droop, ("PMIN", "PMAX"))
        return {"mechanical_power": b.ratio_lead_lag("water", gate, -2.0, self.T4 / 2)}


class IEEEG3(AbstractDiagram):
    r"""The IEEE type 3 hydro turbine, with the permanent droop `sigma` and the temporary `delta`.

    $$\dot g = \frac{1}{T_G (1 + s T_P)}[U_c, U_o] \left(\sigma (p_{ref} / a_{23} - g) - w -
    \frac{s \delta T_R}{1 + s T_R} g\right) [P_{MIN}, P_{MAX}],$$
    $$P_m = \frac{a_{23} + s (a_{11} a_{23} - a_{13} a_{21}) T_W}{1 + s a_{11} T_W} g.$$
    """

    TG: Scalar = positive()
    TP: Scalar = non_negative()
    Uo: Scalar = limit()
    Uc: Scalar = limit()
    PMAX: Scalar = limit()
    PMIN: Scalar = limit()
    sigma: Scalar = non_negative()
    delta: Scalar = non_negative()
    TR: Scalar = non_negative()
    TW: Scalar = non_negative()
    a11: Scalar = positive()
    a13: Scalar = signed()
    a21: Scalar = signed()
    a23: Scalar = positive()
    p_ref: Scalar = set_point()

    slot: ClassVar = "governor"
    locks: ClassVar = ("Uo", "Uc")
    evidence: ClassVar = (
        "Closed form: its transfer function. Its limits are not compared with anything."
    )

    def rest(self, s: Signals) -> Start[dict[str, Scalar]]:
        p_ref = s.mechanical_power + self.a23 * (s.speed - 1) / nonzero(self.sigma)
        return Start({"gate": s.mechanical_power / self.a23}, {"p_ref": p_ref})

    def diagram(self, b: Blocks, s: Signals) -> Named:
        gate = b.state("gate", ("PMIN", "PMAX"))
        error = self.sigma * (self.p_ref / self.a23 - gate) - (s.speed - 1)
        error = error - self.delta * (gate - b.lag("dashpot", gate, self.TR))
        b.drive("gate", b.lag("pilot", error / self.TG, self.TP, ("Uc", "Uo")))
        ratio = 1 - self.a13 * self.a21 / (self.a11 * self.a23)
        water = b.ratio_lead_lag("water", gate, ratio, self.a11 * self.TW)
        return {"mechanical_power": self.a23 * water}
