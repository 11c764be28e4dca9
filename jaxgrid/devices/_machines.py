"""Synchronous machines and their shaft, in per unit on the machine's rating.

In the machine frame, `d + j q = j x exp(-j delta)` is held as a `Phasor(d, q)`. In parameter
names, 1 marks a transient quantity and 2 a subtransient one. Time constants are in seconds.
"""

import abc
from collections.abc import Mapping
from typing import ClassVar, NamedTuple

import equinox as eqx

from ._controls import saturation
from ._model import AbstractModel, Named, Role, Signals, Start, non_negative, positive
from ._phasor import Phasor, Scalar


def _to_machine(delta: Scalar) -> Phasor:
    """Return the rotation from the network frame to the machine frame."""
    return Phasor.unit(delta).conj().j


class ShaftState(NamedTuple):
    delta: Scalar  # rad
    omega: Scalar  # pu


class Shaft(AbstractModel[ShaftState]):
    r"""One rotating mass, damped against nominal speed.

    $$\dot\delta = \omega_b (\omega - \omega_s), \qquad
    2 H \dot\omega = t_m - t_e - D (\omega - 1).$$

    Attributes:
        H: Inertia constant, s.
        D: Damping, pu torque per pu speed.
    """

    H: Scalar = positive()
    D: Scalar = 0.0

    rotating: ClassVar = ("delta",)
    role: ClassVar[Role] = "machine"

    def initialize(self, s: Signals) -> Start[ShaftState]:
        torque = s.electrical_torque + self.D * (s.frame_speed - 1)
        signals = {"speed": s.frame_speed, "mechanical_torque": torque}
        return Start(ShaftState(s.rotor_angle, s.frame_speed), signals=signals)

    def outputs(self, x: ShaftState, s: Signals) -> Named:
        return {"rotor_angle": x.delta, "speed": x.omega}

    def dynamics(self, x: ShaftState, s: Signals) -> ShaftState:
        return ShaftState(
            s.base_speed * (x.omega - s.frame_speed),
            s.mechanical_torque - s.electrical_torque - self.D * (x.omega - 1),
        )

    def mass(self) -> Mapping[str, Scalar]:
        return {"omega": 2 * self.H}


class RoundRotorState(NamedTuple):
    eq1: Scalar
    ed1: Scalar
    psi_kd: Scalar
    psi_kq: Scalar


