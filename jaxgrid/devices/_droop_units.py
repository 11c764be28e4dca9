r"""Droop units that impose their bus voltage $v e^{j\theta}$, so that their current is an unknown.

They are the reduced models of Schiffer et al., Automatica 50(10), 2014, in per unit. Both have

$$\dot\theta = \omega_b (\omega - \omega_s), \qquad T \dot v = v_{ref} - v - k_q (q - q_{ref}).$$

A bus takes one such unit.
"""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

from ._model import (
    AbstractModel,
    Named,
    Role,
    Signals,
    Start,
    State,
    non_negative,
    positive,
    set_point,
    steppable,
)
from ._phasor import Phasor, Scalar


def _power(s: Signals) -> Phasor:
    return s.voltage * s.injection.conj()


class AbstractDroopUnit(AbstractModel[State]):
    """What `DroopGenerator` and `DroopInverter` share.

    Attributes:
        R: Frequency droop, pu speed per pu power.
        kq: Voltage droop, pu voltage per pu reactive power.
        T: Time constant of the power measurement, s.
        q_ref: The reactive power at which the voltage is `v_ref`.
    """

    R: Scalar = positive()
    kq: Scalar = non_negative()
    T: Scalar = non_negative()
    q_ref: Scalar = steppable(default=0.0, kw_only=True)
    p_ref: Scalar = set_point()
    v_ref: Scalar = set_point()

    rotating: ClassVar = ("theta", "current")

    def _set_points(self, s: Signals) -> Named:
        return {
            "p_ref": _power(s).real + (s.frame_speed - 1) / self.R,
            "v_ref": abs(s.voltage) + self.kq * (_power(s).imag - self.q_ref),
        }

    def _terminal(self, x: Any, speed: Scalar, s: Signals) -> tuple[Scalar, Scalar, Phasor]:
        """Return the equations of the angle, the voltage and the current."""
        return (
            s.base_speed * (speed - s.frame_speed),
            self.v_ref - x.v - self.kq * (_power(s).imag - self.q_ref),
            Phasor.unit(x.theta) * x.v - s.voltage,
        )


class DroopInverterState(NamedTuple):
    theta: Scalar
    v: Scalar
    current: Phasor
    pm: Scalar  # measured active power


class DroopInverter(AbstractDroopUnit[DroopInverterState]):
    r"""Grid forming: $\omega = 1 + R (p_{ref} - p_m)$, with $T \dot p_m = p - p_m$."""

    role: ClassVar[Role] = "forming"
    evidence: ClassVar = (
        "Separate implementation: the equilibrium, the modes and a step response of the "
        "identification study's grids."
    )

    def initialize(self, s: Signals) -> Start[DroopInverterState]:
        x = DroopInverterState(s.voltage.angle(), abs(s.voltage), s.injection, _power(s).real)
        return Start(x, self._set_points(s))

    def outputs(self, x: DroopInverterState, s: Signals) -> Named:
        return {"injection": x.current, "frequency": 1 + self.R * (self.p_ref - x.pm)}

    def dynamics(self, x: DroopInverterState, s: Signals) -> DroopInverterState:
        return DroopInverterState(*self._terminal(x, s.frequency, s), _power(s).real - x.pm)

    def mass(self) -> Mapping[str, Scalar]:
        return {"v": self.T, "current": 0.0, "pm": self.T}


class DroopGeneratorState(NamedTuple):
    theta: Scalar
    v: Scalar
    current: Phasor
    omega: Scalar


class DroopGenerator(AbstractDroopUnit[DroopGeneratorState]):
    r"""A machine with an instant governor: $2 H \dot\omega = p_{ref} - p - (\omega - 1) / R$.

    Attributes:
        H: Inertia constant, s.
    """

    H: Scalar = positive()

    role: ClassVar[Role] = "machine"
    evidence: ClassVar = (
        "Separate implementation: the equilibrium, the modes and a step response of the "
        "identification study's grids."
    )

    def initialize(self, s: Signals) -> Start[DroopGeneratorState]:
        x = DroopGeneratorState(s.voltage.angle(), abs(s.voltage), s.injection, s.frame_speed)
        return Start(x, self._set_points(s))

    def outputs(self, x: DroopGeneratorState, s: Signals) -> Named:
        return {"injection": x.current, "rotor_angle": x.theta, "speed": x.omega}

    def dynamics(self, x: DroopGeneratorState, s: Signals) -> DroopGeneratorState:
        surplus = self.p_ref - _power(s).real - (x.omega - 1) / self.R
        return DroopGeneratorState(*self._terminal(x, x.omega, s), surplus)

    def mass(self) -> Mapping[str, Scalar]:
        return {"v": self.T, "current": 0.0, "omega": 2 * self.H}
