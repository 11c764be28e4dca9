"""One step of a tangent and of its transpose, by the implicit function theorem on the stages.

A sweep's step is linear in its *seed*, which is the tangent of the inputs or the cotangent of the
samples, and in what it carries. It forms a right-hand side, solves the step's linearised
equations, and *closes* by computing what it carries on. A second derivative is the same step once
more, driven by how those explicit parts change with the point that they are taken at.
"""

import abc
from functools import partial
from typing import Any, ClassVar, NamedTuple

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
    real_parts,
    stage_term,
    with_parts,
    zeros_like,
)
from ._step import Step

_ENDS = np.array([0, -1])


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
    def _open(self, seed: Any, carried: Any) -> tuple[Step, Rows, Any]:
        """Return the step, the right-hand side, and what `_close` needs of this work."""

    @abc.abstractmethod
    def _close(self, step: Step, opened: Any, carried: Any, X: Rows) -> Any:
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

        def system(step: Step) -> Linearised:
            return Linearised(step, self.taken.K, self.replay.accuracy, self.transposed)

        def begin() -> Any:
            step, rhs, opened = self._open(seed, carried)
            rhs = rhs if extra is None else rhs + extra[0]
            return step, opened, system(step).start(rhs, factored, wanted)

        def end(X: Rows) -> Any:
            new = self._close(step, opened, carried, X)
            return select(wanted, new if extra is None else add(new, extra[1]), carried)

        step, opened, progress = in_kernel(begin)
        X, factored = system(step).solve(factored[0], progress)
        return Advanced(in_kernel(end, X), X, factored)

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
        """Return the step, its equations' tangent with its sign changed, and its own tangent."""
        at, along = (point.dae, point.ts[_ENDS], point.y), (seed.dae, seed.ts[_ENDS], carried.y)
        parts, d_parts, step = jax.jvp(self._made, at, along, has_aux=True)
        term = stage_term if X is None else with_corners(step, point.U)

        def pushed(function: Any) -> Array:
            if X is None:
                return jax.jvp(
                    lambda p: function(with_parts(step, p), point.U), [parts], [d_parts]
                )[1]
            return jax.jvp(
                lambda p, U: function(with_parts(step, p), U), (parts, point.U), (d_parts, X)
            )[1]

        def subtract(i: Count, rhs: Rows) -> Rows:
            change = jnp.where(step.restart | (i > 0), pushed(partial(term, i=i)), 0)
            return rhs.at[jnp.where(i < 0, len(rhs) - 1, i)].add(-change)

        rhs = (-pushed(explicit_rows)).at[0].add(jnp.where(step.restart, 0, carried.slope))
        rhs = lax.fori_loop(first_term(step, X is not None), len(rhs) - 1, subtract, rhs)
        return step, rhs, d_parts

    def _end(self, step: Step, U: Rows, d_parts: Any, X: Rows) -> Pushed:
        def finish(parts: Any, U: Rows) -> Any:
            return self.replay.finish(with_parts(step, parts), U)

        return Pushed(*jax.jvp(finish, (real_parts(step), U), (d_parts, X))[1])

    def _open(self, seed: Inputs, carried: Pushed) -> tuple[Step, Rows, Any]:
        return self._begin(self.point, seed, carried, None)

    def _close(self, step: Step, opened: Any, carried: Pushed, X: Rows) -> Pushed:
        return self._end(step, self.point.U, opened, X)

    def _whole(self, point: Point, seed: Inputs, carried: Pushed, X: Rows) -> tuple[Rows, Pushed]:
        step, left, d_parts = self._begin(point, seed, carried, X)
        return left, self._end(step, point.U, d_parts, X)

    def piece(self, point: Point) -> Any:
        """Return the step's piece of the solution."""
        return self.replay.finish(self._made(point.dae, point.ts[_ENDS], point.y)[1], point.U)[2]


class Pulled(NamedTuple):
    """The cotangents of the inputs, where `y0` stands for the running state, and of its slope."""

    inputs: Inputs
    slope: Array


class Adjoint(AbstractSweep):
    """Its seed is the cotangent of the samples, and it carries a `Pulled`."""

    transposed: ClassVar = True

    def _begin(self, point: Point, seed: Array, carried: Pulled) -> tuple[Step, Rows, Any]:
        """Return the step, the cotangent of its unknowns, and those of itself and of the times."""
        replay, (parts, step) = self.replay, self._made(point.dae, point.ts[_ENDS], point.y)
        (_, _, piece), pull = jax.vjp(
            lambda parts, U: replay.finish(with_parts(step, parts), U), parts, point.U
        )

        def sample(j: Count, due: Any, state: Any) -> Any:
            row = select(due, seed[j], 0.0)
            g_piece, g_t = jax.vjp(partial(replay.sample, self.n), piece, point.ts[j])[1](row)
            return add(state[0], g_piece), state[1].at[j].add(g_t)

        g_piece, g_ts = replay.over_samples(self.n, sample, (zeros_like(piece), carried.inputs.ts))
        g_parts, g_U = pull((carried.inputs.y0, carried.slope, g_piece))
        return step, g_U, (g_parts, g_ts)

    def _end(
        self, point: Point, step: Step, opened: Any, carried: Pulled, X: Rows, g_U: Rows | None
    ) -> tuple[Rows | None, Pulled]:
        """Pull the multipliers `X` back to the inputs, and to the unknowns if `g_U` is given."""
        (g_parts, g_ts), exact = opened, g_U is not None
        term = with_corners(step, point.U) if exact else stage_term

        def pulled(function: Any, cotangent: Array) -> Any:
            def of(parts: Any, U: Any) -> Array:
                return function(with_parts(step, parts), U if exact else point.U)

            return jax.vjp(of, real_parts(step), point.U if exact else None)[1](-cotangent)

        def accumulate(i: Count, total: Any) -> Any:
            multiplier = X[jnp.where(i < 0, len(X) - 1, i)]
            multiplier = jnp.where(step.restart | (i > 0), multiplier, 0)
            return add(total, pulled(partial(term, i=i), multiplier))

        total = add((g_parts, g_U), pulled(explicit_rows, X))
        g_parts, left = lax.fori_loop(first_term(step, exact), len(X) - 1, accumulate, total)
        pull = jax.vjp(self._made, point.dae, point.ts[_ENDS], point.y, has_aux=True)[1]
        g_dae, g_ends, g_y = pull(g_parts)
        inputs = Inputs(add(carried.inputs.dae, g_dae), g_y, g_ts.at[_ENDS].add(g_ends))
        return left, Pulled(inputs, jnp.where(step.restart, 0, X[0]))

    def _open(self, seed: Array, carried: Pulled) -> tuple[Step, Rows, Any]:
        return self._begin(self.point, seed, carried)

    def _close(self, step: Step, opened: Any, carried: Pulled, X: Rows) -> Pulled:
        return self._end(self.point, step, opened, carried, X, None)[1]

    def _whole(self, point: Point, seed: Array, carried: Pulled, X: Rows) -> Any:
        step, g_U, opened = self._begin(point, seed, carried)
        return self._end(point, step, opened, carried, X, g_U)
