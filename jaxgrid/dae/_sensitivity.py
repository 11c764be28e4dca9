"""First and second derivatives of a whole solve, as sweeps over its steps."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array

from ._indexing import take
from ._kernel import in_kernel, in_turn
from ._problem import Count, Vector, count_before
from ._renewal import select
from ._replay import Inputs, Outputs, Point, Replay, Stretch, add, zeros_like
from ._sweeps import Adjoint, Pulled, Pushed, Tangent


def forward(replay: Replay, d_inputs: Inputs) -> Outputs:
    """Return the tangent of the outputs."""
    return _from_start(replay, d_inputs, in_turn(_forward, replay, _if_stepped(replay, d_inputs)))


def reverse(replay: Replay, g: Outputs) -> Inputs:
    """Return the transpose of `forward`."""
    return _to_start(replay, g, in_turn(_reverse, replay, g))


def forward_tangent(replay: Replay, d_inputs: Inputs, change: Inputs, dd_inputs: Inputs) -> Outputs:
    """Return how `forward` changes, with a `change` of the inputs and `dd_inputs` of its own."""
    seeds = _if_stepped(replay, (change, (d_inputs, dd_inputs)))
    return _from_start(replay, dd_inputs, in_turn(_forward_tangent, replay, *seeds))


def reverse_tangent(replay: Replay, g: Outputs, change: Inputs, dg: Outputs) -> Inputs:
    """Return how `reverse` changes, with a `change` of the inputs and `dg` of its own."""
    found = in_turn(_reverse_tangent, replay, _if_stepped(replay, change), (g, dg))
    return _to_start(replay, dg, found)


def transposable(replay: Replay, d_inputs: Inputs) -> Outputs:
    """Return `forward`, as a linear map that JAX can transpose but not differentiate.

    `custom_linear_solve` is JAX's one public way to pair a map with its transpose under `vmap` for
    equations that may close over arrays. It wants a square map, hence the padding.
    """
    blank = Outputs(jnp.zeros((len(d_inputs.ts), len(replay.saved))), d_inputs.y0)
    (flat, as_inputs), (like, as_outputs) = ravel_pytree(d_inputs), ravel_pytree(blank)

    def padded(tree: Any) -> Array:
        x = ravel_pytree(tree)[0]
        return jnp.pad(x, (0, max(flat.size, like.size) - x.size))

    found = lax.custom_linear_solve(
        lambda x: x,
        padded(flat),
        lambda _, x: padded(forward(replay, as_inputs(x[: flat.size]))),
        lambda _, x: padded(reverse(replay, as_outputs(x[: like.size]))),
    )
    return as_outputs(found[: like.size])


def _if_stepped(replay: Replay, tree: Any) -> Any:
    return jax.tree.map(lambda x: jnp.where(replay.steps > 0, x, 0), tree)


def _unmoved(replay: Replay, y0: Vector) -> Outputs:
    """Return the outputs of a solve that succeeded with no step, and otherwise zeros."""
    y0 = jnp.where(replay.ok & (replay.steps == 0), y0, 0)
    row = take(y0, np.asarray(replay.saved, int))
    return Outputs(jnp.broadcast_to(row, (len(replay.inputs.ts), len(row))), y0)


def _from_start(replay: Replay, d_inputs: Inputs, swept: Outputs) -> Outputs:
    return add(swept, _unmoved(replay, d_inputs.y0))


def _to_start(replay: Replay, g: Outputs, swept: Inputs) -> Inputs:
    swept = _if_stepped(replay, swept)
    (g_start,) = jax.linear_transpose(partial(_unmoved, replay), swept.y0)(g)
    return swept._replace(y0=swept.y0 + g_start)


def _as_far_as_read(replay: Replay, *cotangents: Outputs) -> Replay:
    """Return the replay without the steps after the last sample whose cotangent counts."""
    ts, read = replay.inputs.ts, False
    for samples, last in cotangents:
        sizes = jnp.abs(samples).sum(axis=1).at[-1].add(jnp.abs(last).sum())
        read |= ~(sizes <= jnp.finfo(sizes.dtype).eps ** 2 * sizes.max()) | jnp.isinf(sizes)
    end = jnp.max(jnp.where(read, ts, ts[0]))
    needed = jnp.where(
        end < ts[-1], jnp.maximum(count_before(replay.times.t, end), 1), replay.steps
    )
    return replace(replay, steps=jnp.minimum(needed, replay.steps))


def _over_stretches(
    replay: Replay, count: Any, index: Callable[[Count], Count], body: Any, state: Any
) -> Any:
    """Fold `body(turn, stretch, state)` over the stretches that `index` gives for each turn."""

    def visit(turn: Count, both: Any) -> Any:
        stretch, spare = replay.stretch(index(turn), both[0])
        return spare, body(turn, stretch, both[1])

    if replay.checkpoints is None:
        return visit(jnp.zeros((), int), (None, state))[1]
    return lax.fori_loop(0, count, visit, (replay.spare(), state))[1]


def _unpushed(replay: Replay, d_y: Vector) -> Pushed:
    piece = jnp.zeros(()), jnp.zeros(()), jnp.zeros((5, len(replay.saved)))
    return Pushed(d_y, jnp.zeros(replay.unknowns()), piece)


def _unpulled(replay: Replay, g: Outputs) -> Pulled:
    return Pulled(zeros_like(replay.varied())._replace(y0=g.last), jnp.zeros(replay.unknowns()))


def _written(replay: Replay, n: Count, row: Callable[[Count], Array], samples: Array) -> Array:
    """Return the samples with `row(j)` for those of step `n`."""
    return replay.over_samples(
        n, lambda j, due, samples: samples.at[j].set(select(due, row(j), samples[j])), samples
    )


def _sample_tangent(replay: Replay, n: Count, at: Any, along: Any) -> Array:
    return jax.jvp(partial(replay.sample, n), at, along)[1]


def _forward(replay: Replay, seed: Inputs) -> Outputs:
    ts = replay.inputs.ts

    def sweep(_: Count, stretch: Stretch, state: Any) -> Any:
        def step(i: Count, state: Any) -> Any:
            (pushed, factored, d_samples), n = state, stretch.start + i
            tangent = Tangent(replay, n, stretch.taken(i))
            pushed, _, factored = tangent.advance(seed, pushed, factored)
            piece = in_kernel(tangent.piece, tangent.point)

            def row(j: Count) -> Array:
                return _sample_tangent(replay, n, (piece, ts[j]), (pushed.piece, seed.ts[j]))

            return pushed, factored, _written(replay, n, row, d_samples)

        return lax.fori_loop(0, stretch.length, step, state)

    state = _unpushed(replay, seed.y0), replay.blank(), jnp.zeros((len(ts), len(replay.saved)))
    pushed, _, d_samples = _over_stretches(replay, replay.stretches(), lambda i: i, sweep, state)
    return Outputs(d_samples, pushed.y)


def _reverse(replay: Replay, g: Outputs) -> Inputs:
    replay = _as_far_as_read(replay, g)

    def sweep(_: Count, stretch: Stretch, state: Any) -> Any:
        def step(back: Count, state: Any) -> Any:
            i = stretch.length - 1 - back
            adjoint = Adjoint(replay, stretch.start + i, stretch.taken(i))
            pulled, _, factored = adjoint.advance(g.samples, *state)
            return pulled, factored

        return lax.fori_loop(0, stretch.length, step, state)

    count, state = replay.stretches(), (_unpulled(replay, g), replay.blank())
    return _over_stretches(replay, count, lambda turn: count - 1 - turn, sweep, state)[0].inputs


def _forward_tangent(replay: Replay, change: Inputs, seeds: tuple[Inputs, Inputs]) -> Outputs:
    ts = replay.inputs.ts

    def sweep(_: Count, stretch: Stretch, state: Any) -> Any:
        def step(i: Count, state: Any) -> Any:
            (moved, pair, factored, dd_samples), n = state, stretch.start + i
            tangent, d_y = Tangent(replay, n, stretch.taken(i)), moved.y
            moved, d_U, factored = tangent.advance(change, moved, factored)
            d_point = Point(change.dae, change.ts, d_y, d_U)
            pair, factored = tangent.advance_twice(d_point, seeds, pair, factored)
            piece = in_kernel(tangent.piece, tangent.point)

            def row(j: Count) -> Array:
                at, moving = (piece, ts[j]), (moved.piece, change.ts[j])
                first, second = ((x.piece, s.ts[j]) for x, s in zip(pair, seeds, strict=True))
                return jax.jvp(partial(_sample_tangent, replay, n), (at, first), (moving, second))[
                    1
                ]

            return moved, pair, factored, _written(replay, n, row, dd_samples)

        return lax.fori_loop(0, stretch.length, step, state)

    moved, *pair = (_unpushed(replay, seed.y0) for seed in (change, *seeds))
    state = moved, tuple(pair), replay.blank(), jnp.zeros((len(ts), len(replay.saved)))
    _, pair, _, dd_samples = _over_stretches(replay, replay.stretches(), lambda i: i, sweep, state)
    return Outputs(dd_samples, pair[1].y)


def _reverse_tangent(replay: Replay, change: Inputs, gs: tuple[Outputs, Outputs]) -> Inputs:
    """Carry the tangent to the start of the last stretch; then take each forwards and backwards."""
    replay, seeds = _as_far_as_read(replay, *gs), [g.samples for g in gs]
    last, n = replay.stretches() - 1, replay.unknowns()

    def sweep(turn: Count, stretch: Stretch, state: Any) -> Any:
        (starts, rows, pair, factored), index = state, last - abs(turn - last)

        def push(i: Count, state: Any) -> Any:
            moved, rows, factored = state
            tangent = Tangent(replay, stretch.start + i, stretch.taken(i))
            new, d_U, factored = tangent.advance(change, moved, factored)
            return new, (rows[0].at[i].set(moved.y), rows[1].at[i].set(d_U)), factored

        def pull(back: Count, state: Any) -> Any:
            i = stretch.length - 1 - back
            adjoint = Adjoint(replay, stretch.start + i, stretch.taken(i))
            d_point = Point(change.dae, change.ts, rows[0][i], rows[1][i])
            return adjoint.advance_twice(d_point, seeds, *state)

        state = _unpushed(replay, starts[index]), rows, replay.blank()
        moved, rows, _ = lax.fori_loop(0, stretch.length, push, state)
        count = jnp.where(turn < last, 0, stretch.length)
        pair, factored = lax.fori_loop(0, count, pull, (pair, factored))
        return starts.at[index + 1].set(moved.y), rows, pair, factored

    room = max(replay.stride, 0 if replay.table is None else len(replay.table.y))
    rows = (
        lax.empty((room, len(change.y0)), float),
        lax.empty((room, replay.solver.tableau.stages + 1, n), float),
    )
    starts = jnp.tile(change.y0, (2 + len(replay.times.t) // replay.stride, 1))
    state = starts, rows, tuple(_unpulled(replay, g) for g in gs), replay.blank()
    state = _over_stretches(replay, 2 * last + 1, lambda t: last - abs(t - last), sweep, state)
    return state[2][1].inputs
