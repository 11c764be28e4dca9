"""Synchronous machines with an algebraic stator, in per unit on the machine's rating.

In the machine frame, `d + j q = j x exp(-j delta)` is held as a `Phasor(d, q)`. In parameter
names, 1 marks a transient quantity and 2 a subtransient one. Time constants are in seconds.
"""

from collections.abc import Mapping
from typing import ClassVar, NamedTuple

from ._choices import choice, choose
from ._model import AbstractModel, Named, Signals, Start, non_negative, positive, set_point
from ._nonlinear import saturation
from ._phasor import Phasor, Scalar


def to_machine(delta: Scalar) -> Phasor:
    """Return the rotation from the network frame to the machine frame."""
    return Phasor.unit(delta).conj().j


def _started(delta: Scalar, emf: Phasor, i: Phasor, field: Scalar) -> Named:
    return {
        "rotor_angle": delta,
        "electrical_torque": (emf * i.conj()).real,
        "field_voltage": field,
        "field_current": field,
    }


def _terminal(emf: Phasor, i: Phasor, field: Scalar, s: Signals) -> Named:
    return {
        "injection": i * to_machine(s.rotor_angle).conj(),
        "electrical_torque": (emf * i.conj()).real,
        "field_current": field,
    }


class ClassicalMachine(AbstractModel[None]):
    """The constant `emf` behind `r + j xd1` (GENCLS). It takes no exciter."""

    xd1: Scalar = positive()
    r: Scalar = non_negative(default=0.0)
    emf: Scalar = set_point()

    evidence: ClassVar = "PSS/E trace: the rotor angle of GENCLS against an infinite bus."

    def initialize(self, s: Signals) -> Start[None]:
        emf = s.voltage + Phasor(self.r, self.xd1) * s.injection
        return Start(None, {"emf": abs(emf)}, _started(emf.angle(), emf, s.injection, abs(emf)))

    def outputs(self, x: None, s: Signals) -> Named:
        emf = Phasor.unit(s.rotor_angle) * self.emf
        i = (emf - s.voltage) / Phasor(self.r, self.xd1)
        return {"injection": i, "electrical_torque": (emf * i.conj()).real}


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
    exponential: bool = choice(False, True, default=False)

    evidence: ClassVar = (
        "PSS/E trace: the rotor angles of GENROU and GENROE, with no fault. GENROU also matches "
        "ANDES through a fault."
    )

    def _saturation(self, emf: Phasor) -> tuple[Scalar, Scalar]:
        """Return the saturation of the d axis and of the q axis."""
        d = choose(
            self.exponential, lambda yes: saturation(abs(emf), self.s10, self.s12, bool(yes))
        )
        return d, d * (self.xq - self.xl) / (self.xd - self.xl)

    def _stator(self, x: RoundRotorState, s: Signals) -> tuple[Phasor, Phasor, Scalar, Scalar]:
        """Return the EMF, the current, and the currents of the field and the q-axis winding."""
        span_d, span_q = self.xd1 - self.xl, self.xq1 - self.xl
        ad, aq = (self.x2 - self.xl) / span_d, (self.x2 - self.xl) / span_q
        emf = Phasor(aq * x.ed1 + (1 - aq) * x.psi_kq, ad * x.eq1 + (1 - ad) * x.psi_kd)
        i = (emf - s.voltage * to_machine(s.rotor_angle)) / Phasor(self.r, self.x2)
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
        emf, i = emf * to_machine(delta), s.injection * to_machine(delta)
        eq1 = emf.imag + (self.xd1 - self.x2) * i.real
        ed1 = emf.real - (self.xq1 - self.x2) * i.imag
        state = RoundRotorState(
            eq1, ed1, eq1 - (self.xd1 - self.xl) * i.real, ed1 + (self.xq1 - self.xl) * i.imag
        )
        field = eq1 + (self.xd - self.xd1) * i.real + sat_d * emf.imag
        return Start(state, signals=_started(delta, emf, i, field))

    def outputs(self, x: RoundRotorState, s: Signals) -> Named:
        emf, i, field, _ = self._stator(x, s)
        return _terminal(emf, i, field, s)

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


