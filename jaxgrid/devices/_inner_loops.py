r"""An inverter's fast controls, which give its `bridge_voltage`.

They work in the inverter frame, $\tilde x = x e^{-j\theta}$, and so do their states. Both end in
the same current loop, with integral gains in 1/s:

$$\dot\gamma = e_i = i_{ref} - \tilde i_c, \qquad
\tilde u = k_{pc} e_i + k_{ic} \gamma + j \omega_o l_f \tilde i_c + k_{ffv} \tilde v_c.$$
"""

from typing import ClassVar, NamedTuple

from ._model import AbstractModel, Named, Signals, Start, State, non_negative, positive
from ._phasor import Phasor, Scalar


class _Measured(NamedTuple):
    """The filter's state in the inverter frame, and that frame's speed."""

    ic: Phasor
    vc: Phasor
    ig: Phasor
    speed: Scalar

    @staticmethod
    def at(angle: Scalar, speed: Scalar, s: Signals) -> "_Measured":
        turn = Phasor.unit(angle).conj()
        return _Measured(
            s.bridge_current * turn, s.capacitor_voltage * turn, s.injection * turn, speed
        )


class AbstractCurrentLoop(AbstractModel[State]):
    """The current loop that both inner controls share."""

    kpc: Scalar = non_negative()
    kic: Scalar = positive()
    kffv: Scalar = non_negative()

    internal: ClassVar = ("bridge_voltage",)

    def _feed_forward(self, m: _Measured, s: Signals) -> Phasor:
        return m.ic.j * (m.speed * s.lf) + m.vc * self.kffv

    def _steady_gamma(self, angle: Scalar, m: _Measured, s: Signals) -> Phasor:
        return (s.bridge_voltage * Phasor.unit(angle).conj() - self._feed_forward(m, s)) / self.kic

    def _bridge(self, error: Phasor, gamma: Phasor, m: _Measured, s: Signals) -> Phasor:
        return error * self.kpc + gamma * self.kic + self._feed_forward(m, s)


class VoltageModeState(NamedTuple):
    xi: Phasor
    gamma: Phasor
    phi: Phasor


class VoltageModeControl(AbstractCurrentLoop[VoltageModeState]):
    r"""A voltage loop behind a virtual impedance, a current loop, and active damping.

    $$\dot\xi = e_v = v_o - (r_v + j \omega_o l_v) \tilde i_g - \tilde v_c, \qquad
    i_{ref} = k_{pv} e_v + k_{iv} \xi + j \omega_o c_f \tilde v_c + k_{ffi} \tilde i_g.$$

    The damping takes $k_{ad} (\tilde v_c - \phi)$ from $\tilde u$, where
    $\dot\phi = \omega_{ad} (\tilde v_c - \phi)$ with `wad` in rad/s.
    """

    kpv: Scalar = non_negative()
    kiv: Scalar = positive()
    kffi: Scalar = non_negative()
    rv: Scalar = non_negative()
    lv: Scalar = non_negative()
    wad: Scalar = positive()
    kad: Scalar = non_negative()

    evidence: ClassVar = (
        "PSCAD trace: two grid-forming inverters after a step in the power set-point. It also "
        "matches a separate implementation in the frequency study."
    )

    def _capacitor_and_load(self, m: _Measured, s: Signals) -> Phasor:
        return m.vc.j * (m.speed * s.cf) + m.ig * self.kffi

    def _errors(self, x: VoltageModeState, m: _Measured, s: Signals) -> tuple[Phasor, Phasor]:
        ev = s.voltage_order - (Phasor(self.rv, m.speed * self.lv) * m.ig + m.vc)
        return ev, ev * self.kpv + x.xi * self.kiv + self._capacitor_and_load(m, s) - m.ic

    def initialize(self, s: Signals) -> Start[VoltageModeState]:
        emf = s.capacitor_voltage + Phasor(self.rv, s.frame_speed * self.lv) * s.injection
        angle = emf.angle()
        m = _Measured.at(angle, s.frame_speed, s)
        xi = (m.ic - self._capacitor_and_load(m, s)) / self.kiv
        x = VoltageModeState(xi, self._steady_gamma(angle, m, s), m.vc)
        return Start(x, signals={"control_angle": angle, "voltage_order": abs(emf)})

    def outputs(self, x: VoltageModeState, s: Signals) -> Named:
        m = _Measured.at(s.control_angle, s.frequency, s)
        u = self._bridge(self._errors(x, m, s)[1], x.gamma, m, s) - (m.vc - x.phi) * self.kad
        return {"bridge_voltage": u * Phasor.unit(s.control_angle)}

    def dynamics(self, x: VoltageModeState, s: Signals) -> VoltageModeState:
        m = _Measured.at(s.control_angle, s.frequency, s)
        return VoltageModeState(*self._errors(x, m, s), (m.vc - x.phi) * self.wad)


class CurrentModeState(NamedTuple):
    gamma: Phasor


class CurrentModeControl(AbstractCurrentLoop[CurrentModeState]):
    """The current loop alone, following the outer loop's `current_order`. It needs a PLL."""

    evidence: ClassVar = (
        "PSCAD trace: a grid-following inverter after a step in its power set-point. It also "
        "matches a separate implementation in the frequency study."
    )

    def initialize(self, s: Signals) -> Start[CurrentModeState]:
        m = _Measured.at(s.pll_angle, s.frame_speed, s)
        x = CurrentModeState(self._steady_gamma(s.pll_angle, m, s))
        return Start(x, signals={"current_order": m.ic})

    def outputs(self, x: CurrentModeState, s: Signals) -> Named:
        m = _Measured.at(s.control_angle, s.frequency, s)
        u = self._bridge(s.current_order - m.ic, x.gamma, m, s)
        return {"bridge_voltage": u * Phasor.unit(s.control_angle)}

    def dynamics(self, x: CurrentModeState, s: Signals) -> CurrentModeState:
        return CurrentModeState(s.current_order - _Measured.at(s.control_angle, s.frequency, s).ic)
