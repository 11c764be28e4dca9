"""Generating units: three that are assembled from parts, and an ideal source."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import equinox as eqx

from ._fixed import FixedCurrents, FixedField, FixedOrders, FixedPower, FixedTorque, NoStabiliser
from ._machines import ClassicalMachine
from ._model import AbstractAssembly, AbstractModel, Named, Role, Signals, Start, set_point
from ._phasor import Phasor, Scalar
from ._shafts import PowerShaft


class SynchronousGenerator(AbstractAssembly):
    """A machine on a shaft. Without an exciter or a governor, its input stays constant.

    Attributes:
        shaft: Gives `rotor_angle` and `speed`.
        machine: Gives `injection` and `electrical_torque`.
        governor: Gives `mechanical_torque` to a `Shaft`, or `mechanical_power` to a `PowerShaft`.
        stabiliser: Gives `stabiliser_voltage`.
        exciter: Gives `field_voltage`.
    """

    shaft: AbstractModel[Any] = eqx.field(kw_only=True)
    machine: AbstractModel[Any] = eqx.field(kw_only=True)
    governor: AbstractModel[Any] | None = eqx.field(kw_only=True, default=None)
    stabiliser: AbstractModel[Any] | None = eqx.field(kw_only=True, default=None)
    exciter: AbstractModel[Any] | None = eqx.field(kw_only=True, default=None)

    start_order: ClassVar = ("machine", "shaft", "governor", "stabiliser", "exciter")

    def __check_init__(self) -> None:
        if self.exciter is not None and isinstance(self.machine, ClassicalMachine):
            raise ValueError("A classical machine has no field winding. Leave the exciter out.")
        if self.exciter is None and self.stabiliser is not None:
            raise ValueError("A stabiliser acts through an exciter. Give the unit one.")

    def stand_in(self, slot: str) -> AbstractModel[Any] | None:
        if slot == "governor":
            return FixedPower() if isinstance(self.shaft, PowerShaft) else FixedTorque()
        if slot == "stabiliser":
            return None if self.exciter is None else NoStabiliser()
        return None if isinstance(self.machine, ClassicalMachine) else FixedField()


class ConverterPlant(AbstractAssembly):
    """A solar or wind plant as one current source, in the structure of WECC's generic models.

    Attributes:
        converter: Gives `injection`.
        plant: Gives `p_order` and `q_order`, which otherwise stay constant.
        control: Gives `ip_command` and `iq_command`, which otherwise stay constant.
    """

    converter: AbstractModel[Any] = eqx.field(kw_only=True)
    plant: AbstractModel[Any] | None = eqx.field(kw_only=True, default=None)
    control: AbstractModel[Any] | None = eqx.field(kw_only=True, default=None)

    start_order: ClassVar = ("converter", "control", "plant")

    def __check_init__(self) -> None:
        if self.control is None and self.plant is not None:
            raise ValueError("A plant controller acts through an electrical control. Add one.")

    def stand_in(self, slot: str) -> AbstractModel[Any] | None:
        return FixedOrders() if slot == "plant" else FixedCurrents()


class Inverter(AbstractAssembly):
    """A voltage-source inverter on a stiff DC link, with no current limit.

    Attributes:
        filter: Gives `injection`, `bridge_current`, `capacitor_voltage` and `filter_power`.
        pll: Gives `pll_angle` and `pll_frequency`. A droop inverter needs none.
        outer: Gives `control_angle`, `frequency`, and a `voltage_order` or a `current_order`.
        inner: Gives `bridge_voltage`.
    """

    filter: AbstractModel[Any] = eqx.field(kw_only=True)
    pll: AbstractModel[Any] | None = eqx.field(kw_only=True, default=None)
    outer: AbstractModel[Any] = eqx.field(kw_only=True)
    inner: AbstractModel[Any] = eqx.field(kw_only=True)

    start_order: ClassVar = ("filter", "pll", "inner", "outer")


class SourceState(NamedTuple):
    delta: Scalar  # It is `angle`, as a state so that results can turn it into any frame.


class IdealSource(AbstractModel[SourceState]):
    """An infinite bus: a voltage at nominal frequency behind `r + j x`, pu of its rating.

    The voltage has the magnitude `v_ref` and the angle `angle`, rad, which is its `rotor_angle`.
    """

    r: Scalar
    x: Scalar
    v_ref: Scalar = set_point()
    angle: Scalar = set_point()

    rotating: ClassVar = ("delta",)
    role: ClassVar[Role] = "source"

    def initialize(self, s: Signals) -> Start[SourceState]:
        emf = s.voltage + Phasor(self.r, self.x) * s.injection
        return Start(SourceState(emf.angle()), {"v_ref": abs(emf), "angle": emf.angle()})

    def outputs(self, x: SourceState, s: Signals) -> Named:
        current = (Phasor.unit(x.delta) * self.v_ref - s.voltage) / Phasor(self.r, self.x)
        return {"injection": current, "rotor_angle": x.delta, "speed": 1.0}

    def dynamics(self, x: SourceState, s: Signals) -> SourceState:
        return SourceState(self.angle - x.delta)

    def mass(self) -> Mapping[str, Scalar]:
        return {"delta": 0.0}
