"""Three-phase induction motors as loads. Per unit on the motor's base, and seconds."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from ...common import is_known
from .._blocks import Blocks
from .._choices import choice, choose
from .._logic import below, latched
from .._model import Named, Signals, Start, non_negative, positive, set_point, signed
from .._nonlinear import clip, excess_field, nonzero
from .._phasor import Phasor, Scalar
from ._static_loads import AbstractLoadModel, drawn_power

_ITERATIONS = 20


def phasor_state(b: Blocks, name: str) -> Phasor:
    return Phasor(0.0, 0.0) + b.state(name)


def steady_slip(power: Callable[[Any, Any], tuple[Any, Any]], wanted: Scalar) -> tuple[Any, Any]:
    """Return the smallest slip at which a motor draws `wanted`, and its saturation there.

    `power` takes both, and gives the power and a better saturation. The power is concave in the
    slip up to its peak, so Newton's method from zero cannot pass the root.
    """

    def improve(now: Any, _: None) -> tuple[Any, None]:
        slip, sat = now
        (drawn, better), (slope, _) = jax.jvp(
            lambda s: power(s, sat), (slip,), (jnp.ones_like(slip),)
        )
        return (clip(slip + (wanted - drawn) / clip(slope, 1e-3, None), -1, 1), better), None

    return jax.lax.scan(improve, (jnp.zeros(()), jnp.zeros(())), length=_ITERATIONS)[0]


def powered(speed: Scalar, exponent: Scalar) -> Scalar:
    return clip(speed, 1e-4, None) ** exponent


def _parallel(a: Scalar, b: Scalar) -> Scalar:
    return a * b / nonzero(a + b)


class AbstractInductionMotor(AbstractLoadModel):
    r"""An induction motor with one cage or two.

    With $X = X_A + X_M$, the usual $X'$, $X''$, $T'$ and $T''$, and the slip $s$:

    $$E'' = a E' + (1 - a) E_k, \quad a = \frac{X'' - X_A}{X' - X_A}, \quad
    I = \frac{V - E''}{R_A + j X''}, \quad u = E' - E_k + j (X' - X_A) I,$$
    $$T' \dot E' = -E' + (X - X')\left(j I - \frac{X' - X''}{(X' - X_A)^2} u\right) - S E''
    - j \omega_b s T' E', \quad T'' \dot E_k = u - j \omega_b s T'' E_k,$$
    $$2 H \dot\omega = \Re(E'' I^*) - T_L, \qquad \omega \ge 0.$$

    It starts at the slip that draws the load's active power. A fixed admittance takes the rest of
    the reactive power. A load beyond the motor's peak cannot start in steady state.

    Attributes:
        IT: The cages `R1`, `X1` and `R2`, `X2` are in parallel (1), or `X1` is common to both (2).
            With `R2` and `X2` zero there is one.
        E1: With `S1`, `E2` and `S2`, two points of the saturation curve.
        MBASE: MVA. With zero it is `PMULT` times the load's MW.
        VI: It trips `TB` cycles after the voltage has been below this for `TI` cycles.
    """

    IT: int = choice(1, 2)
    RA: Scalar = non_negative()
    XA: Scalar = non_negative()
    XM: Scalar = positive()
    R1: Scalar = positive()
    X1: Scalar = positive()
    R2: Scalar = non_negative()
    X2: Scalar = non_negative()
    E1: Scalar = non_negative()
    S1: Scalar = non_negative()
    E2: Scalar = non_negative()
    S2: Scalar = non_negative()
    MBASE: Scalar = non_negative()
    PMULT: Scalar = non_negative()
    H: Scalar = positive()
    VI: Scalar = non_negative()
    TI: Scalar = non_negative()
    TB: Scalar = non_negative()
    size: Scalar = set_point()
    torque: Scalar = set_point()
    g0: Scalar = set_point()
    b0: Scalar = set_point()

    rotating: ClassVar = ("e1", "ek")

    def __check_init__(self) -> None:
        if is_known(self) and self.MBASE == self.PMULT == 0:
            raise ValueError(f"A {type(self).__name__} needs its `MBASE` or `PMULT` above zero.")

    @abc.abstractmethod
    def _load(self, speed: Scalar) -> Scalar:
        """Return how the load's torque varies with the speed."""

    def _cages(self, kind: int) -> tuple[Scalar, Scalar, Scalar, Scalar]:
        """Return the cages in parallel that have the rotor's admittance at every slip."""
        given, double = (self.R1, self.X1, self.R2, self.X2), (self.R2 > 0) & (self.X2 > 0)
        if kind == 1:
            return given
        r2, x2 = jnp.where(double, self.R2, 1), jnp.where(double, self.X2, 1)
        a, b = self.X1 * x2, self.X1 * (self.R1 + r2) + self.R1 * x2
        root, found = jnp.sqrt(b**2 - 4 * a * self.R1 * r2), []
        for sign in (1, -1):
            pole = (sign * root - b) / (2 * a)
            x = sign * root / (self.R1 + r2 + pole * x2)
            found += [-pole * x, x]
        return tuple(jnp.where(double, *pair) for pair in zip(found, given, strict=True))  # pyright: ignore[reportReturnType]

    def _circuit(self, s: Signals) -> tuple[Scalar, Scalar, Scalar, Scalar]:
        """Return $X' - X_A$, $a$, $T'$ and $T''$."""
        r1, x1, r2, x2 = choose(self.IT, self._cages)
        span = _parallel(self.XM, x1)
        share = jnp.where(r2 > 0, x2 / (x2 + span), 1)
        second = jnp.where(r2 > 0, (x2 + span) / (s.base_speed * nonzero(r2)), 0)
        return span, share, (self.XM + x1) / (s.base_speed * r1), second

    def _saturation(self, emf: Phasor) -> Scalar:
        size = clip(abs(emf), 1e-3, None)
        return excess_field(size, self.E1, self.S1, self.E2, self.S2) / size

    def _steady(
        self, s: Signals, slip: Scalar, sat: Scalar
    ) -> tuple[Phasor, Phasor, Phasor, Phasor]:
        """Return the current, $E'$, $E_k$ and $E''$ at a constant slip."""
        (span, a, first, second), w = self._circuit(s), s.base_speed * slip
        passed, gap = 1 / Phasor(1.0, w * second), self.XM - span
        pull = (1 - passed) * (gap * (1 - a) / span) + passed * (sat * (1 - a))
        e1 = (gap - pull * span).j / (pull + Phasor(1 + sat * a, w * first))
        ek = (e1 + Phasor(0.0, span)) * passed
        emf = e1 * a + ek * (1 - a)
        i = s.voltage / (emf + Phasor(self.RA, self.XA + a * span))
        return i, e1 * i, ek * i, emf * i

    def rest(self, s: Signals) -> Start[dict[str, Any]]:
        power = drawn_power(s)
        own = clip(power.real, 0, None)
        size = jnp.where(self.MBASE > 0, self.MBASE / s.rating, self.PMULT * own)
        wanted = jnp.where(size > 0, own / nonzero(size), 0.5)

        def drawn(slip: Scalar, sat: Scalar) -> tuple[Scalar, Scalar]:
            i, _, _, emf = self._steady(s, slip, sat)
            return (s.voltage * i.conj()).real, self._saturation(emf)

        slip, sat = steady_slip(drawn, wanted)
        (i, e1, ek, _), speed = self._steady(s, slip, sat), s.frame_speed - slip
        torque = (wanted - self.RA * abs(i) ** 2) / self._load(speed)
        y = -(s.injection + i * size) / s.voltage
        set_points = {"size": size, "torque": torque, "g0": y.real, "b0": y.imag}
        return Start({"e1": e1, "ek": ek, "speed": speed}, set_points)

    def diagram(self, b: Blocks, s: Signals) -> Named:
        (span, a, first, second), speed = self._circuit(s), b.state("speed", (0.0, None))
        e1, ek, w = (
            phasor_state(b, "e1"),
            phasor_state(b, "ek"),
            s.base_speed * (s.frame_speed - speed),
        )
        emf = e1 * a + ek * (1 - a)
        i = (s.voltage - emf) / Phasor(self.RA, self.XA + a * span)
        u = e1 - ek + i.j * span
        flux = (i.j - u * ((1 - a) / span)) * (self.XM - span) - emf * self._saturation(emf)
        b.drive("e1", flux - e1 * Phasor(1.0, w * first), first)  # pyright: ignore[reportArgumentType]
        b.drive("ek", u - ek.j * (w * second), second)  # pyright: ignore[reportArgumentType]
        b.drive("speed", (emf * i.conj()).real - self.torque * self._load(speed), 2 * self.H)
        cycle = 2 * jnp.pi / s.base_speed
        out = latched(
            b, "trip", below(b, abs(s.voltage), self.VI), self.TI * cycle, self.TB * cycle
        )
        drawn = i * self.size + s.voltage * Phasor(self.g0, self.b0)
        return {"injection": drawn * (out - 1), "connected": 1 - out}


