"""Loads, in per unit on the system base, and generators that stand in as negative ones."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import equinox as eqx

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


class LoadState(NamedTuple):
    v: Scalar  # the voltage magnitude that the admittance is set for


class AbstractLoad(AbstractModel[LoadState | None]):
    r"""It draws $S_0 (V / V_0)^n$, with $n$ the `exponent` and $V_0$ the power flow's voltage.

    With $n = 2$ it is a constant admittance. Otherwise the admittance is set for a voltage that
    follows $V$ with the lag `T` and stops falling at `v_min`. The lag makes the network linear at
    an event, so that the voltages go to their stable solution and not to the collapsed one.
    """

    exponent: int = eqx.field(static=True, default=2, kw_only=True)
    v_min: Any = positive(default=None, kw_only=True)
    T: Any = non_negative(default=None, kw_only=True)
    v0: Scalar = set_point()

    def _start(self, s: Signals, **set_points: Scalar) -> Start[LoadState | None]:
        v = abs(s.voltage)
        return Start(None if self.exponent == 2 else LoadState(v), {"v0": v, **set_points})

    def _injection(self, drawn: Phasor, x: LoadState | None, s: Signals) -> Named:
        scale = -1 / self.v0**2
        if x is not None:
            ratio = clip(self.v0, self.v_min, None) / clip(x.v, self.v_min, None)
            scale = scale * ratio ** (2 - self.exponent)
        return {"injection": s.voltage * (drawn.conj() * scale)}

    def dynamics(self, x: LoadState | None, s: Signals) -> LoadState | None:
        return None if x is None else LoadState(abs(s.voltage) - x.v)

    def mass(self) -> Mapping[str, Scalar]:
        return {} if self.exponent == 2 else {"v": self.T}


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


LOAD_KINDS: dict[str, dict[str, Any]] = {
    "impedance": {},
    "current": {"exponent": 1, "v_min": 0.5, "T": 1e-6},
    "power": {"exponent": 0, "v_min": 0.7, "T": 1e-6},
}
