"""A machine's rotor, in per unit on its rating."""

from collections.abc import Mapping
from typing import ClassVar, NamedTuple

from ._choices import choice, choose
from ._model import AbstractModel, Named, Role, Signals, Start, positive
from ._phasor import Scalar


class ShaftState(NamedTuple):
    delta: Scalar  # rad
    omega: Scalar  # pu


class AbstractShaft(AbstractModel[ShaftState]):
    r"""One rotating mass: $\dot\delta = \omega_b (\omega - \omega_s)$.

    Attributes:
        H: Inertia constant, s.
        D: Damping against nominal speed, pu per pu speed.
    """

    H: Scalar = positive()
    D: Scalar = 0.0

    rotating: ClassVar = ("delta",)
    role: ClassVar[Role] = "machine"

    def _start(self, s: Signals, **drive: Scalar) -> Start[ShaftState]:
        signals = {"speed": s.frame_speed, **drive}
        return Start(ShaftState(s.rotor_angle, s.frame_speed), signals=signals)

    def _swing(self, x: ShaftState, s: Signals, torque: Scalar) -> ShaftState:
        return ShaftState(s.base_speed * (x.omega - s.frame_speed), torque - s.electrical_torque)

    def outputs(self, x: ShaftState, s: Signals) -> Named:
        return {"rotor_angle": x.delta, "speed": x.omega}

    def mass(self) -> Mapping[str, Scalar]:
        return {"omega": 2 * self.H}


class Shaft(AbstractShaft):
    r"""Driven by a torque: $2 H \dot\omega = t_m - t_e - D (\omega - 1)$."""

    evidence: ClassVar = (
        "Separate implementation: the frequency study's traces. It is also part of a weak check "
        "against PSCAD."
    )

    def initialize(self, s: Signals) -> Start[ShaftState]:
        return self._start(s, mechanical_torque=s.electrical_torque + self.D * (s.frame_speed - 1))

    def dynamics(self, x: ShaftState, s: Signals) -> ShaftState:
        return self._swing(x, s, s.mechanical_torque - self.D * (x.omega - 1))


class PowerShaft(AbstractShaft):
    r"""Driven by a power, as in PSS/E: $2 H \dot\omega = (p_m - D (\omega - 1)) / \omega - t_e$.

    Attributes:
        classical: Leave out the division by $\omega$, as GENCLS does.
    """

    classical: bool = choice(False, True, default=False)

    evidence: ClassVar = (
        "PSS/E trace: the rotor angles and speeds of the PSS/E machines, which all use this shaft."
    )

    def initialize(self, s: Signals) -> Start[ShaftState]:
        power = s.electrical_torque * choose(
            self.classical, lambda yes: 1.0 if yes else s.frame_speed
        )
        return self._start(s, mechanical_power=power + self.D * (s.frame_speed - 1))

    def dynamics(self, x: ShaftState, s: Signals) -> ShaftState:
        power = s.mechanical_power - self.D * (x.omega - 1)
        return self._swing(
            x, s, choose(self.classical, lambda yes: power if yes else power / x.omega)
        )
