"""Equations that a user trusts, with a small network wherever they call `unknown`."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

State = Float[Array, " states"]
Inputs = Float[Array, " inputs"]

# Field metadata: how far the data says that these weights may be from their start is learned too.
SHRUNK = {"shrunk": True}
_MOST_PAIRED, _REACH = 8, 10.0
_METHODS = ("guess(u, y)", "dynamics(x, u, unknown)", "outputs(x, u)")


class Unknown(eqx.Module):
    r"""$w = A z + b + Q (z \otimes z) + V \tanh(W z + c)$, where $z$ are the standardised signals.

    Smooth physics is nearly quadratic, which few data pin down. That term levels off far from the
    data, and is left out for many signals.
    """

    mean: Float[Array, " signals"]
    scale: Float[Array, " signals"]
    linear: Float[Array, "signals size"]
    bias: Float[Array, " size"]
    quadratic: Float[Array, "pairs size"]
    hidden: Float[Array, "signals+1 width"]
    outer: Float[Array, "width size"]

    @staticmethod
    def draw(signals: int, size: int, width: int, key: PRNGKeyArray) -> "Unknown":
        """Return a network that gives zero."""
        hidden: Any = np.array(jax.random.normal(key, (signals + 1, width))) / (signals + 1) ** 0.5
        pairs = signals * (signals + 1) // 2 if width and signals <= _MOST_PAIRED else 0
        shapes = signals, (signals, size), size, (pairs, size), (width, size)
        mean, linear, bias, quadratic, outer = list[Any](map(np.zeros, shapes))
        return Unknown(mean, mean + 1, linear, bias, quadratic, hidden, outer)

    def __call__(self, signals: Float[Array, "... signals"]) -> Float[Array, "... size"]:
        z = (signals - self.mean) / self.scale
        bent = jnp.tanh(z @ self.hidden[:-1] + self.hidden[-1])
        result = z @ self.linear + self.bias + bent @ self.outer
        if not len(self.quadratic):
            return result
        z /= jnp.sqrt(jnp.sqrt(1 + (z / _REACH) ** 4))
        pairs = [z[..., i, None] * z[..., i:] for i in range(z.shape[-1])]
        return result + jnp.concatenate(pairs, axis=-1) @ self.quadratic

    def standardised(self, signals: Float[np.ndarray, "... signals"]) -> "Unknown":
        """Return the same linear part, in terms of the mean and the spread of these signals."""
        rows = signals.reshape(-1, len(self.mean))
        mean, spread = rows.mean(axis=0), rows.std(axis=0)
        scale: Any = np.where(spread > 1e-12 * np.abs(mean) + 1e-100, spread, self.scale)
        bias = self.bias + (mean - self.mean) / self.scale @ self.linear
        linear = self.linear * (scale / self.scale)[:, None]
        return Unknown(mean, scale, linear, bias, self.quadratic, self.hidden, self.outer)


def as_arrays(known: Any) -> Any:
    """Return a user's module with an array for each float, having checked its methods."""
    missing = [x for x in _METHODS if not callable(getattr(known, x.partition("(")[0], None))]
    if missing or not isinstance(known, eqx.Module):
        raise ValueError(
            f"`known` must be an `eqx.Module` with the methods {', '.join(_METHODS)}. This "
            f"{type(known).__name__} " + (f"lacks {missing[0]}." if missing else "is no module.")
        )
    return jax.tree.map(lambda x: np.array(x, float) if eqx.is_inexact_array_like(x) else x, known)


def calls_of(known: Any, x: Any, u: Any) -> list[tuple[int, int]]:
    """Return the number of signals and the size of each call of `unknown`."""
    calls = []

    def blank(signals: Any, size: int = 1) -> Array:
        signals = jnp.atleast_1d(jnp.asarray(signals))
        calls.append((signals.shape[-1], size))
        return jnp.zeros((*signals.shape[:-1], size))

    rate = jax.eval_shape(lambda x, u: jnp.asarray(known.dynamics(x, u, blank)), x, u)
    if rate.shape != x.shape or x.ndim != 1:
        raise ValueError(
            f"The `guess` of {type(known).__name__} has the shape {x.shape} and its `dynamics` "
            f"{rate.shape}. Both must be vectors with one entry for each state."
        )
    return calls


class Equations(eqx.Module):
    """A known module with its networks, advanced by classical Runge-Kutta steps."""

    known: Any
    unknowns: tuple[Unknown, ...]
    dt: float = eqx.field(static=True)
    substeps: int = eqx.field(static=True)

    def _rate(self, x: State, u: Inputs, seen: Callable[[Array], None] = lambda _: None) -> State:
        networks = iter(self.unknowns)

        def unknown(signals: Any, size: int = 1) -> Array:
            seen(signals := jnp.atleast_1d(jnp.asarray(signals)))
            return next(networks)(signals)

        return jnp.asarray(self.known.dynamics(x, u, unknown))

    def signals(self, x: State, u: Inputs) -> list[Array]:
        """Return what each network is given."""
        found: list[Array] = []
        self._rate(x, u, found.append)
        return found

    def guess(self, u: Inputs, y: Float[Array, " outputs"]) -> State:
        return jnp.asarray(self.known.guess(u, y), y.dtype)

    def outputs(self, x: State, u: Inputs) -> Float[Array, " outputs"]:
        return jnp.atleast_1d(jnp.asarray(self.known.outputs(x, u)))

    def step(self, x: State, u: Inputs) -> State:
        """Advance by one row."""
        h = self.dt / self.substeps

        def substep(x: State, _: None) -> tuple[State, None]:
            a = self._rate(x, u)
            b = self._rate(x + h / 2 * a, u)
            c = self._rate(x + h / 2 * b, u)
            return x + h / 6 * (a + 2 * b + 2 * c + self._rate(x + h * c, u)), None

        if self.substeps == 1:
            return substep(x, None)[0]
        return jax.lax.scan(substep, x, length=self.substeps)[0]

    def nudged_step(self, x: State, u: Inputs, y: Array, gain: Array) -> State:
        """Move the state by a share of what the row's error says of it, and advance by one row."""
        return self.step(x + gain * (self.guess(u, y) - self.guess(u, self.outputs(x, u))), u)

    def run(self, x: State, us: Float[Array, "rows inputs"]) -> tuple[State, Array]:
        """Return the state after the rows, and the outputs at each, of which `x` is the first's."""
        return jax.lax.scan(lambda x, u: (self.step(x, u), self.outputs(x, u)), x, us)

    def parted(self) -> tuple["Equations", "Equations"]:
        """Return what is fitted, and the rest."""
        fitted = jax.tree.map(eqx.is_inexact_array, self)
        if self.unknowns:
            fitted = eqx.tree_at(
                lambda e: [x for u in e.unknowns for x in (u.mean, u.scale)],
                fitted,
                replace_fn=lambda _: False,
            )
        return eqx.partition(self, fitted)