class RoundRotorMachine(AbstractModel[RoundRotorState]):
    r"""Two rotor circuits on each axis behind an algebraic stator (GENROU, GENROE).

    With $a_d = (x'' - x_l) / (x'_d - x_l)$, $b_d = (x'_d - x'') / (x'_d - x_l)^2$, the same for
    $q$, $g = (x_q - x_l) / (x_d - x_l)$ and the saturation $S$ taken at $|e''|$:

    $$e''_q = a_d e'_q + (1 - a_d) \psi_{kd}, \quad e''_d = a_q e'_d + (1 - a_q) \psi_{kq}, \quad
    i = (e'' - v) / (r + j x''), \quad t_e = \Re(e'' i^*),$$
    $$T'_d \dot e'_q = v_f - e'_q - (x_d - x'_d)(a_d i_d + b_d (e'_q - \psi_{kd})) - S e''_q,$$
    $$T'_q \dot e'_d = -e'_d + (x_q - x'_q)(a_q i_q - b_q (e'_d - \psi_{kq})) - S g e''_d,$$
    $$T''_d \dot\psi_{kd} = e'_q - \psi_{kd} - (x'_d - x_l) i_d, \qquad
    T''_q \dot\psi_{kq} = e'_d - \psi_{kq} + (x'_q - x_l) i_q.$$

    Attributes:
        x2: The subtransient reactance of both axes.
        xl: Leakage reactance.
        Td1: Open-circuit time constant; likewise `Tq1`, `Td2` and `Tq2`.
        r: Armature resistance.
        s10: Saturation at 1.0 pu; `s12` is that at 1.2 pu. A zero switches it off.
        exponential: Whether the saturation curve is exponential (GENROE) or quadratic (GENROU).
    """

    xd: Scalar = positive()
    xq: Scalar = positive()
    xd1: Scalar = positive()
    xq1: Scalar = positive()
    x2: Scalar = positive()
    xl: Scalar = non_negative()
    Td1: Scalar = non_negative()
    Tq1: Scalar = non_negative()
    Td2: Scalar = non_negative()
    Tq2: Scalar = non_negative()
    r: Scalar = non_negative(default=0.0)
    s10: Scalar = non_negative(default=0.0)
    s12: Scalar = non_negative(default=0.0)
    exponential: bool = eqx.field(static=True, default=False)

    def _saturation(self, emf: Phasor) -> tuple[Scalar, Scalar]:
        """Return the saturation of the d axis and of the q axis."""
        d = saturation(abs(emf), self.s10, self.s12, self.exponential)
        return d, d * (self.xq - self.xl) / (self.xd - self.xl)

    def _stator(self, x: RoundRotorState, s: Signals) -> tuple[Phasor, Phasor, Scalar, Scalar]:
        """Return the EMF, the current, and the currents of the field and the q-axis winding."""
        span_d, span_q = self.xd1 - self.xl, self.xq1 - self.xl
        ad, aq = (self.x2 - self.xl) / span_d, (self.x2 - self.xl) / span_q
        emf = Phasor(aq * x.ed1 + (1 - aq) * x.psi_kq, ad * x.eq1 + (1 - ad) * x.psi_kd)
        i = (emf - s.voltage * _to_machine(s.rotor_angle)) / Phasor(self.r, self.x2)
        sat_d, sat_q = self._saturation(emf)
        reaction_d = ad * i.real + (1 - ad) / span_d * (x.eq1 - x.psi_kd)
        reaction_q = aq * i.imag - (1 - aq) / span_q * (x.ed1 - x.psi_kq)
        field = x.eq1 + (self.xd - self.xd1) * reaction_d + sat_d * emf.imag
        winding = x.ed1 - (self.xq - self.xq1) * reaction_q + sat_q * emf.real
        return emf, i, field, winding

    def initialize(self, s: Signals) -> Start[RoundRotorState]:
        emf = s.voltage + Phasor(self.r, self.x2) * s.injection
        sat_d, sat_q = self._saturation(emf)
        delta = (emf + s.injection.j * ((self.xq - self.x2) / (1 + sat_q))).angle()
        emf, i = emf * _to_machine(delta), s.injection * _to_machine(delta)
        eq1 = emf.imag + (self.xd1 - self.x2) * i.real
        ed1 = emf.real - (self.xq1 - self.x2) * i.imag
        state = RoundRotorState(
            eq1, ed1, eq1 - (self.xd1 - self.xl) * i.real, ed1 + (self.xq1 - self.xl) * i.imag
        )
        signals = {
            "rotor_angle": delta,
            "field_voltage": eq1 + (self.xd - self.xd1) * i.real + sat_d * emf.imag,
            "electrical_torque": (emf * i.conj()).real,
        }
        return Start(state, signals=signals)

    def outputs(self, x: RoundRotorState, s: Signals) -> Named:
        emf, i, field, _ = self._stator(x, s)
        return {
            "injection": i * _to_machine(s.rotor_angle).conj(),
            "electrical_torque": (emf * i.conj()).real,
            "field_current": field,
        }

    def dynamics(self, x: RoundRotorState, s: Signals) -> RoundRotorState:
        _, i, field, winding = self._stator(x, s)
        return RoundRotorState(
            s.field_voltage - field,
            -winding,
            x.eq1 - x.psi_kd - (self.xd1 - self.xl) * i.real,
            x.ed1 - x.psi_kq + (self.xq1 - self.xl) * i.imag,
        )

    def mass(self) -> Mapping[str, Scalar]:
        return {"eq1": self.Td1, "ed1": self.Tq1, "psi_kd": self.Td2, "psi_kq": self.Tq2}


class StatorFluxState(NamedTuple):
    psi_q: Scalar
    psi_d: Scalar
    eq1: Scalar
    ed1: Scalar
    eq2: Scalar
    ed2: Scalar


