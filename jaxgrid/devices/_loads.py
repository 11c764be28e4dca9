"""Loads, in per unit on the system base, and generators that stand in as negative ones."""

from collections.abc import Mapping
from numbers import Real
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax.numpy as jnp

from ._model import (
    AbstractModel,
    Named,
    Role,
    Signals,
    Start,
    non_negative,
    positive,
    set_point,
    steppable,
)
from ._nonlinear import clip
from ._phasor import Phasor, Scalar

LAG = 1e-6  # s through which a load's admittance follows its voltage.
_EXPONENTS = {"impedance": 2, "current": 1, "power": 0}


def _fall_off(v: Scalar, exponent: Scalar, brake: Scalar) -> Scalar:
    """Return PSS/E's factor on constant power or on constant current, or a mean by the exponent."""
    u, w = clip(v / brake, None, 1), clip(2 * v, None, 1)
    power = jnp.where(u < 0.5, 2 * u**2, 1 - 2 * (1 - u) ** 2)
    current = w**0.769 * jnp.exp(1.502 * 0.5**1.769 * (1 - w**1.769))
    shares = clip(1 - exponent, 0, 1), clip(1 - jnp.abs(exponent - 1), 0, 1)
    return 1 + shares[0] * (power - 1) + shares[1] * (current - 1)


def admittance_share(v: Scalar, v0: Scalar, exponent: Scalar, brake: Scalar) -> Scalar:
    """Return the admittance of a load that draws $V^n$, as a share of that at `v0`, as in PSS/E."""
    v = clip(v, 0.01, None)
    falls = _fall_off(v, exponent, brake) / _fall_off(v0, exponent, brake)
    return (v / v0) ** (exponent - 2) * falls


class LoadState(NamedTuple):
    v: Scalar  # the voltage magnitude that the admittance is set for


class AbstractLoad(AbstractModel[LoadState | None]):
    r"""It draws $S_0 (V / V_0)^n$, with $n$ the `exponent` and $V_0$ the power flow's voltage.

    With $n = 2$ it is a constant admittance. Otherwise the admittance is set for a voltage that
    follows $V$ with the lag `T` and stops falling at `v_min`. The lag makes the network linear at
    an event, so that the voltages go to their stable solution and not to the collapsed one.

    Attributes:
        q_exponent: That of the reactive power, if it differs. It then has its own `q_v_min`.
        curves: Whether PSS/E's curves apply at low voltage in place of that rule. `v_min` is then
            its PQBRAK.
    """

    exponent: float = eqx.field(static=True, default=2, kw_only=True)
    q_exponent: float | None = eqx.field(static=True, default=None, kw_only=True)
    curves: bool = eqx.field(static=True, default=False, kw_only=True)
    v_min: Any = positive(default=None, kw_only=True)
    q_v_min: Any = positive(default=None, kw_only=True)
    T: Any = non_negative(default=None, kw_only=True)
    v0: Scalar = set_point()

    def _is_linear(self) -> bool:
        return self.exponent == 2 and self.q_exponent is None

    def _start(self, s: Signals, **set_points: Scalar) -> Start[LoadState | None]:
        v = abs(s.voltage)
        return Start(None if self._is_linear() else LoadState(v), {"v0": v, **set_points})

    def _admittance(self, v: Scalar, exponent: float, v_min: Scalar) -> Scalar:
        """Return the admittance as a share of that at the start."""
        if exponent == 2:
            return 1.0
        if self.curves:
            return admittance_share(v, self.v0, exponent, v_min)
        return (clip(self.v0, v_min, None) / clip(v, v_min, None)) ** (2 - exponent)

    def _injection(self, drawn: Phasor, x: LoadState | None, s: Signals) -> Named:
        scale = -1 / self.v0**2
        if x is not None and self.q_exponent is None:
            scale = scale * self._admittance(x.v, self.exponent, self.v_min)
        elif x is not None and self.q_exponent is not None:
            p = drawn.real * self._admittance(x.v, self.exponent, self.v_min)
            drawn = Phasor(p, drawn.imag * self._admittance(x.v, self.q_exponent, self.q_v_min))
        return {"injection": s.voltage * (drawn.conj() * scale)}

    def dynamics(self, x: LoadState | None, s: Signals) -> LoadState | None:
        return None if x is None else LoadState(abs(s.voltage) - x.v)

    def mass(self) -> Mapping[str, Scalar]:
        return {} if self._is_linear() else {"v": self.T}


