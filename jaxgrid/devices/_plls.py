r"""Phase-locked loops on the capacitor voltage, seen in the loop's frame as $z = v_c e^{-j\theta}$.

They differ in their error $e$, and share

$$\dot\epsilon = e, \quad \omega_{pll} = 1 + k_p e + k_i \epsilon, \quad
\dot\theta = \omega_b (\omega_{pll} - \omega_s).$$

`wlp` is the cut-off of the input filter in rad/s; `kp` is in pu, and `ki` in pu/s.
"""

from typing import ClassVar, NamedTuple

import jax.numpy as jnp

from ._model import AbstractModel, Named, Signals, Start, non_negative, positive
from ._phasor import Phasor, Scalar


class KauraState(NamedTuple):
    zd: Scalar
    zq: Scalar
    eps: Scalar
    theta: Scalar


class KauraPLL(AbstractModel[KauraState]):
    r"""Filters both axes of $z$, and takes $e = \mathrm{atan2}(z_q, z_d)$."""

    wlp: Scalar = positive()
    kp: Scalar = non_negative()
    ki: Scalar = positive()

    rotating: ClassVar = ("theta",)
    internal: ClassVar = ("pll_angle",)
    evidence: ClassVar = (
        "PSCAD trace: the frequency of a virtual-inertia inverter after a step in its power "
        "set-point. It also matches a separate implementation in the frequency study."
    )

    def initialize(self, s: Signals) -> Start[KauraState]:
        vc = s.capacitor_voltage
        x = KauraState(abs(vc), 0.0, (s.frame_speed - 1) / self.ki, vc.angle())
        return Start(x, signals={"pll_angle": x.theta})

    def outputs(self, x: KauraState, s: Signals) -> Named:
        frequency = 1 + self.kp * jnp.arctan2(x.zq, x.zd) + self.ki * x.eps
        return {"pll_angle": x.theta, "pll_frequency": frequency}

    def dynamics(self, x: KauraState, s: Signals) -> KauraState:
        z = s.capacitor_voltage * Phasor.unit(x.theta).conj()
        return KauraState(
            self.wlp * (z.real - x.zd),
            self.wlp * (z.imag - x.zq),
            jnp.arctan2(x.zq, x.zd),
            s.base_speed * (s.pll_frequency - s.frame_speed),
        )


class ReducedState(NamedTuple):
    zq: Scalar
    eps: Scalar
    theta: Scalar


class ReducedPLL(AbstractModel[ReducedState]):
    """Filters the q axis of $z$ alone, and takes $e = z_q$."""

    wlp: Scalar = positive()
    kp: Scalar = non_negative()
    ki: Scalar = positive()

    rotating: ClassVar = ("theta",)
    internal: ClassVar = ("pll_angle",)
    evidence: ClassVar = (
        "PSCAD trace: the power of a grid-following inverter after a step in its set-point."
    )

    def initialize(self, s: Signals) -> Start[ReducedState]:
        x = ReducedState(0.0, (s.frame_speed - 1) / self.ki, s.capacitor_voltage.angle())
        return Start(x, signals={"pll_angle": x.theta})

    def outputs(self, x: ReducedState, s: Signals) -> Named:
        return {"pll_angle": x.theta, "pll_frequency": 1 + self.kp * x.zq + self.ki * x.eps}

    def dynamics(self, x: ReducedState, s: Signals) -> ReducedState:
        z = s.capacitor_voltage * Phasor.unit(x.theta).conj()
        return ReducedState(
            self.wlp * (z.imag - x.zq), x.zq, s.base_speed * (s.pll_frequency - s.frame_speed)
        )
