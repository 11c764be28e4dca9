"""One step of a tangent and of its transpose, by the implicit function theorem on the stages.

A sweep's step is linear in its *seed*, which is the tangent of the inputs or the cotangent of the
samples, and in what it carries. It forms a right-hand side, solves the step's linearised
equations, and *closes* by computing what it carries on. A second derivative is the same step once
more, driven by how those explicit parts change with the point that they are taken at.
"""

import abc
from functools import partial
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from ._corners import with_corners
from ._kernel import in_kernel
from ._linear import Factored, Linearised
from ._problem import Count
from ._record import Taken
from ._renewal import select
from ._replay import (
    Inputs,
    Point,
    Replay,
    Rows,
    add,
    explicit_rows,
    first_term,
    free_rate,
    real_parts,
    stage_points,
    stage_term,
    term_places,
    with_parts,
    zeros_like,
)
from ._step import Step

_ENDS = np.array([0, -1], np.int32)  # The same type in either precision.


def _term(step: Step, i: Count, rate: Any) -> Any:
    """Return `stage_term` as a function of the equations' real arrays, the time and the point."""
    return lambda real, t, y: stage_term(step, i, rate, eqx.combine(real, step.equations), t, y)


class Advanced(NamedTuple):
    """What a sweep carries on, the solution of the step's equations, and the factors."""

    carried: Any
    X: Rows
    factored: Factored


class AbstractSweep(abc.ABC):
    """Step `n` of a sweep."""

    transposed: ClassVar[bool]

    def __init__(self, replay: Replay, n: Count, taken: Taken) -> None:
        self.replay, self.n, self.taken, self.point = replay, n, taken, replay.point(taken)

    @abc.abstractmethod
    def _open(self, seed: Any, carried: Any) -> tuple[Step, Any, Rows, Any]:
        """Return the step, its points, the right-hand side, and what `_close` needs besides."""

    @abc.abstractmethod
    def _close(self, step: Step, points: Any, opened: Any, carried: Any, X: Rows) -> Any:
        """Return what is carried on."""

    @abc.abstractmethod
    def _whole(self, point: Point, seed: Any, carried: Any, X: Rows) -> tuple[Rows, Any]:
        """Return what `X` leaves of the right-hand side, and what is carried on, at any point."""

    def _made(self, dae: Any, ends: Array, y: Array) -> tuple[Any, Step]:
        step = self.replay.step(self.n, self.taken, dae, ends, y)
        return real_parts(step), step

    def advance(self, seed: Any, carried: Any, factored: Factored, extra: Any = None) -> Advanced:
        """Take the step. `extra` is added to the right-hand side and to what is carried on."""
        wanted = self.replay.wanted(self.n)

        def system(step: Step, points: Any, rhs: Rows) -> Linearised:
            K, accuracy = self.taken.K, self.replay.accuracy
            return Linearised(step, K, points, rhs, accuracy, self.transposed)

        def begin() -> Any:
            step, points, rhs, opened = self._open(seed, carried)
            own = step, points, rhs if extra is None else rhs + extra[0]
            return own, opened, system(*own).start(factored, wanted)

        def end(progress: Any) -> tuple[Any, Rows]:
            X = system(*given).result(progress)
            new = self._close(given[0], given[1], opened, carried, X)
            return select(wanted, new if extra is None else add(new, extra[1]), carried), X

        given, opened, progress = in_kernel(begin)
        progress, factored = system(*given).solve(factored[0], progress)
        new, X = in_kernel(end, progress)
        return Advanced(new, X, factored)

    def advance_twice(
        self, change: Point, seeds: Any, carried: Any, factored: Factored
    ) -> tuple[Any, Factored]:
        """Take the step and its tangent along a `change`. Seeds and what is carried are pairs."""
        first = self.advance(seeds[0], carried[0], factored)
        whole = partial(self._whole, seed=seeds[0], carried=carried[0], X=first.X)
        extra = in_kernel(lambda change: jax.jvp(whole, (self.point,), (change,))[1], change)
        second = self.advance(seeds[1], carried[1], first.factored, extra)
        return (first.carried, second.carried), second.factored


class Pushed(NamedTuple):
    """The tangents of the state, of its slope, and of the last step's piece of the solution."""

    y: Array
    slope: Array
    piece: Any


