r"""An inverter's power controls. They give its `control_angle`, its `frequency` and an order.

$p + j q$ is the power at the filter capacitor, and $p_m$ and $q_m$ are its filtered values:
$\dot p_m = \omega_z (p - p_m)$ and $\dot q_m = \omega_f (q - q_m)$, with cut-offs in rad/s.
The grid-forming loops share

$$\dot\theta = \omega_b (\omega_o - \omega_s), \qquad v_o = v_{ref} + k_q (q_{ref} - q_m).$$
"""

from collections.abc import Mapping
from typing import ClassVar, NamedTuple

from ._choices import choice, choose
from ._model import AbstractModel, Named, Role, Signals, Start, non_negative, positive, set_point
from ._phasor import Phasor, Scalar


class DroopState(NamedTuple):
    theta: Scalar
    pm: Scalar
    qm: Scalar


class DroopControl(AbstractModel[DroopState]):
    r"""Grid forming by droop: $\omega_o = 1 + R_p (p_{ref} - p_m)$."""

    Rp: Scalar = positive()
    wz: Scalar = positive()
    kq: Scalar = non_negative()
    wf: Scalar = positive()
    p_ref: Scalar = set_point()
    q_ref: Scalar = set_point()
    v_ref: Scalar = set_point()

    rotating: ClassVar = ("theta",)
    internal: ClassVar = ("voltage_order",)
    role: ClassVar[Role] = "forming"
    evidence: ClassVar = (
        "PSCAD trace: its angle after a step in the power set-point. It also matches a separate "
        "implementation in the frequency study."
    )

    def initialize(self, s: Signals) -> Start[DroopState]:
        x = DroopState(s.control_angle, s.filter_power.real, s.filter_power.imag)
        p_ref = x.pm + (s.frame_speed - 1) / self.Rp
        return Start(x, {"p_ref": p_ref, "q_ref": x.qm, "v_ref": s.voltage_order})

    def outputs(self, x: DroopState, s: Signals) -> Named:
        return {
            "control_angle": x.theta,
            "frequency": 1 + self.Rp * (self.p_ref - x.pm),
            "voltage_order": self.v_ref + self.kq * (self.q_ref - x.qm),
        }

    def dynamics(self, x: DroopState, s: Signals) -> DroopState:
        return DroopState(
            s.base_speed * (s.frequency - s.frame_speed),
            self.wz * (s.filter_power.real - x.pm),
            self.wf * (s.filter_power.imag - x.qm),
        )


class VirtualInertiaState(NamedTuple):
    theta: Scalar
    omega: Scalar
    qm: Scalar


class VirtualInertiaControl(AbstractModel[VirtualInertiaState]):
    r"""Grid forming as a virtual machine, with $T_a = 2 H$ in seconds. It needs a PLL.

    $$T_a \dot\omega_o = p_{ref} - p - k_d (\omega_o - \omega_{pll}) - k_w (\omega_o - 1).$$
    """

    Ta: Scalar = non_negative()
    kd: Scalar = non_negative()
    kw: Scalar = non_negative()
    kq: Scalar = non_negative()
    wf: Scalar = positive()
    p_ref: Scalar = set_point()
    q_ref: Scalar = set_point()
    v_ref: Scalar = set_point()

    rotating: ClassVar = ("theta",)
    internal: ClassVar = ("voltage_order",)
    role: ClassVar[Role] = "forming"
    evidence: ClassVar = "PSCAD trace: its frequency after a step in the power set-point."

    def initialize(self, s: Signals) -> Start[VirtualInertiaState]:
        x = VirtualInertiaState(s.control_angle, s.frame_speed, s.filter_power.imag)
        p_ref = s.filter_power.real + self.kw * (x.omega - 1)
        return Start(x, {"p_ref": p_ref, "q_ref": x.qm, "v_ref": s.voltage_order})

    def outputs(self, x: VirtualInertiaState, s: Signals) -> Named:
        order = self.v_ref + self.kq * (self.q_ref - x.qm)
        return {"control_angle": x.theta, "frequency": x.omega, "voltage_order": order}

    def dynamics(self, x: VirtualInertiaState, s: Signals) -> VirtualInertiaState:
        damping = self.kd * (x.omega - s.pll_frequency) + self.kw * (x.omega - 1)
        return VirtualInertiaState(
            s.base_speed * (x.omega - s.frame_speed),
            self.p_ref - s.filter_power.real - damping,
            self.wf * (s.filter_power.imag - x.qm),
        )

    def mass(self) -> Mapping[str, Scalar]:
        return {"omega": self.Ta}


class PowerState(NamedTuple):
    sp: Scalar
    pm: Scalar
    sq: Scalar
    qm: Scalar


class PowerControl(AbstractModel[PowerState]):
    r"""Grid following: PI loops on power set the current order, in the frame of the PLL.

    $$\dot s_p = p_{ref} - p_m, \quad P = K_{pp} \dot s_p + K_{ip} s_p, \qquad
    \dot s_q = q_{ref} - q_m, \quad Q = K_{pq} \dot s_q + K_{iq} s_q.$$

    Attributes:
        crossed: Order the current $Q + j P$, as PowerSimulationsDynamics.jl does, rather than the
            textbook $P - j Q$. Both reach one steady state, but the crossed form rings.
    """

    Kpp: Scalar = non_negative()
    Kip: Scalar = positive()
    Kpq: Scalar = non_negative()
    Kiq: Scalar = positive()
    wz: Scalar = positive()
    wf: Scalar = positive()
    crossed: bool = choice(False, True, default=False)
    p_ref: Scalar = set_point()
    q_ref: Scalar = set_point()

    internal: ClassVar = ("current_order",)
    role: ClassVar[Role] = "following"
    evidence: ClassVar = (
        "PSCAD trace: its power after a step in the set-point, with `crossed=True`. The default "
        "form is only checked to start at rest, and its gradients against differences."
    )

    def initialize(self, s: Signals) -> Start[PowerState]:
        order, power = s.current_order, s.filter_power
        P, Q = choose(
            self.crossed, lambda yes: (order.imag, order.real) if yes else (order.real, -order.imag)
        )
        x = PowerState(P / self.Kip, power.real, Q / self.Kiq, power.imag)
        return Start(x, {"p_ref": x.pm, "q_ref": x.qm})

    def outputs(self, x: PowerState, s: Signals) -> Named:
        P = self.Kpp * (self.p_ref - x.pm) + self.Kip * x.sp
        Q = self.Kpq * (self.q_ref - x.qm) + self.Kiq * x.sq
        order = choose(self.crossed, lambda yes: Phasor(Q, P) if yes else Phasor(P, -Q))
        return {"control_angle": s.pll_angle, "frequency": s.pll_frequency, "current_order": order}

    def dynamics(self, x: PowerState, s: Signals) -> PowerState:
        return PowerState(
            self.p_ref - x.pm,
            self.wz * (s.filter_power.real - x.pm),
            self.q_ref - x.qm,
            self.wf * (s.filter_power.imag - x.qm),
        )
