"""Multiple shooting: a record cut into segments, each of which starts from a state of its own.

The sensitivities of the states to the weights and to a segment's start follow `S <- A S + B`, where
`A` and `B` are the Jacobians of one step. Each segment's start is eliminated from the normal
equations, so the work grows in proportion to the rows.

A large, finely sampled problem takes the Jacobians in the middle of each *stride* of rows, for the
mean of its errors. The errors themselves stay exact.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, Int

from ._equations import Equations

_CHUNK = 256  # Rows of one compiled call, which therefore serves any record and any horizon.
Starts = Float[np.ndarray, "segments states"]


@eqx.filter_jit
def _simulated(equations: Equations, x: Array, first: Array, starts: Array, *data: Array) -> Any:
    def row(x: Array, given: Any) -> tuple[Array, Array]:
        x = jnp.where(given[0], given[1], x)
        return equations.nudged_step(x, *given[2:]), x

    x, states = jax.lax.scan(row, x, (first, starts, *data))
    return x, states, jax.vmap(equations.outputs)(states, data[0])


@eqx.filter_jit
def _linearised(
    equations: Equations, stride: int, S: Array, first: Array, states: Array, *data: Array
) -> Any:
    """Return the last sensitivities, and the outputs' Jacobian in the weights and the start."""
    fitted, rest = equations.parted()
    weights, rebuild = ravel_pytree(fitted)

    def jacobians(method: Any, *data: Array) -> tuple[Array, Array]:
        def function(x: Array, weights: Array, row: Any) -> Array:
            return method(eqx.combine(rebuild(weights), rest), x, *row)

        A, B = jax.vmap(jax.jacrev(function, (0, 1)), (0, None, 0))(states, weights, data)
        return A, jnp.pad(B, ((0, 0), (0, 0), (0, len(S))))

    def row(S: Array, given: Any) -> tuple[Array, Array]:
        restart, (A, B), (C, D) = given
        S = jnp.where(restart, jnp.eye(len(S), S.shape[1], len(weights)), S)
        power, total = A, jnp.eye(len(A))
        for _ in range(stride - 1):
            power, total = A @ power, total + power
        new = power @ S + (total @ B if stride > 1 else B)
        return new, C @ (S + (stride - 1) / (2 * stride) * (new - S)) + D

    steps, outputs = jacobians(Equations.nudged_step, *data), jacobians(Equations.outputs, data[0])
    return jax.lax.scan(row, S, (first, steps, outputs))


class Normal(NamedTuple):
    """The normal equations. The residuals are the last column of each block."""

    weights: Float[np.ndarray, "weights weights+1"]
    segments: Float[np.ndarray, "segments states weights+states+1"]

    def reduced(self, damping: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the equations of the weights alone, and what takes their step to the starts'."""
        count, size = len(self.weights), self.segments.shape[1]
        own = self.segments[..., count:-1]
        others = np.delete(self.segments, np.s_[count:-1], axis=-1)
        diagonal = np.einsum("sii->si", own)
        ridge = (damping + 1e-10) * (diagonal + diagonal.mean(axis=0)) / 2 + 1e-100
        solved = np.linalg.solve(own + ridge[..., None] * np.eye(size), others)
        taken = others[..., :-1].reshape(-1, count).T @ solved.reshape(-1, count + 1)
        return self.weights - taken, solved


class Segments(NamedTuple):
    """Rows of a record in physical units, and those among them at which a segment starts.

    Attributes:
        gain: How far each row's error moves the state, which keeps a poor model near the data.
    """

    inputs: Float[np.ndarray, "rows inputs"]
    outputs: Float[np.ndarray, "rows outputs"]
    first: Bool[np.ndarray, " rows"]
    gain: float = 0.0
    stride: int = 1

    def cut(self, horizon: int, rows: int, gain: float = 0.0) -> "Segments":
        """Return the first rows, in segments of equal lengths near `horizon`."""
        first = self.first[:rows].copy()
        edges = np.append(np.flatnonzero(first), len(first))
        for start, length in zip(edges, np.diff(edges), strict=False):
            pieces = max(round(length / horizon), 1)
            first[start + np.arange(pieces) * length // pieces] = True
        return Segments(self.inputs[:rows], self.outputs[:rows], first, gain, self.stride)

    @property
    def _labels(self) -> Int[np.ndarray, " rows"]:
        return np.cumsum(self.first) - 1

    def _chunks(self, rows: np.ndarray, first: np.ndarray, states: np.ndarray) -> Iterator[Any]:
        """Yield positions among some rows, and the arguments of a compiled call for those."""
        for start in range(0, len(rows), _CHUNK):
            own = np.arange(start, start + _CHUNK).clip(max=len(rows) - 1)
            given = (x[rows[own]] for x in (states, self.inputs, self.outputs))
            yield slice(start, own[-1] + 1), (first[own], *given, np.full(_CHUNK, self.gain))

    def simulate(self, equations: Equations, starts: Starts) -> tuple[np.ndarray, np.ndarray]:
        """Return the states and the outputs' errors."""
        x, found, equations = starts[0], [], _on_device(equations)
        for _, given in self._chunks(np.arange(len(self.first)), self.first, starts[self._labels]):
            x, *own = _simulated(equations, x, *given)
            found.append(own)
        states, outputs = (np.vstack(x)[: len(self.first)] for x in zip(*found, strict=True))
        return states, outputs - self.outputs

    def normal(
        self, equations: Equations, states: np.ndarray, errors: np.ndarray, weights: np.ndarray
    ) -> Normal:
        """Return the normal equations of the errors, with a weight on each output's."""
        count = sum(x.size for x in jax.tree.leaves(equations.parted()[0]))
        size, labels, equations = states.shape[1], self._labels, _on_device(equations)
        found = Normal(
            np.zeros((count, count + 1)), np.zeros((labels[-1] + 1, size, count + size + 1))
        )
        place = np.arange(len(labels)) - np.flatnonzero(self.first)[labels]
        ends = np.flatnonzero((place + 1) % self.stride == 0)
        errors = errors[ends[:, None] - np.arange(self.stride)].mean(axis=1)
        labels, weights = labels[ends], np.sqrt(self.stride) * weights[:, None]
        S: Any = np.zeros((size, count + size))
        for rows, given in self._chunks(ends - self.stride // 2, place[ends] < self.stride, states):
            S, J = _linearised(equations, self.stride, S, *given)
            J = np.dstack([np.asarray(J)[: rows.stop - rows.start], errors[rows]]) * weights
            J[~np.isfinite(J)] = 0  # The slope of a square root at zero, say, is left out.
            for label in np.unique(labels[rows]):
                own = J[labels[rows] == label].reshape(-1, J.shape[-1])
                found.segments[label] += own[:, count:-1].T @ own
            flat = J.reshape(-1, J.shape[-1])
            found.weights[:] += np.delete((flat.T @ flat)[:count], np.s_[count:-1], axis=1)
        return found


def _on_device(equations: Equations) -> Equations:
    return jax.tree.map(lambda x: jax.device_put(x) if eqx.is_array(x) else x, equations)
