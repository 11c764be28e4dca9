"""The parts that stand in an empty slot, and hold its signals as they started."""

from typing import ClassVar

from ._model import AbstractModel, Named, Signals, Start, set_point
from ._phasor import Scalar


class FixedField(AbstractModel[None]):
    """No regulator: the field voltage stays at `vf`."""

    vf: Scalar = set_point()

    def initialize(self, s: Signals) -> Start[None]:
        return Start(None, {"vf": s.field_voltage})

    def outputs(self, x: None, s: Signals) -> Named:
        return {"field_voltage": self.vf}


class FixedTorque(AbstractModel[None]):
    """No governor on a `Shaft`: the torque stays at `p_ref`."""

    p_ref: Scalar = set_point()

    def initialize(self, s: Signals) -> Start[None]:
        return Start(None, {"p_ref": s.mechanical_torque})

    def outputs(self, x: None, s: Signals) -> Named:
        return {"mechanical_torque": self.p_ref}


class FixedPower(AbstractModel[None]):
    """No governor on a `PowerShaft`: the power stays at `p_ref`."""

    p_ref: Scalar = set_point()

    def initialize(self, s: Signals) -> Start[None]:
        return Start(None, {"p_ref": s.mechanical_power})

    def outputs(self, x: None, s: Signals) -> Named:
        return {"mechanical_power": self.p_ref}


class NoStabiliser(AbstractModel[None]):
    internal: ClassVar = ("stabiliser_voltage",)

    def initialize(self, s: Signals) -> Start[None]:
        return Start(None, signals=self.outputs(None, s))

    def outputs(self, x: None, s: Signals) -> Named:
        return {"stabiliser_voltage": 0.0}


class FixedOrders(AbstractModel[None]):
    """No plant controller: the orders stay at `p_ref` and `q_ref`."""

    p_ref: Scalar = set_point()
    q_ref: Scalar = set_point()

    def initialize(self, s: Signals) -> Start[None]:
        return Start(None, {"p_ref": s.p_order, "q_ref": s.q_order})

    def outputs(self, x: None, s: Signals) -> Named:
        return {"p_order": self.p_ref, "q_order": self.q_ref}


class FixedCurrents(AbstractModel[None]):
    """No electrical control: the currents are the orders over the starting voltage, `v0`."""

    v0: Scalar = set_point()

    def initialize(self, s: Signals) -> Start[None]:
        v = abs(s.voltage)
        return Start(None, {"v0": v}, {"p_order": s.ip_command * v, "q_order": s.iq_command * v})

    def outputs(self, x: None, s: Signals) -> Named:
        return {"ip_command": s.p_order / self.v0, "iq_command": s.q_order / self.v0}
