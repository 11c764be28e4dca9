"""The hardware between an inverter's bridge and its bus."""

from collections.abc import Mapping
from typing import ClassVar, NamedTuple

from ._model import AbstractModel, Named, Signals, Start, non_negative, positive
from ._phasor import Phasor, Scalar


class FilterState(NamedTuple):
    ic: Phasor  # bridge current
    vc: Phasor  # capacitor voltage
    ig: Phasor  # grid current


class LCLFilter(AbstractModel[FilterState]):
    r"""An LCL filter behind an averaged, lossless bridge that applies the voltage $u$.

    $$(l_f / \omega_b) \dot i_c = u - v_c - (r_f + j \omega_s l_f) i_c, \qquad
    (c_f / \omega_b) \dot v_c = i_c - i_g - j \omega_s c_f v_c,$$
    $$(l_g / \omega_b) \dot i_g = v_c - v - (r_g + j \omega_s l_g) i_g.$$

    The controls measure power at the capacitor, $v_c i_g^*$. All values are per unit.
    """

    lf: Scalar = positive()
    rf: Scalar = non_negative()
    cf: Scalar = positive()
    lg: Scalar = positive()
    rg: Scalar = non_negative()

    rotating: ClassVar = ("ic", "vc", "ig")
    internal: ClassVar = ("bridge_current", "capacitor_voltage", "filter_power", "lf", "cf")
    evidence: ClassVar = (
        "PSCAD trace: three inverters after a step in the power set-point. It also matches a "
        "separate implementation in the frequency study."
    )

    def initialize(self, s: Signals) -> Start[FilterState]:
        ws, ig = s.frame_speed, s.injection
        vc = s.voltage + Phasor(self.rg, ws * self.lg) * ig
        x = FilterState(ig + vc.j * (ws * self.cf), vc, ig)
        u = vc + Phasor(self.rf, ws * self.lf) * x.ic
        return Start(x, signals={**self.outputs(x, s), "bridge_voltage": u})

    def outputs(self, x: FilterState, s: Signals) -> Named:
        return {
            "injection": x.ig,
            "bridge_current": x.ic,
            "capacitor_voltage": x.vc,
            "filter_power": x.vc * x.ig.conj(),
            "lf": self.lf,
            "cf": self.cf,
        }

    def dynamics(self, x: FilterState, s: Signals) -> FilterState:
        ws, wb = s.frame_speed, s.base_speed
        return FilterState(
            (s.bridge_voltage - x.vc - Phasor(self.rf, ws * self.lf) * x.ic) * wb,
            (x.ic - x.ig - x.vc.j * (ws * self.cf)) * wb,
            (x.vc - s.voltage - Phasor(self.rg, ws * self.lg) * x.ig) * wb,
        )

    def mass(self) -> Mapping[str, Scalar]:
        return {"ic": self.lf, "vc": self.cf, "ig": self.lg}
