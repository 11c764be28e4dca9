"""A finished solve as explicit equations, step by step, from which its derivatives follow.

The accepted steps keep their recorded times, so no derivative passes through the step control or a
Newton iterate. A step's stages come from the record's table, or else its stretch of steps is
solved again from a checkpoint.

A mass of zero has a one-sided derivative. Where its unknown jumps, a small mass dM would delay
the jump, and so give the differential unknowns a *kick*. That kick solves the linear system of a
restart with the right-hand side -dM times the jump. A step's unknowns `U` are therefore its stage
slopes and, in the last row, a kick whose value is zero.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import equinox as eqx
import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from ..compiling import on_cpu, returned
from ._clock import Time
from ._guards import added, latched
from ._problem import (
    AbstractDAE,
    AbstractEquations,
    AbstractFactors,
    Count,
    Flag,
    Mask,
    Scalar,
    Vector,
    count_before,
)
from ._record import Taken
from ._renewal import select
from ._shifts import Ended, Trail, shift, shifted
from ._solver import AbstractKvaerno, Carried, DAETerm
from ._stages import Cache
from ._step import Step
from ._tableau import polynomial

Rows: TypeAlias = Float[Array, "stages+1 n"]
# A step's start, its length, and the coefficients of its dense output.
Piece: TypeAlias = tuple[Scalar, Scalar, Float[Array, "5 saved"]]


class Inputs(NamedTuple):
    """Everything that a solve is differentiable in. `y0` includes what any guards add."""

    dae: AbstractDAE
    y0: Vector
    ts: Float[Array, " times"]


@returned
class Outputs(NamedTuple):
    """The results of a solve that have derivatives."""

    samples: Float[Array, "times saved"]
    last: Vector


class Point(NamedTuple):
    """All that a step is a function of. `dae` holds only the real arrays of the DAE."""

    dae: Any
    ts: Float[Array, " times"]
    y: Vector
    U: Rows


def add(a: Any, b: Any) -> Any:
    return jax.tree.map(jnp.add, a, b)


def zeros_like(tree: Any) -> Any:
    return jax.tree.map(jnp.zeros_like, tree)


def kicked(step: Step, kick: Vector) -> Vector:
    """Return how far a kick moves the start of a step."""
    return jnp.where(step.restart & step.free & (step.equations.mass != 0), kick, 0)


def real_parts(step: Step) -> Any:
    """Return the arrays of a step that have derivatives, with `None` for the others."""
    return eqx.filter(replace(step, bounds=None), eqx.is_inexact_array)


def with_parts(step: Step, parts: Any) -> Step:
    return replace(eqx.combine(parts, replace(step, bounds=None)), bounds=step.bounds)


def explicit_rows(step: Step, U: Rows) -> Rows:
    """Return the terms of a step's equations that do not evaluate `f`."""
    mass, rows = step.equations.mass, np.arange(len(U))[:, None]
    first = jnp.where(step.restart & step.equations.active(), jnp.where(mass == 0, 0, mass), 1)
    masses = jnp.where((rows == 0) | (rows == len(U) - 1), first, jnp.where(step.free, mass, 1))
    delay = (mass - lax.stop_gradient(mass)) * step.jump(U[:-1])
    return masses * U + jnp.where(rows == len(U) - 1, delay, 0)


def stage_points(step: Step, U: Rows) -> tuple[Float[Array, " stages+1"], Rows]:
    """Return the times and the points at which the rows of a step's equations evaluate `f`."""
    ts, points = replace(step, y0=step.y0 + kicked(step, U[-1])).points(U[:-1])
    after_kick = points[0] + jnp.where(step.equations.mass == 0, U[-1], 0)
    return jnp.append(ts, ts[0]), jnp.vstack([points, after_kick])


def term_places(i: Count, rows: int) -> tuple[Count, Count]:
    """Return the row of term `i`, and that of its point. Terms -1 and -2 are those of the kick."""
    return jnp.where(i < 0, rows - 1, i), jnp.where(i == -1, rows - 1, jnp.maximum(i, 0))


def free_rate(equations: AbstractEquations, t: Scalar, y: Vector, free: Mask, _: Count) -> Vector:
    return jnp.where(free, equations.rhs(t, y), 0)


def stage_term(
    step: Step, i: Count, rate: Any, equations: AbstractEquations, t: Scalar, y: Vector
) -> Vector:
    """Return what term `i` adds to its row. `rate` is `free_rate`, or one that has corners."""
    free = jnp.where(i > 0, step.free, step.restart & step.equations.active())
    # Fused into each of its many uses, the point would only lengthen the compile.
    return jnp.where(i == -2, 1, -1) * rate(equations, t, lax.optimization_barrier(y), free, i)