class Tangent(AbstractSweep):
    """Its seed is the tangent of the `Inputs`, and it carries a `Pushed`."""

    transposed: ClassVar = False

    def _begin(self, point: Point, seed: Inputs, carried: Pushed, X: Rows | None) -> Any:
        """Return what `_open` does. With `X`, the right-hand side is what that leaves of it."""
        at, along = (point.dae, point.ts[_ENDS], point.y), (seed.dae, seed.ts[_ENDS], carried.y)
        parts, d_parts, step = jax.jvp(self._made, at, along, has_aux=True)
        rate = free_rate if X is None else with_corners(step, point.U)

        def explicit(parts: Any, U: Rows = point.U) -> Any:
            own = with_parts(step, parts)
            return explicit_rows(own, U), stage_points(own, U)

        at, along = ([parts], [d_parts]) if X is None else ([parts, point.U], [d_parts, X])
        (_, points), (d_rows, d_points) = jax.jvp(explicit, at, along)

        def subtract(i: Count, rhs: Rows) -> Rows:
            row, own = term_places(i, len(rhs))
            at, along = ((p.equations, ts[own], ys[own]) for p, (ts, ys) in pairs)
            return rhs.at[row].add(-jax.jvp(_term(step, i, rate), at, along)[1])

        pairs = (parts, points), (d_parts, d_points)
        rhs = (-d_rows).at[0].add(jnp.where(step.restart, 0, carried.slope))
        rhs = lax.fori_loop(first_term(step, X is not None), len(rhs) - 1, subtract, rhs)
        return step, points, rhs, d_parts

    def _end(self, step: Step, U: Rows, d_parts: Any, X: Rows) -> Pushed:
        def finish(parts: Any, U: Rows) -> Any:
            return self.replay.finish(self.n, with_parts(step, parts), U)

        return Pushed(*jax.jvp(finish, (real_parts(step), U), (d_parts, X))[1])

    def _open(self, seed: Inputs, carried: Pushed) -> tuple[Step, Any, Rows, Any]:
        return self._begin(self.point, seed, carried, None)

    def _close(self, step: Step, points: Any, opened: Any, carried: Pushed, X: Rows) -> Pushed:
        return self._end(step, self.point.U, opened, X)

    def _whole(self, point: Point, seed: Inputs, carried: Pushed, X: Rows) -> tuple[Rows, Pushed]:
        step, _, left, d_parts = self._begin(point, seed, carried, X)
        return left, self._end(step, point.U, d_parts, X)

    def piece(self, point: Point) -> Any:
        """Return the step's piece of the solution."""
        step = self._made(point.dae, point.ts[_ENDS], point.y)[1]
        return self.replay.finish(self.n, step, point.U)[2]


class Pulled(NamedTuple):
    """The cotangents of the inputs, where `y0` stands for the running state, and of its slope."""

    inputs: Inputs
    slope: Array


class Adjoint(AbstractSweep):
    """Its seed is the cotangent of the samples, and it carries a `Pulled`."""

    transposed: ClassVar = True

    def _begin(self, point: Point, seed: Array, carried: Pulled) -> tuple[Step, Any, Rows, Any]:
        """Return what `_open` does, whose last part is the cotangents of the step and the times."""
        replay, (parts, step) = self.replay, self._made(point.dae, point.ts[_ENDS], point.y)
        (_, _, piece), pull = jax.vjp(
            lambda parts, U: replay.finish(self.n, with_parts(step, parts), U), parts, point.U
        )

        def sample(j: Count, due: Any, state: Any) -> Any:
            row = select(due, seed[j], 0.0)
            g_piece, g_t = jax.vjp(partial(replay.sample, self.n), piece, point.ts[j])[1](row)
            return add(state[0], g_piece), state[1].at[j].add(g_t)

        g_piece, g_ts = replay.over_samples(self.n, sample, (zeros_like(piece), carried.inputs.ts))
        g_parts, g_U = pull((carried.inputs.y0, carried.slope, g_piece))
        return step, stage_points(step, point.U), g_U, (g_parts, g_ts)

    def _end(
        self, point: Point, begun: Any, carried: Pulled, X: Rows, exact: bool
    ) -> tuple[Rows, Pulled]:
        """Pull the multipliers back to the step's unknowns, and to the inputs.

        The points' cotangents are found anew from `X`, so that they cancel those of the parameters
        exactly where those only move the operating point. The `exact` form serves a second
        derivative too.
        """
        step, points, (g_parts, g_ts) = begun
        parts = real_parts(step)
        rate = with_corners(step, point.U) if exact else free_rate

        def accumulate(i: Count, total: Any) -> Any:
            (row, own), (g_equations, g_times, g_points) = term_places(i, len(X)), total
            at = parts.equations, points[0][own], points[1][own]
            g_own, g_t, g_y = jax.vjp(_term(step, i, rate), *at)[1](-X[row])
            g_points = g_points.at[own].add(g_y)
            return add(g_equations, g_own), g_times + g_t * (np.arange(len(X)) == own), g_points

        def explicit(parts: Any, U: Rows) -> Any:
            own = with_parts(step, parts)
            return explicit_rows(own, U), parts.equations, *stage_points(own, U)

        total = zeros_like((parts.equations, points[0], X))
        total = lax.fori_loop(first_term(step, exact), len(X) - 1, accumulate, total)
        g_own, g_U = jax.vjp(explicit, parts, point.U)[1]((-X, *total))
        pull = jax.vjp(self._made, point.dae, point.ts[_ENDS], point.y, has_aux=True)[1]
        g_dae, g_ends, g_y = pull(add(g_parts, g_own))
        inputs = Inputs(add(carried.inputs.dae, g_dae), g_y, g_ts.at[_ENDS].add(g_ends))
        return g_U, Pulled(inputs, jnp.where(step.restart, 0, X[0]))

    def _open(self, seed: Array, carried: Pulled) -> tuple[Step, Any, Rows, Any]:
        return self._begin(self.point, seed, carried)

    def _close(self, step: Step, points: Any, opened: Any, carried: Pulled, X: Rows) -> Pulled:
        return self._end(self.point, (step, points, opened), carried, X, False)[1]

    def _whole(self, point: Point, seed: Array, carried: Pulled, X: Rows) -> Any:
        step, points, g_U, opened = self._begin(point, seed, carried)
        taken, carried = self._end(point, (step, points, opened), carried, X, True)
        return g_U + taken, carried