_CIRCUIT = "IT RA XA XM R1 X1 R2 X2 E1 S1 E2 S2 MBASE PMULT H VI TI TB"
_USUAL = "1 0.01 0.08 3.2 0.012 0.1 0.06 0.08 0 0 0 0 0 1.3 0.6 0 0 0"


class CIM5BL(AbstractInductionMotor):
    r"""An induction motor with the load torque $T_L = T_0 \omega^D$."""

    D: Scalar = signed()

    record: ClassVar = f"{_CIRCUIT} D TNOM"
    example: ClassVar = f"{_USUAL} 2 0"
    evidence: ClassVar = (
        "Closed form: one cage follows an independent integration of the flux equations through a "
        "voltage sag, and two cages match their equivalent circuit at rest. Saturation is not "
        "compared with anything."
    )

    def _load(self, speed: Scalar) -> Scalar:
        return powered(speed, self.D)


class CIM6BL(AbstractInductionMotor):
    r"""An induction motor with $T_L = T_0 (A \omega^2 + B \omega + C_0 + D \omega^E)$."""

    A: Scalar = signed()
    B: Scalar = signed()
    D: Scalar = signed()
    E: Scalar = signed()
    C0: Scalar = signed()

    record: ClassVar = f"{_CIRCUIT} A B D E C0 TNOM"
    example: ClassVar = f"{_USUAL} 0.8 0 0 0 0.2 0"
    evidence: ClassVar = (
        "Closed form: one cage with all four terms of its load torque follows an independent "
        "integration of the flux equations through a voltage sag. It shares the rest with CIM5BL."
    )

    def _load(self, speed: Scalar) -> Scalar:
        return (self.A * speed + self.B) * speed + self.C0 + self.D * powered(speed, self.E)