def first_term(step: Step, exact: bool) -> Count:
    """Return the first `stage_term` that any member of a batch has.

    The first derivatives of the kick's two terms cancel, so only the `exact` form has them.
    """
    return jnp.where(eqxi.unvmap_any(step.restart), -2 if exact else 0, 1)


class Stretch(NamedTuple):
    """Some steps in a row, and a function that gives the `i`-th of them."""

    start: Count
    length: Count
    taken: Callable[[Count], Taken]


class Replay(eqx.Module):
    """The record of a solve.

    Attributes:
        tolerances: The `rtol` and `atol` that the steps were held to.
        accuracy: The relative error allowed in a stage's linear system.
        times: The start, then the end of each accepted step.
        steps: How many steps to differentiate: none after a failure.
        checkpoints: The state every `stride` steps; `None` if `table` is known to hold all steps.
        table: The first steps, of which there are `kept`.
        saved: Positions of the sampled unknowns.
    """

    inputs: Inputs
    tolerances: tuple[Scalar, Scalar]
    accuracy: Scalar
    times: Time
    ok: Flag
    steps: Count
    checkpoints: Float[Array, "checkpoints n"] | None
    table: Taken | None
    kept: Count
    trail: Trail | None
    solver: AbstractKvaerno = eqx.field(static=True)
    stride: int = eqx.field(static=True)
    saved: tuple[int, ...] = eqx.field(static=True)

    def varied(self) -> Inputs:
        return eqx.filter(self.inputs, eqx.is_inexact_array)

    def wanted(self, n: Count) -> Any:
        """Return whether this member of a batch has a step `n`. A CPU takes one at a time."""
        return True if on_cpu() else n < self.steps

    def point(self, taken: Taken) -> Point:
        varied = self.varied()
        return Point(varied.dae, varied.ts, taken.y, jnp.pad(taken.K, ((0, 1), (0, 0))))

    def _span(self, n: Count) -> tuple[Count, Time, Scalar]:
        """Return the piece, the start and the length of step `n`."""
        start, end = (jax.tree.map(lambda x, i=i: x[i], self.times) for i in (n, n + 1))
        breaks = self.inputs.dae.breaks
        passed = [count_before(breaks, start.t, inclusive) for inclusive in (False, True)]
        h = end.since(start)
        if self.trail is not None:
            h = jnp.where(self.trail.lengths[n] > 0, self.trail.lengths[n], h)
        return jnp.where(n == 0, *passed), start, h

    def unknowns(self) -> int:
        return len(self.inputs.y0) - added(self.inputs.dae.guards)

    def _in_force(self, n: Count, dae: AbstractDAE) -> AbstractDAE:
        """Return the DAE with the switches that were made before step `n`."""
        latches = self.trail and self.trail.latches
        return latched(dae, latches and latches.after(latches.made <= self.times.t[n]))

    def _watching(self, step: Step, dae: AbstractDAE, y: Vector) -> Step:
        return (
            step if dae.guards is None else replace(step, watched=(dae.guards, y[len(step.y0) :]))
        )

    def step(self, n: Count, taken: Taken, dae: Any, ends: Array, y: Vector) -> Step:
        """Return step `n` as a function of the DAE, the first and last time, and its start.

        A step keeps its place between the two breaks around it, which gives the derivative in a
        break's time. A switch counts as a break for the steps after it.
        """
        dae = self._in_force(n, eqx.combine(dae, self.inputs.dae))
        piece, start, h = self._span(n)
        inner = jnp.where(dae.breaks < ends[0], ends[0], dae.breaks)
        knots = jnp.concatenate([ends[:1], jnp.where(inner < ends[1], inner, ends[1]), ends[1:]])
        a, b = knots[piece], knots[piece + 1]
        if dae.guards is not None and dae.latches is not None:
            made = dae.latches.made
            cuts = jnp.isfinite(made) & (dae.guards.triggers.owner >= 0)
            latest = jnp.max(jnp.where(cuts, made, -jnp.inf), initial=-jnp.inf)
            a = jnp.where(latest > a, lax.stop_gradient(latest) + shift(y[-1]), a)
        a0, b0 = lax.stop_gradient((a, b))
        stretch = ((b - b0) - (a - a0)) / jnp.where(b0 > a0, b0 - a0, 1)
        t0 = start.t + (a - a0) + stretch * start.since(Time.at(a0))
        h = h + stretch * jnp.where(b0 > a0, h, 1)
        equations, own = dae.equations(piece), y[: self.unknowns()]
        step = Step.begin(self.solver.tableau, equations, t0, h, own, taken.restart, taken.free)
        return self._watching(step, dae, y)

    def _end(self, n: Count, step: Step, K: Array) -> tuple[Vector, Array | None]:
        """Return the state after step `n`, and the filters' outputs over it."""
        if self.trail is None or (first := self.inputs.dae.latches) is None:
            return step.end(K), None
        start, end = (jax.tree.map(lambda x, i=i: x[i], self.times) for i in (n, n + 1))
        length, (guards, extra) = self.trail.lengths[n], step.watched
        share = jnp.where(length > 0, end.since(start) / length, 1)
        ended = Ended(n, length > 0, end.t, share)
        filtered, share, extra = shifted(guards, step, K, extra, self.trail, first.picked, ended)
        return jnp.append(jnp.where(ended.cut, step.at(K, share), step.end(K)), extra), filtered

    def finish(self, n: Count, step: Step, U: Rows) -> tuple[Vector, Vector, Piece]:
        """Return the next state, the next first slope, and the step's piece of the solution."""
        step, K = replace(step, y0=step.y0 + kicked(step, U[-1])), U[:-1]
        y, filtered = self._end(n, step, K)
        return y, K[-1], (step.t0, step.h, step.sampled(K, self.saved, filtered))

    def sample(self, n: Count, piece: Piece, t: Scalar) -> Float[Array, " saved"]:
        t0, h, curve = piece
        return polynomial(curve, Time.at(t).since(Time(t0, self.times.extra[n])) / h)

    def over_samples(self, n: Count, body: Callable[..., Any], state: Any) -> Any:
        """Fold `body(j, due, state)` over the samples that step `n` produced."""
        ts, times = self.inputs.ts, self.times.t
        first = jnp.where(n == 0, 0, count_before(ts, times[n], inclusive=True))
        count = select(self.wanted(n), count_before(ts, times[n + 1], inclusive=True) - first, 0)

        def visit(i: Count, state: Any) -> Any:
            return body(jnp.minimum(first + i, len(ts) - 1), on_cpu() or i < count, state)

        return lax.fori_loop(0, eqxi.unvmap_max(count), visit, state)

    def blank(self) -> tuple[AbstractFactors, Cache]:
        """Return factors that are out of date."""
        factors, carried = self._unstarted()
        return factors, carried.cache

    def _unstarted(self) -> tuple[AbstractFactors, Carried]:
        dae, y0, ts = self.inputs
        return self.solver.blank(DAETerm(dae, *self.tolerances), ts[0], y0[: self.unknowns()])

    def _head(self) -> tuple[Count, Count]:
        """Return the steps of the first stretch, which is the table's, and those of all."""
        longest, kept = eqxi.unvmap_max(self.steps), eqxi.unvmap_max(self.kept)
        return jnp.where(longest <= kept, longest, kept - kept % self.stride), longest

    def stretches(self) -> Count | int:
        head, longest = self._head()
        return 1 if self.checkpoints is None else 1 - (head - longest) // self.stride

    def spare(self) -> Taken | None:
        """Return room for a stretch that is solved again."""
        sizes = self.solver.tableau.stages, self.unknowns(), added(self.inputs.dae.guards)
        return None if self.checkpoints is None else Taken.table(self.stride, *sizes)

    def stretch(self, index: Count, spare: Any) -> tuple[Stretch, Taken | None]:
        """Return a stretch, and the `spare` table with any steps that were taken again for it."""
        (head, longest), (dae, y0, _) = self._head(), self.inputs
        start = jnp.where(index == 0, 0, head + (index - 1) * self.stride)
        length = jnp.minimum(head + index * self.stride, longest) - start

        def retake(i: Count, state: Any) -> Any:
            (y, carried, spare), wanted = state, start + i < self.steps
            (piece, begin, h), n = self._span(start + i), start + i
            term = DAETerm(self._in_force(n, dae), *self.tolerances)
            step, factors, progress = self.solver.advance(
                term, piece, begin.t, h, y[: self.unknowns()], carried, wanted
            )
            taken = Taken(y, step.restart, step.free, progress.K)
            spare = jax.tree.map(lambda rows, x: rows.at[i].set(x), spare, taken)
            y = jnp.where(wanted, self._end(n, self._watching(step, dae, y), progress.K)[0], y)
            if self.trail is not None:  # The step after a switch restarts.
                piece = jnp.where(self.trail.lengths[n] > 0, -1, piece)
            return y, (factors, Carried.after(progress, piece)), spare

        if self.checkpoints is not None:
            y = jnp.where(start < self.steps, self.checkpoints[start // self.stride], y0)
            count = jnp.where(index == 0, 0, length)
            spare = lax.fori_loop(0, count, retake, (y, self._unstarted(), spare))[-1]

        def taken(i: Count) -> Taken:
            rows = [jax.tree.map(lambda x: x[i], t) for t in (self.table, spare) if t is not None]
            return select(index == 0, rows[0], rows[-1])

        return Stretch(start, length, taken), spare
