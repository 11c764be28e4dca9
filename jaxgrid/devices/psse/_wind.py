"""The mechanics of WECC's generic wind turbine. Per unit on the rating, seconds and degrees.

$[a, b]$ after a block marks non-windup limits. The speeds $w_t$ and $w_g$ start where the torque
control's curve puts them, or at 1 without one.
"""

import math
from typing import Any, ClassVar

import jax.numpy as jnp

from .._blocks import Blocks
from .._choices import choice, choose
from .._diagram import AbstractDiagram
from .._logic import curve
from .._model import Named, Signals, Start, limit, non_negative, positive, set_point, signed
from .._nonlinear import clip
from .._phasor import Scalar

_SLOWEST = 0.05  # pu; the least speed by which a power is divided.


def _power(s: Signals) -> Scalar:
    return (s.voltage * s.injection.conj()).real


class WTTQA1(AbstractDiagram):
    r"""A wind turbine's torque control.

    $P_f = P / (1 + s T_p)$, and the curve $f$ runs through (`p1`, `spd1`) to (`p4`, `spd4`).

    $$w_{ref} = \frac{f(P_f)}{1 + s T_{wref}}, \qquad
    P_{order} = w_g (K_{pp} + K_{ip} / s)[T_{emin}, T_{emax}] e.$$

    The integrator is frozen in a voltage dip.

    Attributes:
        TFLAG: $e$ is $w_g - w_{ref}$ (0), or the plant's order less $P_f$, over $w_g$ (1).
        Trate: The base of the curve and the torque, MW. Zero is the unit's rating.
    """

    TFLAG: int = choice(0, 1)
    Kpp: Scalar = non_negative()
    Kip: Scalar = non_negative()
    Tp: Scalar = non_negative()
    Twref: Scalar = non_negative()
    Temax: Scalar = limit()
    Temin: Scalar = limit()
    p1: Scalar = signed()
    spd1: Scalar = positive()
    p2: Scalar = signed()
    spd2: Scalar = non_negative()
    p3: Scalar = signed()
    spd3: Scalar = non_negative()
    p4: Scalar = signed()
    spd4: Scalar = non_negative()
    Trate: Scalar = non_negative()

    slot: ClassVar = "torque"
    internal: ClassVar = ("power_order",)
    example: ClassVar = "1 1 0.5 0.05 60 1.2 0 0.2 0.58 0.4 0.72 0.6 0.86 0.8 1 0"
    evidence: ClassVar = (
        "Closed form: its transfer function. Its limits are not compared with anything."
    )

    def _base(self, s: Signals) -> Scalar:
        return jnp.where(self.Trate > 0, self.Trate / s.rating, 1)

    def _speed(self, power: Scalar) -> Scalar:
        return curve(power, [(getattr(self, f"p{k}"), getattr(self, f"spd{k}")) for k in "1234"])

    def rest(self, s: Signals) -> Start[dict[str, Scalar]]:
        speed = self._speed(_power(s) / self._base(s))
        torque = s.power_order / speed ** (1 + s.speed_exponent) / self._base(s)
        signals = {"generator_speed": speed, "p_order": _power(s), "running": 1.0}
        return Start({"te": torque}, signals=signals)

    def outputs(self, x: Any, s: Signals) -> Named:
        return self._pass(x, s._joined({"running": 1.0}))["output"]

    def diagram(self, b: Blocks, s: Signals) -> Named:
        base, speed = self._base(s), s.generator_speed
        power = b.lag("power", _power(s) / base, self.Tp)
        wanted = b.lag("reference", self._speed(power), self.Twref)
        short = (s.p_order / base - power) / clip(speed, _SLOWEST, None)
        error = choose(self.TFLAG, lambda by_power: short if by_power else speed - wanted)
        torque = b.pi("te", error, self.Kpp, self.Kip * s.running, ("Temin", "Temax"))
        return {"power_order": base * torque * speed, "speed_reference": wanted}


