"""Generating units: three that are assembled from parts, and an ideal source."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import equinox as eqx

from ._fixed import FixedCurrents, FixedField, FixedOrders, FixedPower, FixedTorque, NoStabiliser
from ._machines import ClassicalMachine
from ._model import AbstractAssembly, AbstractModel, Named, Role, Signals, Start, set_point
from ._phasor import Phasor, Scalar
from ._shafts import PowerShaft
from ._turbine_stand_ins import FixedPitch, FixedSpeed, FixedWind, PassedOrder


class SynchronousGenerator(AbstractAssembly):
    """A machine on a shaft. Without an exciter or a governor, its input stays constant.

    Attributes:
        transformer: A `StepUp`, if the machine's terminal is not at its bus.
        shaft: Gives `rotor_angle` and `speed`.
        machine: Gives `injection` and `electrical_torque`.
        governor: Gives `mechanical_torque` to a `Shaft`, or `mechanical_power` to a `PowerShaft`.
        stabiliser: Gives `stabiliser_voltage`.
        exciter: Gives `field_voltage`.
    """

    transformer: AbstractModel[Any] | None = eqx.field(kw_only=True, default=None)
    shaft: AbstractModel[Any] = eqx.field(kw_only=True)
    machine: AbstractModel[Any] = eqx.field(kw_only=True)
    governor: AbstractModel[Any] | None = eqx.field(kw_only=True, default=None)
    stabiliser: AbstractModel[Any] | None = eqx.field(kw_only=True, default=None)
    exciter: AbstractModel[Any] | None = eqx.field(kw_only=True, default=None)

    start_order: ClassVar = ("transformer", "machine", "shaft", "governor", "stabiliser", "exciter")

    def __check_init__(self) -> None:
        if self.exciter is not None and isinstance(self.machine, ClassicalMachine):
            raise ValueError("A classical machine has no field winding. Leave the exciter out.")
        if self.exciter is None and self.stabiliser is not None:
            raise ValueError("A stabiliser acts through an exciter. Give the unit one.")

    def stand_in(self, slot: str) -> AbstractModel[Any] | None:
        if slot == "transformer":
            return None
        if slot == "governor":
            return FixedPower() if isinstance(self.shaft, PowerShaft) else FixedTorque()
        if slot == "stabiliser":
            return None if self.exciter is None else NoStabiliser()
        return None if isinstance(self.machine, ClassicalMachine) else FixedField()


class ConverterPlant(AbstractAssembly):
    """A solar, wind or storage plant as one converter, in the structure of WECC's generic models.

    The four parts of a wind turbine need REECA1. Without a `drive_train` the speed is constant, so
    `pitch` and `aerodynamics` have no effect, and a system leaves them out.

    Attributes:
        transformer: A `StepUp`, if the converter's terminal is not at its bus.
        converter: Gives `injection`. A grid-forming one takes the plant's orders itself.
        drive_train: Gives `turbine_speed` and `generator_speed`.
        plant: Gives `p_order` and `q_order`, which otherwise stay constant.
        torque: Turns `p_order` into `power_order`.
        control: Gives `ip_command` and `iq_command`, which otherwise stay constant.
        pitch: Gives `pitch_angle`.
        aerodynamics: Gives `mechanical_power`.
    """

    transformer: AbstractModel[Any] | None = eqx.field(kw_only=True, default=None)
    converter: AbstractModel[Any] = eqx.field(kw_only=True)
    drive_train: AbstractModel[Any] | None = eqx.field(kw_only=True, default=None)
    plant: AbstractModel[Any] | None = eqx.field(kw_only=True, default=None)
    torque: AbstractModel[Any] | None = eqx.field(kw_only=True, default=None)
    control: AbstractModel[Any] | None = eqx.field(kw_only=True, default=None)
    pitch: AbstractModel[Any] | None = eqx.field(kw_only=True, default=None)
    aerodynamics: AbstractModel[Any] | None = eqx.field(kw_only=True, default=None)

    start_order: ClassVar = (
        *("transformer", "converter", "control", "torque"),
        *("drive_train", "aerodynamics", "pitch", "plant"),
    )

    def __check_init__(self) -> None:
        if self._forms() and self.control is not None:
            raise ValueError("A grid-forming converter has no electrical control. Leave it out.")
        if self.control is None and self.plant is not None and not self._forms():
            raise ValueError("A plant controller acts through an electrical control. Add one.")
        turbine = self.drive_train, self.torque, self.pitch, self.aerodynamics
        if not self._drives_turbine() and any(part is not None for part in turbine):
            raise ValueError("The parts of a wind turbine need REECA1 as the electrical control.")

    def _forms(self) -> bool:
        return getattr(self.converter, "role", None) == "forming"

    def _drives_turbine(self) -> bool:
        return getattr(self.control, "_drives_turbine", False)

    def stand_in(self, slot: str) -> AbstractModel[Any] | None:
        kinds: dict[str, Any] = {
            "plant": FixedOrders,
            "control": not self._forms() and FixedCurrents,
        }
        if self._drives_turbine():
            kinds |= {"drive_train": FixedSpeed, "torque": PassedOrder}
            kinds |= {"pitch": FixedPitch, "aerodynamics": FixedWind}
        return kinds[slot]() if kinds.get(slot) else None

    def _part(self, slot: str) -> Any:
        idle = {"aerodynamics": [self.drive_train], "pitch": [self.drive_train, self.aerodynamics]}
        return None if any(x is None for x in idle.get(slot, ())) else super()._part(slot)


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
    evidence: ClassVar = (
        "PSS/E trace: it is the infinite bus, GENCLS with H = 0, of the single-machine cases."
    )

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
