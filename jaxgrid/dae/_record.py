"""What a solve keeps of its accepted steps: samples, times and checkpoints."""

from typing import Any, NamedTuple

import equinox.internal as eqxi
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from ..compiling import on_cpu, returned
from ._clock import Time
from ._control import Control
from ._indexing import put
from ._problem import Count, Flag, Mask, Vector, count_before
from ._step import SHORTEST
from ._tableau import polynomial

_WINDOW = 32  # Samples that an accelerator writes at once.


@returned
class Taken(NamedTuple):
    """What fixes a step besides its number: its start, its two switches and its slopes."""

    y: Vector
    restart: Flag
    free: Mask
    K: Float[Array, "stages n"]

    @staticmethod
    def table(rows: int, stages: int, n: int, added: int) -> "Taken":
        """Return room for several, for `n` unknowns and what guards have `added` to the state."""
        flags = jnp.zeros(rows, bool), jnp.zeros((rows, n), bool)
        return Taken(jnp.zeros((rows, n + added)), *flags, jnp.zeros((rows, stages, n)))


class Record(NamedTuple):
    """The results so far.

    Attributes:
        sampled: How many samples have been written.
        times: The start, then the end of each accepted step.
        checkpoints: For derivatives: the `extra` of each of those times, and the state every
            `stride` steps.
        taken: For derivatives too: the first steps, as many as it has room for.
        lengths: Likewise those of a `Trail`, if there are guards.
    """

    samples: Float[Array, "times saved"]
    sampled: Count
    times: Float[Array, " max_steps+1"]
    checkpoints: tuple[Float[Array, " max_steps+1"], Float[Array, "checkpoints n"]] | None
    taken: Taken | None = None
    lengths: Float[Array, " max_steps"] | None = None

    @staticmethod
    def empty(ts: Array, y0: Vector, n_saved: int, max_steps: int, stride: int | None) -> "Record":
        times, checkpoints = jnp.full(max_steps + 1, ts[0]), None
        if stride is not None:
            checkpoints = jnp.zeros_like(times), jnp.tile(y0, (max_steps // stride + 1, 1))
        return Record(jnp.zeros((len(ts), n_saved)), jnp.zeros((), int), times, checkpoints)

    def add(
        self,
        accepted: Flag,
        step: Control,
        curve: Float[Array, "5 saved"],
        taken: Taken,
        y1: Vector,
        ts: Float[Array, " times"],
        stride: int | None,
        cut: tuple[Flag, Time] | None,
    ) -> "Record":
        """Return the record with a step in it, if that is `accepted`. A switch may `cut` it."""
        n, checkpoints, h = step.steps + 1, self.checkpoints, step.end.since(step.start)
        lengths = self.lengths
        if cut is not None:
            step = step._replace(end=cut[1])
            if lengths is not None:
                lengths = put(lengths, n - 1, accepted & cut[0], jnp.maximum(h, SHORTEST))
        if checkpoints is not None and stride is not None:
            checkpoints = (
                put(checkpoints[0], n, accepted, step.end.extra),
                put(checkpoints[1], n // stride, accepted & (n % stride == 0), y1),
            )
        due = jnp.where(accepted, count_before(ts, step.end.t, inclusive=True), self.sampled)
        window = 1 if on_cpu() else _WINDOW

        def write(state: Any) -> Any:
            samples, first = state
            rows = first + jnp.arange(window)
            s = Time.at(ts.at[rows].get(mode="clip")).since(step.start) / (h + (h == 0))
            values = jax.vmap(polynomial, (None, 0))(curve, s)
            return put(samples, rows, rows < due, values), first + window

        state = (self.samples, self.sampled)
        state = state if on_cpu() else write(state)  # It spares most steps a test on the host.
        samples, _ = lax.while_loop(lambda state: eqxi.unvmap_any(state[1] < due), write, state)
        table = self.taken and jax.tree.map(
            lambda x, row: put(x, n - 1, accepted, row), self.taken, taken
        )
        times = put(self.times, n, accepted, step.end.t)
        return Record(samples, due, times, checkpoints, table, lengths)