class WTPTA1(AbstractDiagram):
    r"""The pitch control. $d$ is the electrical control's ordered power less the plant's order.

    $$c = (K_{pw} + K_{iw} / s)[\theta_{min}, \theta_{max}] (w_t - w_{ref} + K_{cc} d)
    + (K_{pc} + K_{ic} / s)[\theta_{min}, \theta_{max}] d,$$
    $$\dot\theta = \mathrm{clip}((c - \theta) / T_p, R_{\theta min}, R_{\theta max})
    [\theta_{min}, \theta_{max}].$$
    """

    Kiw: Scalar = non_negative()
    Kpw: Scalar = non_negative()
    Kic: Scalar = non_negative()
    Kpc: Scalar = non_negative()
    Kcc: Scalar = signed()
    Tp: Scalar = non_negative()
    TetaMax: Scalar = limit()
    TetaMin: Scalar = limit()
    RTetaMax: Scalar = limit()
    RTetaMin: Scalar = limit()

    slot: ClassVar = "pitch"
    locks: ClassVar = ("RTetaMax", "RTetaMin")
    example: ClassVar = "25 150 30 3 0 0.3 27 0 10 -10"
    evidence: ClassVar = (
        "Closed form: its transfer function. Its limits are not compared with anything."
    )

    def rest(self, s: Signals) -> Start[dict[str, Scalar]]:
        return Start({"by_speed": s.pitch_angle, "by_power": 0.0})

    def diagram(self, b: Blocks, s: Signals) -> Named:
        # All three usually start on the lower limit, where rounding must not switch them.
        surplus, ends = s.ordered_power - s.p_order, (self.TetaMin - 1e-6, "TetaMax")
        error = s.turbine_speed - s.speed_reference + self.Kcc * surplus
        order = b.pi("by_speed", error, self.Kpw, self.Kiw, ends)
        order = order + b.pi(
            "by_power", surplus, self.Kpc, self.Kic, (clip(ends[0], None, -1e-6), ends[1])
        )
        b.require("a pitch", order + 1e-7, ("TetaMin", None))
        return {"pitch_angle": b.servo("angle", order, self.Tp, ("RTetaMin", "RTetaMax"), ends)}


class WTARA1(AbstractDiagram):
    r"""The aerodynamics at constant wind: $P_m = P_{m0} - K_a \theta (\theta - \theta_0)$."""

    Ka: Scalar = non_negative()
    Theta0: Scalar = signed()
    pm0: Scalar = set_point()

    slot: ClassVar = "aerodynamics"
    example: ClassVar = "0.007 0"
    evidence: ClassVar = "Closed form: one check value of its power."

    def rest(self, s: Signals) -> Start[dict[str, Scalar]]:
        return Start({}, {"pm0": s.mechanical_power}, {"pitch_angle": self.Theta0})

    def diagram(self, b: Blocks, s: Signals) -> Named:
        spilled = self.Ka * s.pitch_angle * (s.pitch_angle - self.Theta0)
        return {"mechanical_power": self.pm0 - spilled}


class WTDTA1(AbstractDiagram):
    r"""The drive train: the turbine, with the share `Htfrac` of the inertia, and the generator.

    $$\dot T_s = 2 H_t H_g (2 \pi f_1)^2 (w_t - w_g) / H, \qquad T = T_s + D_{shaft} (w_t - w_g),$$
    $$2 H_t \dot w_t = P_m / w_t - T, \qquad 2 H_g \dot w_g = T - P / w_g - D_{AMP} (w_g - 1).$$

    With `Htfrac` zero it is one mass.
    """

    H: Scalar = positive()
    DAMP: Scalar = signed()
    Htfrac: Scalar = non_negative()
    Freq1: Scalar = non_negative()
    Dshaft: Scalar = non_negative()

    slot: ClassVar = "drive_train"
    example: ClassVar = "5 0 0.86 1.8 1.5"
    evidence: ClassVar = (
        "Closed form: its transfer functions with one mass and with two, and the frequency at "
        "which its shaft rings after a voltage sag."
    )

    def rest(self, s: Signals) -> Start[dict[str, Scalar]]:
        speed = s.generator_speed
        torque = _power(s) / speed + self.DAMP * (speed - 1)
        signals = {"turbine_speed": speed, "mechanical_power": torque * speed}
        return Start({"twist": torque, "wt": speed, "wg": speed}, signals=signals)

    def outputs(self, x: Any, s: Signals) -> Named:
        return {"turbine_speed": x.wt, "generator_speed": x.wg}

    def diagram(self, b: Blocks, s: Signals) -> Named:
        twist, wt, wg = (b.state(name) for name in ("twist", "wt", "wg"))
        turbine, rigid = self.Htfrac * self.H, self.Htfrac == 0
        stiffness = 2 * turbine * (1 - self.Htfrac) * (2 * math.pi * self.Freq1) ** 2
        torque = twist + self.Dshaft * (wt - wg)
        surplus = s.mechanical_power / clip(wt, _SLOWEST, None) - torque
        b.drive(
            "twist", jnp.where(rigid, surplus, stiffness * (wt - wg)), jnp.where(rigid, 0.0, 1.0)
        )
        b.drive("wt", jnp.where(rigid, wg - wt, surplus), 2 * turbine)
        load = _power(s) / clip(wg, _SLOWEST, None) + self.DAMP * (wg - 1)
        b.drive("wg", torque - load, 2 * (self.H - turbine))
        return {}
