"""Generating units: two that are assembled from parts, and an ideal source."""

from typing import Any, ClassVar

import equinox as eqx

from ._exciters import FixedField
from ._governors import FixedTorque
from ._model import AbstractAssembly, AbstractModel, Named, Role, Signals, Start, set_point
from ._phasor import Phasor, Scalar


class SynchronousGenerator(AbstractAssembly):
    """A machine on a shaft. Without an exciter or a governor, its input stays constant.

    Attributes:
        shaft: Gives `rotor_angle` and `speed`.
        machine: Gives `injection` and `electrical_torque`.
        exciter: Gives `field_voltage`.
        governor: Gives `mechanical_torque`.
    """

    shaft: AbstractModel[Any] = eqx.field(kw_only=True)
    machine: AbstractModel[Any] = eqx.field(kw_only=True)
    exciter: AbstractModel[Any] = eqx.field(kw_only=True, default_factory=FixedField)
    governor: AbstractModel[Any] = eqx.field(kw_only=True, default_factory=FixedTorque)

    start_order: ClassVar = ("machine", "shaft", "exciter", "governor")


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


class IdealSource(AbstractModel[None]):
    """An infinite bus: a voltage at nominal frequency behind `r + j x`, pu of its rating.

    The voltage has the magnitude `v_ref` and the angle `angle`, rad.
    """

    r: Scalar
    x: Scalar
    v_ref: Scalar = set_point()
    angle: Scalar = set_point()

    role: ClassVar[Role] = "source"

    def initialize(self, s: Signals) -> Start[None]:
        emf = s.voltage + Phasor(self.r, self.x) * s.injection
        return Start(None, {"v_ref": abs(emf), "angle": emf.angle()})

    def outputs(self, x: None, s: Signals) -> Named:
        emf = Phasor.unit(self.angle) * self.v_ref
        return {"injection": (emf - s.voltage) / Phasor(self.r, self.x)}
