"""Synchronous machines whose stator fluxes are states, in the notation of `_machines`."""

import abc
from collections.abc import Mapping
from typing import ClassVar, NamedTuple

from ._machines import to_machine
from ._model import AbstractModel, Named, Signals, Start, non_negative, positive
from ._phasor import Phasor, Scalar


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
        i = s.injection * to_machine(delta)
        induced = (s.voltage * to_machine(delta) + i * self.r) / s.frame_speed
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
            "injection": i * to_machine(s.rotor_angle).conj(),
            "electrical_torque": x.psi_d * i.imag - x.psi_q * i.real,
        }

    def dynamics(self, x: StatorFluxState, s: Signals) -> StatorFluxState:
        gd, gq, k = self._coupling()
        i, vf = self._current(x), s.field_voltage
        induced = s.voltage * to_machine(s.rotor_angle) + i * self.r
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

    evidence: ClassVar = (
        "Separate implementation: the frequency study's traces on its larger grids."
    )

    def _coupling(self) -> tuple[Scalar, Scalar, Scalar]:
        return 0.0, 0.0, 0.0


class MarconatoMachine(AbstractStatorFluxMachine):
    r"""The stator-flux machine with $\gamma = (T'' x'') / (T' x') (x - x')$, $k = T_{aa} / T'_d$.

    Attributes:
        Taa: Leakage time constant of the d axis, s.
    """

    Taa: Scalar = non_negative(default=0.0)

    evidence: ClassVar = (
        "PSCAD trace: one bus voltage of a two-machine case, which is a weak check. Its initial "
        "values match those of PowerSimulationsDynamics.jl."
    )

    def _coupling(self) -> tuple[Scalar, Scalar, Scalar]:
        return (
            self.Td2 * self.xd2 / (self.Td1 * self.xd1) * (self.xd - self.xd1),
            self.Tq2 * self.xq2 / (self.Tq1 * self.xq1) * (self.xq - self.xq1),
            self.Taa / self.Td1,
        )
