"""Stand-ins for the empty slots of a wind turbine, which hold its signals as they started."""

from typing import ClassVar

from ._model import AbstractModel, Named, Signals, Start, set_point
from ._phasor import Scalar


class PassedOrder(AbstractModel[None]):
    """No torque control: the plant's order goes to the electrical control as it is."""

    internal: ClassVar = ("power_order", "speed_reference")

    def initialize(self, s: Signals) -> Start[None]:
        return Start(None, signals={"speed_reference": 1.0})

    def outputs(self, x: None, s: Signals) -> Named:
        return {"power_order": s.p_order, "speed_reference": 1.0}


class FixedSpeed(AbstractModel[None]):
    """No drive train: the generator keeps the speed `w0`."""

    w0: Scalar = set_point()

    internal: ClassVar = ("generator_speed",)

    def initialize(self, s: Signals) -> Start[None]:
        return Start(None, {"w0": s.generator_speed})

    def outputs(self, x: None, s: Signals) -> Named:
        return {"generator_speed": self.w0}


class FixedWind(AbstractModel[None]):
    """No aerodynamics: the turbine keeps the power `pm0`."""

    pm0: Scalar = set_point()

    def initialize(self, s: Signals) -> Start[None]:
        return Start(None, {"pm0": s.mechanical_power})

    def outputs(self, x: None, s: Signals) -> Named:
        return {"mechanical_power": self.pm0}


class FixedPitch(AbstractModel[None]):
    """No pitch control: the blades keep the angle `theta0`, degrees."""

    theta0: Scalar = set_point()

    def initialize(self, s: Signals) -> Start[None]:
        return Start(None, {"theta0": s.pitch_angle})

    def outputs(self, x: None, s: Signals) -> Named:
        return {"pitch_angle": self.theta0}
