"""Control blocks, from which a block diagram is written once for all its uses.

Each block names its state and notes that state's equation. A time constant of zero makes the state
algebraic, so it is a value like any other and may differ between units.
"""

from collections.abc import MutableMapping
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from ._model import Limit, Signals
from ._nonlinear import clip, dead_band, excess_field, nonzero
from ._phasor import Phasor, Scalar

# A lower and an upper limit: the name of a parameter, a value, or `None`.
Ends: TypeAlias = tuple[str | Scalar | None, str | Scalar | None]

_GRIP = 1e-4  # s in which a state that has passed a non-windup limit is pulled back to it.
INSTANT = 1e-6  # s; the filter of a derivative that is given none.
_FAR = 1e30


class Blocks:
    """The blocks of one evaluation of a diagram.

    A block with a state takes that state's `name` first. Its limits, `ends`, are a lower and an
    upper one, each the name of a parameter, a value, or `None`. Times are in seconds.

    *At rest* a state that has no value yet takes its steady one, and a limit is noted instead of
    applied, so that one pass finds the whole starting state and all that it needs of the limits.

    Attributes:
        values: Each state's value.
        rates: Each state's mass times its derivative.
        limits: What a pass at rest needs of the limits that are parameters.
        regime: A number that changes whenever a limiter engages or lets go.
    """

    def __init__(self, model: Any, values: MutableMapping[str, Scalar], at_rest: bool) -> None:
        self._model, self.values, self._at_rest = model, values, at_rest
        self.rates: dict[str, Scalar] = {}
        self.masses: dict[str, Scalar] = {}
        self.limits: list[Limit] = []
        self.regime: Int[Array, ""] | None = None
        self._excess: dict[str, Scalar] = {}
        self._read: set[str] = set()

    def _value(self, name: str) -> Scalar:
        self._read.add(name)
        try:
            return self.values[name]
        except KeyError:
            raise ValueError(
                f"{type(self._model).__name__} has no starting value for its state {name!r}. "
                "Return one from `rest`."
            ) from None

    def _note(self, acting: Any) -> None:
        bit = jnp.asarray(acting, jnp.int32)
        # With an odd base, no limiter is lost when the number wraps around.
        self.regime = bit if self.regime is None else 3 * self.regime + bit

    @staticmethod
    def dead_band(u: Scalar, lower: Scalar, upper: Scalar) -> Scalar:
        """Return how far `u` lies outside the band."""
        return dead_band(u, lower, upper)

    @staticmethod
    def saturation(x: Scalar, e1: Scalar, s1: Scalar, e2: Scalar, s2: Scalar) -> Scalar:
        """Return $x S(x)$ for a quadratic $S$ through $S(e_1) = s_1$ and $S(e_2) = s_2$."""
        return excess_field(x, e1, s1, e2, s2)

    def require(self, quantity: str, value: Scalar, ends: Ends) -> None:
        """Note that the unit can only start with `value` between the ends that are parameters."""
        lower, upper = (end if isinstance(end, str) else None for end in ends)
        if self._at_rest and (lower or upper):
            self.limits.append(Limit(quantity, value, lower, upper))

    def clip(self, u: Scalar, ends: Ends, scale: Scalar | None = None) -> Scalar:
        """Return `u` within `scale` times the ends; at rest, `u` itself."""
        if self._at_rest:
            return u
        values = [getattr(self._model, end) if isinstance(end, str) else end for end in ends]
        if scale is not None:  # An infinite limit would give the scale a NaN for a gradient.
            values = [None if end is None else clip(end, -_FAR, _FAR) * scale for end in values]
        y = clip(u, *values)
        self._note(y != u)
        return y

    def limit(self, quantity: str, u: Scalar, ends: Ends, scale: Scalar | None = None) -> Scalar:
        """Return `clip`, for a signal that has to start inside its limits."""
        if self._at_rest:
            self.require(quantity, u if scale is None else u / scale, ends)
        return self.clip(u, ends, scale)

    def state(self, name: str, ends: Ends | None = None, scale: Scalar | None = None) -> Scalar:
        """Return a state, within its non-windup limits. At rest its value must be known."""
        x = self._value(name)
        if ends is None:
            return x
        y = self.limit(name.upper(), x, ends, scale)
        self._excess[name] = x - y
        return y

    def drive(self, name: str, rate: Scalar, mass: Scalar = 1.0) -> None:
        """Give a state the equation `mass * dx/dt = rate`."""
        if name in self._excess:
            rate = rate - (1 + mass / _GRIP) * self._excess[name]
        self.rates[name], self.masses[name] = rate, mass

    def _settle(self, name: str, steady: Scalar) -> None:
        if self._at_rest:
            self.values.setdefault(name, steady)

    def lag(
        self, name: str, u: Scalar, T: Scalar, ends: Ends | None = None, scale: Scalar | None = None
    ) -> Scalar:
        """$1 / (1 + sT)$, with non-windup limits."""
        self._settle(name, u)
        y = self.state(name, ends, scale)
        self.drive(name, u - y, T)
        return y

    def lead_lag(self, name: str, u: Scalar, lead: Scalar, lag: Scalar) -> Scalar:
        """$(1 + s T_n) / (1 + s T_d)$. With $T_d = 0$ it passes `u`."""
        return self.ratio_lead_lag(name, u, lead / nonzero(lag), lag)

    def ratio_lead_lag(self, name: str, u: Scalar, ratio: Scalar, lag: Scalar) -> Scalar:
        """A `lead_lag` whose $T_n$ is `ratio` times $T_d$."""
        x = self.lag(name, u, lag)
        return x + ratio * (u - x)

    def limited_lead_lag(
        self, name: str, u: Scalar, lead: Scalar, lag: Scalar, ends: Ends
    ) -> Scalar:
        """A `lead_lag` with the non-windup limits of IEEE 421.5: its state follows its output."""
        self._settle(name, u)
        x, ratio = self.values[name], jnp.where((lag == 0) & (lead != 0), 1, lead / nonzero(lag))
        free = x + ratio * (u - x)
        y = self.limit(name.upper(), free, ends)
        pull = jnp.where(lag == 0, 1, lag / jnp.maximum(lead, _GRIP))
        self.drive(name, u - x - pull * (free - y), lag)
        return y

    def derivative(self, name: str, u: Scalar, K: Scalar, T: Scalar) -> Scalar:
        """$K s / (1 + sT)$."""
        # With neither, it is sK / (1 + sK), which is zero too and has the right derivative in K.
        neither, span = (K == 0) & (T == 0), T + INSTANT * (T == 0)
        self._settle(name, u)
        ahead, time = u - self.state(name), jnp.where(neither, K, span)
        # Divided by a tiny time, the equation keeps the solver's error out of the slope in `T`.
        scale = jnp.where(neither | (T != 0), 1, INSTANT / span)
        self.drive(name, scale * ahead, scale * time)
        return jnp.where(neither, 1, K / span) * ahead

    def washout(self, name: str, u: Scalar, T: Scalar) -> Scalar:
        """$sT / (1 + sT)$. With $T = 0$ it passes `u`."""
        return u - jnp.where(T == 0, 0, self.lag(name, u, T))

    def second_order(
        self, name: str, u: Scalar, top: tuple[Scalar, Scalar], bottom: tuple[Scalar, Scalar]
    ) -> Scalar:
        """$(1 + n_1 s + n_2 s^2) / (1 + d_1 s + d_2 s^2)$, less the terms that make it improper."""
        (n1, n2), (d1, d2), slope = top, bottom, f"{name}_slope"
        self._settle(name, u)
        self._settle(slope, 0.0)
        # The second state is the slope times the block's own time scale, so both are of a size.
        span = jax.lax.stop_gradient(d1 + jnp.sqrt(jax.lax.stop_gradient(d2)))
        x, v, per = self.values[name], self.values[slope], 1 / nonzero(span)
        push = u - x - d1 * per * v
        self.drive(name, jnp.where(span == 0, u - x, v), jnp.where(span == 0, d1, span))
        self.drive(slope, jnp.where(span == 0, -v, push), d2 * per)
        return x + n1 * per * v + jnp.where(d2 == 0, 0, n2 / nonzero(d2) * push)

    def servo(
        self,
        name: str,
        u: Scalar,
        T: Scalar,
        speeds: Ends,
        ends: Ends | None = None,
        running: Scalar = 1.0,
    ) -> Scalar:
        """A `lag` whose rate of change lies within `speeds`, and is scaled by `running`."""
        self._settle(name, u)
        y = self.state(name, ends)
        span = T + jax.lax.stop_gradient(jnp.maximum(_GRIP - T, 0))  # It still has a slope in T.
        rate = self.limit(f"the rate of {name.upper()}", (u - y) / span, speeds)
        self.drive(name, running * rate)
        return y

    def pi(
        self,
        name: str,
        error: Scalar,
        Kp: Scalar,
        Ki: Scalar,
        ends: Ends,
        steady: Scalar = 0.0,
        added: Scalar | None = None,
    ) -> Scalar:
        """$K_p + K_i / s$, whose integrator stops while it would push the output past a limit.

        `steady` is the error at rest, which can differ from zero only if $K_i$ is zero.
        `added` joins the output ahead of the limits, as a derivative term does.
        """
        free = Kp * error + self._value(name)
        free = free if added is None else free + added
        y = self.limit(name.upper(), free, ends)
        rate, pull = Ki * (error - steady), (free - y) / _GRIP
        # On the limit the integrator may need only a part of its rate to stay there.
        sliding = jnp.abs(pull) < jnp.abs(rate)
        self._note(sliding & (pull * rate > 0))
        held = jnp.where(sliding, pull, rate)
        self.drive(name, rate - jnp.where(pull * rate > 0, held, 0))
        return y

    def frequency(self, name: str, voltage: Phasor, T: Scalar, s: Signals) -> Scalar:
        """Return a bus's frequency less 1, pu: the derivative of its angle through a lag."""
        radians = s.base_speed * T
        self._settle(name, voltage.angle() - radians * (s.frame_speed - 1))
        ahead = (voltage * Phasor.unit(self.values[name]).conj()).angle()
        self.drive(name, ahead - radians * (s.frame_speed - 1), T)
        return ahead / radians