class SalientPoleState(NamedTuple):
    eq1: Scalar
    psi_kd: Scalar
    ed2: Scalar


class SalientPoleMachine(AbstractModel[SalientPoleState]):
    r"""The d axis of `RoundRotorMachine`, and one circuit on the q axis (GENSAL, GENSAE).

    $$T''_q \dot e''_d = -e''_d + (x_q - x'') i_q - S g e''_d.$$

    Attributes:
        exponential: Whether saturation is that of GENROE (GENSAE). Otherwise it is quadratic, adds
            $S(e'_q) e'_q$ to the field current, and leaves the q axis alone (GENSAL).
    """

    xd: Scalar = positive()
    xq: Scalar = positive()
    xd1: Scalar = positive()
    x2: Scalar = positive()
    xl: Scalar = non_negative()
    Td1: Scalar = non_negative()
    Td2: Scalar = non_negative()
    Tq2: Scalar = non_negative()
    r: Scalar = non_negative(default=0.0)
    s10: Scalar = non_negative(default=0.0)
    s12: Scalar = non_negative(default=0.0)
    exponential: bool = choice(False, True, default=False)

    evidence: ClassVar = "PSS/E trace: the rotor angles of GENSAL and GENSAE, with no fault."

    def _saturation(self, eq1: Scalar, emf: Phasor) -> tuple[Scalar, Scalar]:
        """Return the field current that saturation adds, and the saturation of the q axis."""

        def curve(exponential: int) -> tuple[Scalar, Scalar]:
            if not exponential:
                return saturation(eq1, self.s10, self.s12, False) * eq1, 0.0
            d = saturation(abs(emf), self.s10, self.s12, True)
            return d * emf.imag, d * (self.xq - self.xl) / (self.xd - self.xl)

        return choose(self.exponential, curve)

    def _stator(self, x: SalientPoleState, s: Signals) -> tuple[Phasor, Phasor, Scalar, Scalar]:
        """Return the EMF, the current, the field current and the saturation of the q axis."""
        span = self.xd1 - self.xl
        ad = (self.x2 - self.xl) / span
        emf = Phasor(x.ed2, ad * x.eq1 + (1 - ad) * x.psi_kd)
        i = (emf - s.voltage * to_machine(s.rotor_angle)) / Phasor(self.r, self.x2)
        added, sat_q = self._saturation(x.eq1, emf)
        reaction = ad * i.real + (1 - ad) / span * (x.eq1 - x.psi_kd)
        return emf, i, x.eq1 + (self.xd - self.xd1) * reaction + added, sat_q

    def initialize(self, s: Signals) -> Start[SalientPoleState]:
        emf = s.voltage + Phasor(self.r, self.x2) * s.injection
        _, sat_q = self._saturation(1.0, emf)
        delta = (emf + s.injection.j * ((self.xq - self.x2) / (1 + sat_q))).angle()
        emf, i = emf * to_machine(delta), s.injection * to_machine(delta)
        eq1 = emf.imag + (self.xd1 - self.x2) * i.real
        field = eq1 + (self.xd - self.xd1) * i.real + self._saturation(eq1, emf)[0]
        state = SalientPoleState(eq1, eq1 - (self.xd1 - self.xl) * i.real, emf.real)
        return Start(state, signals=_started(delta, emf, i, field))

    def outputs(self, x: SalientPoleState, s: Signals) -> Named:
        emf, i, field, _ = self._stator(x, s)
        return _terminal(emf, i, field, s)

    def dynamics(self, x: SalientPoleState, s: Signals) -> SalientPoleState:
        _, i, field, sat_q = self._stator(x, s)
        return SalientPoleState(
            s.field_voltage - field,
            x.eq1 - x.psi_kd - (self.xd1 - self.xl) * i.real,
            (self.xq - self.x2) * i.imag - (1 + sat_q) * x.ed2,
        )

    def mass(self) -> Mapping[str, Scalar]:
        return {"eq1": self.Td1, "psi_kd": self.Td2, "ed2": self.Tq2}