class StaticLoad(AbstractLoad):
    """$S_0$ is `p + j q`.

    Attributes:
        p_current: With `q_current`, a further part of $S_0$ for each pu of $V_0$; and likewise
            `p_impedance` and `q_impedance` for the square of $V_0$. Give all four or none.
    """

    p: Scalar = steppable()
    q: Scalar = steppable()
    p_current: Any = None
    q_current: Any = None
    p_impedance: Any = None
    q_impedance: Any = None

    def initialize(self, s: Signals) -> Start[LoadState | None]:
        return self._start(s)

    def outputs(self, x: LoadState | None, s: Signals) -> Named:
        drawn = Phasor(self.p, self.q)
        if self.p_current is not None:
            impedance = Phasor(self.p_impedance, self.q_impedance) * self.v0
            drawn = drawn + (Phasor(self.p_current, self.q_current) + impedance) * self.v0
        return self._injection(drawn, x, s)


class NettedGenerator(AbstractLoad):
    """A generator without dynamics: $-S_0$ is `p_ref + j q_ref`, per unit on its rating."""

    p_ref: Scalar = set_point()
    q_ref: Scalar = set_point()

    role: ClassVar[Role] = "following"

    def initialize(self, s: Signals) -> Start[LoadState | None]:
        power = s.voltage * s.injection.conj()
        return self._start(s, p_ref=power.real, q_ref=power.imag)

    def outputs(self, x: LoadState | None, s: Signals) -> Named:
        return self._injection(-Phasor(self.p_ref, self.q_ref), x, s)


class NettedUnit(AbstractModel[None]):
    """A `Unit` without dynamics: each terminal keeps the admittance that it starts with."""

    names: tuple[str, ...] = eqx.field(static=True)
    admittances: Any = eqx.field(metadata={"kind": "set_point"})

    @property
    def terminals(self) -> tuple[str, ...]:
        return self.names

    def initialize(self, s: Signals) -> Start[None]:
        each = [getattr(s, name).injection / getattr(s, name).voltage for name in self.names]
        return Start(None, {"admittances": jnp.array([[y.real, y.imag] for y in each])})

    def outputs(self, x: None, s: Signals) -> Named:
        pairs = zip(self.names, self.admittances, strict=True)
        return {f"{name}.injection": getattr(s, name).voltage * Phasor(*y) for name, y in pairs}


def load_fields(loads: Any, low_voltage: str) -> dict[str, Any]:
    """Return the fields of an `AbstractLoad`, for the arguments of `Case.build`."""
    pair = tuple(loads) if isinstance(loads, tuple | list) else (loads, loads)
    exponents = [_EXPONENTS.get(x, x) if isinstance(x, str) else x for x in pair]
    if len(pair) != 2 or not all(isinstance(n, Real) and 0 <= n <= 10 for n in exponents):  # pyright: ignore[reportOperatorIssue]
        raise ValueError(
            f"`loads` is {loads!r}, but must be 'impedance' or 'current' or 'power', an exponent "
            "from 0 to 10, or a pair of those for the active and the reactive power."
        )
    p, q = (int(n) if n % 1 == 0 else float(n) for n in exponents)  # pyright: ignore
    if p == q == 2:
        return {}
    curves = low_voltage == "psse"

    def floor(n: float) -> float | None:
        return None if n == 2 else 0.7 if curves or n < 1 else 0.5 if n < 2 else 0.01

    own = {"q_exponent": q, "q_v_min": floor(q)} if q != p else {}
    return {"exponent": p, "v_min": floor(p), "T": LAG, "curves": curves, **own}
