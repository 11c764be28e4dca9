"""Governors, which give a shaft's `mechanical_torque`. Per unit, and seconds; `R` is the droop."""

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


class TurbineState(NamedTuple):
    g1: Scalar
    g2: Scalar
    g3: Scalar


class GovernorTypeI(AbstractModel[TurbineState]):
    r"""A clipped power order through a governor lag, a servo and a reheater.

    $$t_m = \frac{1}{1 + s T_s} \frac{1 + s T_3}{1 + s T_c} \frac{1 + s T_4}{1 + s T_5}
    \mathrm{clip}(p_{ref} + (1 - \omega) / R, p_{min}, p_{max}).$$
    """

    R: Scalar = positive()
    Ts: Scalar = non_negative()
    Tc: Scalar = non_negative()
    T3: Scalar = non_negative()
    T4: Scalar = non_negative()
    T5: Scalar = non_negative()
    p_min: Scalar = limit(default=-math.inf)
    p_max: Scalar = limit(default=math.inf)
    p_ref: Scalar = set_point()

    evidence: ClassVar = (
        "Separate implementation: the frequency study's traces. Its transfer function matches the "
        "closed form too."
    )

    def _stages(self) -> tuple[LeadLag, LeadLag]:
        return LeadLag(self.T3, self.Tc), LeadLag(self.T4, self.T5)

    def initialize(self, s: Signals) -> Start[TurbineState]:
        servo, reheater = self._stages()
        tm = s.mechanical_torque
        x = TurbineState(tm, servo.steady(tm), reheater.steady(tm))
        limits = (Limit("a torque", tm, "p_min", "p_max"),)
        return Start(x, {"p_ref": tm - (1 - s.speed) / self.R}, limits=limits)

    def outputs(self, x: TurbineState, s: Signals) -> Named:
        servo, reheater = self._stages()
        return {"mechanical_torque": reheater.output(x.g3, servo.output(x.g2, x.g1))}

    def dynamics(self, x: TurbineState, s: Signals) -> TurbineState:
        servo, reheater = self._stages()
        order = jnp.clip(self.p_ref + (1 - s.speed) / self.R, self.p_min, self.p_max)
        return TurbineState(
            order - x.g1, servo.rate(x.g2, x.g1), reheater.rate(x.g3, servo.output(x.g2, x.g1))
        )

    def mass(self) -> Mapping[str, Scalar]:
        return {"g1": self.Ts, "g2": self.Tc, "g3": self.T5}


class LeadLagState(NamedTuple):
    g: Scalar


class GovernorTypeII(AbstractModel[LeadLagState]):
    r"""A droop through one lead-lag, with the torque clipped.

    $$t_m = \mathrm{clip}(p_{ref} + \frac{1 + s T_1}{1 + s T_2} \frac{1 - \omega}{R},
    p_{min}, p_{max}).$$
    """

    R: Scalar = positive()
    T1: Scalar = non_negative()
    T2: Scalar = non_negative()
    p_min: Scalar = limit(default=-math.inf)
    p_max: Scalar = limit(default=math.inf)
    p_ref: Scalar = set_point()

    evidence: ClassVar = (
        "PSCAD trace: one bus voltage of a two-machine case, which is a weak check. Its transfer "
        "function and its torque limits match their closed forms."
    )

    def initialize(self, s: Signals) -> Start[LeadLagState]:
        droop = (1 - s.speed) / self.R
        x = LeadLagState(LeadLag(self.T1, self.T2).steady(droop))
        limits = (Limit("a torque", s.mechanical_torque, "p_min", "p_max"),)
        return Start(x, {"p_ref": s.mechanical_torque - droop}, limits=limits)

    def outputs(self, x: LeadLagState, s: Signals) -> Named:
        order = self.p_ref + LeadLag(self.T1, self.T2).output(x.g, (1 - s.speed) / self.R)
        return {"mechanical_torque": jnp.clip(order, self.p_min, self.p_max)}

    def dynamics(self, x: LeadLagState, s: Signals) -> LeadLagState:
        return LeadLagState(LeadLag(self.T1, self.T2).rate(x.g, (1 - s.speed) / self.R))

    def mass(self) -> Mapping[str, Scalar]:
        return {"g": self.T2}