class AbstractStatorFluxMachine(AbstractModel[StatorFluxState]):
    r"""A machine whose stator fluxes are states. Subclasses give $\gamma_d$, $\gamma_q$ and $k$.

    $$i_d = (e''_q - \psi_d) / x''_d, \quad i_q = -(e''_d + \psi_q) / x''_q, \quad
    t_e = \psi_d i_q - \psi_q i_d,$$
    $$\dot\psi_d = \omega_b (v_d + r i_d + \omega \psi_q), \qquad
    \dot\psi_q = \omega_b (v_q + r i_q - \omega \psi_d),$$
    $$T'_d \dot e'_q = (1 - k) v_f - e'_q - (x_d - x'_d - \gamma_d) i_d, \qquad
    T'_q \dot e'_d = -e'_d + (x_q - x'_q - \gamma_q) i_q,$$
    $$T''_d \dot e''_q = k v_f + e'_q - e''_q - (x'_d - x''_d + \gamma_d) i_d, \qquad
    T''_q \dot e''_d = e'_d - e''_d + (x'_q - x''_q + \gamma_q) i_q.$$

    Attributes:
        Td1: Open-circuit time constant; likewise `Tq1`, `Td2` and `Tq2`.
        r: Armature resistance.
    """

    xd: Scalar = positive()
    xq: Scalar = positive()
    xd1: Scalar = positive()
    xq1: Scalar = positive()
    xd2: Scalar = positive()
    xq2: Scalar = positive()
    Td1: Scalar = positive()
    Tq1: Scalar = positive()
    Td2: Scalar = non_negative()
    Tq2: Scalar = non_negative()
    r: Scalar = non_negative(default=0.0)

    @abc.abstractmethod
    def _coupling(self) -> tuple[Scalar, Scalar, Scalar]:
        r"""Return $\gamma_d$, $\gamma_q$ and $k$."""

    def _current(self, x: StatorFluxState) -> Phasor:
        return Phasor((x.eq2 - x.psi_d) / self.xd2, -(x.ed2 + x.psi_q) / self.xq2)

    def initialize(self, s: Signals) -> Start[StatorFluxState]:
        gd, gq, k = self._coupling()
        delta = (s.voltage + Phasor(self.r, s.frame_speed * self.xq) * s.injection).angle()
        i = s.injection * _to_machine(delta)
        induced = (s.voltage * _to_machine(delta) + i * self.r) / s.frame_speed
        psi_d, psi_q = induced.imag, -induced.real
        vf = psi_d + self.xd * i.real
        state = StatorFluxState(
            psi_q,
            psi_d,
            eq1=psi_d + (self.xd1 + gd) * i.real - k * vf,
            ed1=(self.xq - self.xq1 - gq) * i.imag,
            eq2=psi_d + self.xd2 * i.real,
            ed2=-psi_q - self.xq2 * i.imag,
        )
        torque = psi_d * i.imag - psi_q * i.real
        signals = {"rotor_angle": delta, "field_voltage": vf, "electrical_torque": torque}
        return Start(state, signals=signals)

    def outputs(self, x: StatorFluxState, s: Signals) -> Named:
        i = self._current(x)
        return {
            "injection": i * _to_machine(s.rotor_angle).conj(),
            "electrical_torque": x.psi_d * i.imag - x.psi_q * i.real,
        }

    def dynamics(self, x: StatorFluxState, s: Signals) -> StatorFluxState:
        gd, gq, k = self._coupling()
        i, vf = self._current(x), s.field_voltage
        induced = s.voltage * _to_machine(s.rotor_angle) + i * self.r
        return StatorFluxState(
            psi_q=s.base_speed * (induced.imag - s.speed * x.psi_d),
            psi_d=s.base_speed * (induced.real + s.speed * x.psi_q),
            eq1=(1 - k) * vf - x.eq1 - (self.xd - self.xd1 - gd) * i.real,
            ed1=(self.xq - self.xq1 - gq) * i.imag - x.ed1,
            eq2=k * vf + x.eq1 - x.eq2 - (self.xd1 - self.xd2 + gd) * i.real,
            ed2=x.ed1 - x.ed2 + (self.xq1 - self.xq2 + gq) * i.imag,
        )

    def mass(self) -> Mapping[str, Scalar]:
        return {"eq1": self.Td1, "ed1": self.Tq1, "eq2": self.Td2, "ed2": self.Tq2}


class AndersonFouadMachine(AbstractStatorFluxMachine):
    r"""The stator-flux machine with $\gamma_d = \gamma_q = k = 0$."""

    def _coupling(self) -> tuple[Scalar, Scalar, Scalar]:
        return 0.0, 0.0, 0.0


class MarconatoMachine(AbstractStatorFluxMachine):
    r"""The stator-flux machine with $\gamma = (T'' x'') / (T' x') (x - x')$, $k = T_{aa} / T'_d$.

    Attributes:
        Taa: Leakage time constant of the d axis, s.
    """

    Taa: Scalar = non_negative(default=0.0)

    def _coupling(self) -> tuple[Scalar, Scalar, Scalar]:
        return (
            self.Td2 * self.xd2 / (self.Td1 * self.xd1) * (self.xd - self.xd1),
            self.Tq2 * self.xq2 / (self.Tq1 * self.xq1) * (self.xq - self.xq1),
            self.Taa / self.Td1,
        )
