"""Voltage regulators, which give a machine's `field_voltage`. Per unit, and seconds.

A stabiliser's output adds to $v_{ref}$.
"""

import math
from collections.abc import Mapping
from typing import ClassVar, NamedTuple

import jax.numpy as jnp

from ._controls import LeadLag
from ._model import (
    AbstractModel,
    Limit,
    Named,
    Signals,
    Start,
    limit,
    non_negative,
    positive,
    set_point,
)
from ._phasor import Scalar


def _ceiling(vf: Scalar, Ae: Scalar, Be: Scalar) -> Scalar:
    return Ae * jnp.exp(Be * jnp.abs(vf))


class RegulatorState(NamedTuple):
    vf: Scalar  # field voltage
    r1: Scalar
    r2: Scalar
    vm: Scalar  # measured terminal voltage


class ExciterTypeI(AbstractModel[RegulatorState]):
    r"""A DC exciter with rate feedback. $r_1$ has the non-windup limits `vr_min` and `vr_max`.

    $$T_r \dot v_m = |v| - v_m, \qquad T_e \dot v_f = r_1 - (K_e + A_e e^{B_e |v_f|}) v_f,$$
    $$T_a \dot r_1 = K_a (v_{ref} - v_m - r_2 - (K_f / T_f) v_f) - r_1, \qquad
    T_f \dot r_2 = -r_2 - (K_f / T_f) v_f.$$
    """

    Ka: Scalar = positive()
    Ta: Scalar = positive()
    Te: Scalar = non_negative()
    Ke: Scalar = 1.0
    Kf: Scalar = non_negative(default=0.0)
    Tf: Scalar = positive(default=1.0)
    Tr: Scalar = non_negative(default=0.0)
    vr_min: Scalar = limit(default=-math.inf)
    vr_max: Scalar = limit(default=math.inf)
    Ae: Scalar = 0.0
    Be: Scalar = 0.0
    v_ref: Scalar = set_point()

    evidence: ClassVar = (
        "Separate implementation: the frequency study's traces on its larger grids. Its transfer "
        "function matches the closed form too."
    )

    def _demand(self, vf: Scalar) -> Scalar:
        return (self.Ke + _ceiling(vf, self.Ae, self.Be)) * vf

    def initialize(self, s: Signals) -> Start[RegulatorState]:
        vf = s.field_voltage
        x = RegulatorState(vf, self._demand(vf), -self.Kf / self.Tf * vf, abs(s.voltage))
        limits = (Limit("a regulator output", x.r1, "vr_min", "vr_max"),)
        return Start(x, {"v_ref": x.vm + x.r1 / self.Ka - s.stabiliser_voltage}, limits=limits)

    def outputs(self, x: RegulatorState, s: Signals) -> Named:
        return {"field_voltage": x.vf}

    def dynamics(self, x: RegulatorState, s: Signals) -> RegulatorState:
        feedback = x.r2 + self.Kf / self.Tf * x.vf
        return RegulatorState(
            vf=x.r1 - self._demand(x.vf),
            r1=self.Ka * (self.v_ref + s.stabiliser_voltage - x.vm - feedback) - x.r1,
            r2=-feedback,
            vm=abs(s.voltage) - x.vm,
        )

    def mass(self) -> Mapping[str, Scalar]:
        return {"vf": self.Te, "r1": self.Ta, "r2": self.Tf, "vm": self.Tr}

    def bounds(self, x: RegulatorState, s: Signals) -> Mapping[str, tuple[Scalar, Scalar]]:
        return {"r1": (self.vr_min, self.vr_max)}


class ExciterTypeII(AbstractModel[RegulatorState]):
    r"""A regulator of two lead-lags, whose output is clipped with no anti-windup.

    $$T_r \dot v_m = |v| - v_m, \qquad
    v_r = K_0 \frac{(1 + s T_2)(1 + s T_4)}{(1 + s T_1)(1 + s T_3)} (v_{ref} - v_m),$$
    $$T_e \dot v_f = \mathrm{clip}(v_r) - (1 + A_e e^{B_e |v_f|}) v_f.$$

    $r_1$ is the state of the first lead-lag, and $K_0 r_2$ that of the second.
    """

    K0: Scalar = positive()
    T1: Scalar = non_negative()
    T2: Scalar = non_negative()
    T3: Scalar = non_negative()
    T4: Scalar = non_negative()
    Te: Scalar = non_negative()
    Tr: Scalar = non_negative(default=0.0)
    vr_min: Scalar = limit(default=-math.inf)
    vr_max: Scalar = limit(default=math.inf)
    Ae: Scalar = 0.0
    Be: Scalar = 0.0
    v_ref: Scalar = set_point()

    evidence: ClassVar = (
        "Separate implementation: the frequency study's traces at 14 buses. Its transfer function "
        "matches the closed form too."
    )

    def _stages(self) -> tuple[LeadLag, LeadLag]:
        return LeadLag(self.T2, self.T1), LeadLag(self.T4, self.T3)

    def _demand(self, vf: Scalar) -> Scalar:
        return (1 + _ceiling(vf, self.Ae, self.Be)) * vf

    def initialize(self, s: Signals) -> Start[RegulatorState]:
        first, second = self._stages()
        vr, vm = self._demand(s.field_voltage), abs(s.voltage)
        x = RegulatorState(s.field_voltage, first.steady(vr), second.steady(vr / self.K0), vm)
        limits = (Limit("a regulator output", vr, "vr_min", "vr_max"),)
        return Start(x, {"v_ref": vm + vr / self.K0 - s.stabiliser_voltage}, limits=limits)

    def outputs(self, x: RegulatorState, s: Signals) -> Named:
        return {"field_voltage": x.vf}

    def dynamics(self, x: RegulatorState, s: Signals) -> RegulatorState:
        first, second = self._stages()
        amplified = self.K0 * (self.v_ref + s.stabiliser_voltage - x.vm)
        between = first.output(x.r1, amplified) / self.K0
        vr = jnp.clip(self.K0 * second.output(x.r2, between), self.vr_min, self.vr_max)
        return RegulatorState(
            vf=vr - self._demand(x.vf),
            r1=first.rate(x.r1, amplified),
            r2=second.rate(x.r2, between),
            vm=abs(s.voltage) - x.vm,
        )

    def mass(self) -> Mapping[str, Scalar]:
        return {"vf": self.Te, "r1": self.T1, "r2": self.T3, "vm": self.Tr}


class FieldState(NamedTuple):
    vf: Scalar


class IntegratorExciter(AbstractModel[FieldState]):
    r"""$\dot v_f = K_v (v_{ref} - |v|)$, with $K_v$ in 1/s."""

    Kv: Scalar = non_negative()
    v_ref: Scalar = set_point()

    evidence: ClassVar = (
        "PSCAD trace: one bus voltage of a two-machine case, which is a weak check. Its transfer "
        "function matches the closed form too."
    )

    def initialize(self, s: Signals) -> Start[FieldState]:
        return Start(FieldState(s.field_voltage), {"v_ref": abs(s.voltage) - s.stabiliser_voltage})

    def outputs(self, x: FieldState, s: Signals) -> Named:
        return {"field_voltage": x.vf}

    def dynamics(self, x: FieldState, s: Signals) -> FieldState:
        return FieldState(self.Kv * (self.v_ref + s.stabiliser_voltage - abs(s.voltage)))
