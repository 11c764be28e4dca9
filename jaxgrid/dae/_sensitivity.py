"""Derivatives of a finished solve, by the implicit function theorem on each stage.

The accepted steps are taken again with their times as recorded, so no derivative passes through
the step control or a Newton iterate. Forward mode carries a tangent along. Reverse mode goes back
through the run one stretch at a time: it solves the stretch again from its checkpoint, keeps the
stage slopes, and sweeps them backwards. Linear systems are solved by refinement with kept factors.

A mass of zero has a one-sided derivative. Where its unknown jumps, a small mass dM
would delay the jump, and so give the differential unknowns a *kick*. That kick solves the linear
system of a restart with the right-hand side -dM times the jump. Both sweeps take it as stage -1.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree
from jax.tree_util import Partial
from jaxtyping import Array, Float

from ._clock import Time
from ._indexing import take
from ._kernel import in_kernel, in_turn
from ._newton import Iterate, Problem, Search, newton, rms
from ._problem import (
    AbstractDAE,
    AbstractFactors,
    Change,
    Count,
    Flag,
    Mask,
    Regime,
    Scalar,
    Vector,
    count_before,
)
from ._record import Taken
from ._renewal import select
from ._solver import AbstractKvaerno, Carried, DAETerm
from ._stages import Cache
from ._step import Stage, Step
from ._tableau import polynomial


class Inputs(NamedTuple):
    """Everything that a solve is differentiable in."""

    dae: AbstractDAE
    y0: Vector
    ts: Float[Array, " times"]


def _add(a: Any, b: Any) -> Any:
    return jax.tree.map(jnp.add, a, b)


def _sample(
    extra: Scalar, t0: Scalar, h: Scalar, curve: Float[Array, "5 saved"], t: Scalar
) -> Array:
    return polynomial(curve, Time.at(t).since(Time(t0, extra)) / h)


def _factor(stage: Stage, k: Vector, _: Vector, change: Change) -> AbstractFactors:
    return stage.factor(k, change)


def _first_stage(step: Step, wanted: Flag) -> Count:
    """Return the first stage that any member of a batch has to solve for."""
    return jnp.where(eqxi.unvmap_any(step.restart & wanted), -1, 1)


def _kicked(step: Step) -> Mask:
    return step.restart & step.free & (step.equations.mass != 0)


class Replay(eqx.Module):
    """The record of a solve.

    Attributes:
        times: The start, then the end of each accepted step.
        ok: Whether the solve succeeded.
        steps: How many steps to differentiate: none after a failure.
        checkpoints: The state every `stride` steps.
        saved: Positions of the sampled unknowns.
    """

    inputs: Inputs
    rtol: Scalar
    atol: Scalar
    times: Time
    ok: Flag
    steps: Count
    checkpoints: Float[Array, "checkpoints n"]
    solver: AbstractKvaerno = eqx.field(static=True)
    stride: int = eqx.field(static=True)
    saved: tuple[int, ...] = eqx.field(static=True)

    def tangent(self, d_inputs: Inputs) -> Float[Array, "times saved"]:
        """Return the tangent of the samples, as a linear map that JAX can transpose.

        `custom_linear_solve` is JAX's one public way to pair a map with its transpose under
        `vmap` for equations that may close over arrays. It wants a square map, hence the padding.
        It reads its first argument for second derivatives only, and those are refused.
        """
        flat, unravel = ravel_pytree(d_inputs)
        shape = (len(self.inputs.ts), len(self.saved))
        n_in, n_out = len(flat), shape[0] * shape[1]

        def pad(x: Array) -> Array:
            return jnp.pad(x.ravel(), (0, max(n_in, n_out) - x.size))

        padded = lax.custom_linear_solve(
            lambda x: x,
            pad(flat),
            lambda _, x: pad(self.forward(unravel(x[:n_in]))),
            lambda _, x: pad(ravel_pytree(self.reverse(x[:n_out].reshape(shape)))[0]),
        )
        return padded[:n_out].reshape(shape)

    def forward(self, d_inputs: Inputs) -> Float[Array, "times saved"]:
        """Return the tangent of the samples. A solve with no step gives its start for each."""
        d_samples = in_turn(Replay._forward, self, self._if_stepped(d_inputs))
        return jnp.where(self._unmoved(), self._start(d_inputs.y0), d_samples)

    def reverse(self, g_samples: Float[Array, "times saved"], kept: Taken | None = None) -> Inputs:
        """Return the transpose of `forward`. With all steps `kept`, none is taken again."""
        g = self._if_stepped(in_turn(Replay._reverse, self, g_samples, kept))
        g_start = jnp.where(self._unmoved(), g_samples.sum(axis=0), 0)
        return g._replace(y0=g.y0 + jax.linear_transpose(self._start, g.y0)(g_start)[0])

    def _if_stepped(self, change: Inputs) -> Inputs:
        return jax.tree.map(lambda x: jnp.where(self.steps > 0, x, 0), change)

    def _unmoved(self) -> Flag:
        return self.ok & (self.steps == 0)

    def _start(self, y: Vector) -> Float[Array, " saved"]:
        return take(y, np.asarray(self.saved, int))

    def _varied(self) -> Inputs:
        return eqx.filter(self.inputs, eqx.is_inexact_array)

    def _term(self) -> DAETerm:
        return DAETerm(self.inputs.dae, self.rtol, self.atol)

    def _span(self, n: Count) -> tuple[Count, Time, Scalar]:
        """Return the piece, the start and the length of step `n`."""
        start, end = (jax.tree.map(lambda x, i=i: x[i], self.times) for i in (n, n + 1))
        breaks = self.inputs.dae.breaks
        passed = [count_before(breaks, start.t, inclusive) for inclusive in (False, True)]
        return jnp.where(n == 0, *passed), start, end.since(start)

    def _step(self, n: Count, taken: Taken, dae: AbstractDAE, ends: Array, y: Vector) -> Step:
        """Return step `n` as a function of the DAE, the first and last time, and its start.

        A step keeps its place between the two breaks around it, which gives the derivative in a
        break's time.
        """
        dae = eqx.combine(dae, self.inputs.dae)
        piece, start, h = self._span(n)
        inner = jnp.where(dae.breaks < ends[0], ends[0], dae.breaks)
        knots = jnp.concatenate([ends[:1], jnp.where(inner < ends[1], inner, ends[1]), ends[1:]])
        a, b = knots[piece], knots[piece + 1]
        a0, b0 = lax.stop_gradient((a, b))
        stretch = ((b - b0) - (a - a0)) / jnp.where(b0 > a0, b0 - a0, 1)
        t0 = start.t + (a - a0) + stretch * start.since(Time.at(a0))
        h = h + stretch * jnp.where(b0 > a0, h, 1)
        equations = dae.equations(piece)
        return Step.begin(self.solver.tableau, equations, t0, h, y, taken.restart, taken.free)

    def _finish(self, step: Step, K: Array) -> tuple[Vector, Vector, tuple[Any, ...]]:
        """Return the next state and first slope, and the arguments of `_sample`."""
        return step.end(K), K[-1], (step.t0, step.h, step.curve(K, np.asarray(self.saved, int)))

    def _retake(self, n: Count, y: Vector, carried: Any, wanted: Flag) -> tuple[Taken, Vector, Any]:
        piece, start, h = self._span(n)
        step, factors, progress = self.solver.advance(
            self._term(), piece, start.t, h, y, carried, wanted
        )
        taken, y1 = Taken(y, step.restart, step.free, progress.K), step.end(progress.K)
        return taken, jnp.where(wanted, y1, y), (factors, Carried.after(progress, piece))

    def _refine(
        self,
        residual: Callable[[Vector], tuple[Vector, Vector, Regime]],
        factor: Callable[[Vector, Change], AbstractFactors],
        guess: Vector,
        factors: AbstractFactors,
        cache: Cache,
        stale: Flag,
        wanted: Flag,
        transposed: bool = False,
    ) -> tuple[Iterate, AbstractFactors, Cache]:
        """Solve a stage's linear system as closely as the stage itself: the errors add up."""
        tolerance = jnp.maximum(0.03 * self.rtol, 1e-10)

        def size(correction: Vector, x: Vector) -> Scalar:
            return rms(correction) / (tolerance * rms(x) + jnp.finfo(x.dtype).tiny)

        start = Iterate.start(Search.start(guess, wanted, stale, False), cache.kept, guess)
        rounding = jnp.finfo(guess.dtype).eps / tolerance
        problem = Problem(residual, factor, size, rounding, renewals=1, transposed=transposed)
        factors, root = newton(problem, factors, start)
        return root, factors, cache._replace(kept=root.kept)

    def _over_samples(self, n: Count, wanted: Flag, body: Callable[..., Any], state: Any) -> Any:
        """Fold `body(j, due, state)` over the samples that step `n` produced."""
        ts, times = self.inputs.ts, self.times.t
        first = jnp.where(n == 0, 0, count_before(ts, times[n], inclusive=True))
        count = jnp.where(wanted, count_before(ts, times[n + 1], inclusive=True) - first, 0)

        def visit(i: Count, state: Any) -> Any:
            return body(jnp.minimum(first + i, len(ts) - 1), i < count, state)

        return lax.fori_loop(0, eqxi.unvmap_max(count), visit, state)

    def _forward(self, d_inputs: Inputs) -> Float[Array, "times saved"]:
        varied, (_, y0, ts) = self._varied(), self.inputs
        ends = np.array([0, len(ts) - 1])

        def advance(n: Count, state: Any) -> Any:
            y, carried, d_y, d_slope, d_samples = state
            wanted = n < self.steps
            taken, y1, (factors, carried) = self._retake(n, y, carried, wanted)
            step, d_step = eqx.filter_jvp(
                lambda *x: self._step(n, taken, *x),
                (varied.dae, ts[ends], y),
                (d_inputs.dae, d_inputs.ts[ends], d_y),
            )

            def solve(i: Count, state: Any) -> Any:
                d_K, d_y0, factors, cache = state
                needed, kick, i = wanted & (step.restart | (i > 0)), i < 0, jnp.maximum(i, 0)
                cache, stale = cache.prepare(step, i, needed)
                stage, d_stage = eqx.filter_jvp(
                    lambda s, K: s.stage(i, K), (step, taken.K), (replace(d_step, y0=d_y0), d_K)
                )
                d_stage = jax.tree.map(lambda x: jnp.where(kick, 0, x), d_stage)
                delay = jnp.where(kick, d_step.equations.mass * step.jump(taken.K), 0)

                def residual(d_k: Vector) -> tuple[Vector, Vector, Regime]:
                    k, d_k = lax.optimization_barrier((taken.K[i], d_k))
                    out, d_out = eqx.filter_jvp(Stage.evaluate, (stage, k), (d_stage, d_k))
                    return d_out[0] + delay, d_out[1], out[2]

                guess, factor = step.predict(i, d_K), Partial(_factor, stage, taken.K[i])
                root, *kept = self._refine(residual, factor, guess, factors, cache, stale, needed)
                d_K = d_K.at[i].set(jnp.where(needed & ~kick, root.search.value, d_K[i]))
                d_y0 += jnp.where(needed & kick & _kicked(step), root.search.value, 0)
                return d_K, d_y0, *kept

            d_K = jnp.zeros_like(taken.K).at[0].set(d_slope)
            first = _first_stage(step, wanted)
            d_K, d_y0, factors, cache = lax.fori_loop(
                first, len(d_K), solve, (d_K, d_step.y0, factors, carried.cache)
            )
            (_, _, curve), (d_y, d_slope, d_curve) = eqx.filter_jvp(
                self._finish, (step, taken.K), (replace(d_step, y0=d_y0), d_K)
            )

            def sample(j: Count, due: Flag, d_samples: Array) -> Array:
                _, row = jax.jvp(
                    partial(_sample, self.times.extra[n]),
                    (*curve, ts[j]),
                    (*d_curve, d_inputs.ts[j]),
                )
                return d_samples.at[j].set(jnp.where(due, row, d_samples[j]))

            d_samples = self._over_samples(n, wanted, sample, d_samples)
            return y1, (factors, carried._replace(cache=cache)), d_y, d_slope, d_samples

        blank = self.solver.blank(self._term(), ts[0], y0)
        state = (y0, blank, d_inputs.y0, jnp.zeros_like(y0), jnp.zeros((len(ts), len(self.saved))))
        return lax.fori_loop(0, eqxi.unvmap_max(self.steps), advance, state)[-1]

    def _reverse(self, g_samples: Float[Array, "times saved"], kept: Taken | None) -> Inputs:
        _, y0, ts = self.inputs
        blank = self.solver.blank(self._term(), ts[0], y0)
        longest = eqxi.unvmap_max(self.steps)
        stretches = -(-longest // self.stride)
        zeros = jax.tree.map(jnp.zeros_like, (self._varied(), y0))
        adjoint = *zeros, (blank[0], blank[1].cache)

        def sweep(start: Count | int, length: Count, record: Taken, adjoint: Any) -> Any:
            def step(back: Count, adjoint: Any) -> Any:
                i = length - 1 - back
                taken = jax.tree.map(lambda r: r[i], record)
                return self._reverse_step(start + i, taken, g_samples, *adjoint)

            return lax.fori_loop(0, length, step, adjoint)

        if kept is not None:
            return sweep(0, longest, kept, adjoint)[0]

        def stretch(back: Count, state: Any) -> Any:
            record, adjoint = state
            index = stretches - 1 - back
            start = index * self.stride
            length = jnp.minimum(self.stride, longest - start)

            def retake(i: Count, state: Any) -> Any:
                y, carried, record = state
                taken, y, carried = self._retake(start + i, y, carried, start + i < self.steps)
                return y, carried, jax.tree.map(lambda r, x: r.at[i].set(x), record, taken)

            y = jnp.where(start < self.steps, self.checkpoints[index], y0)
            record = lax.fori_loop(0, length, retake, (y, blank, record))[-1]
            return record, sweep(start, length, record, adjoint)

        record = Taken.table(self.stride, self.solver.tableau.stages, len(y0))
        return lax.fori_loop(0, stretches, stretch, (record, adjoint))[1][0]

    def _reverse_step(
        self, n: Count, taken: Taken, g_samples: Array, g: Inputs, g_slope: Vector, kept: Any
    ) -> tuple[Inputs, Vector, Any]:
        """Pull cotangents back through step `n`; `g.y0` is that of the running state."""
        wanted, ts, K = n < self.steps, self.inputs.ts, taken.K
        ends = np.array([0, len(ts) - 1])
        step, pull_step = eqx.filter_vjp(
            lambda *x: self._step(n, taken, *x), self._varied().dae, ts[ends], taken.y
        )
        (_, _, curve), pull_finish = eqx.filter_vjp(self._finish, step, K)

        def sample(j: Count, due: Flag, state: Any) -> Any:
            row = jnp.where(due, g_samples[j], 0)
            *g_curve, g_t = jax.vjp(partial(_sample, self.times.extra[n]), *curve, ts[j])[1](row)
            return _add(state[0], tuple(g_curve)), state[1].at[j].add(g_t)

        zeros = jax.tree.map(jnp.zeros_like, curve)
        g_curve, g_ts = self._over_samples(n, wanted, sample, (zeros, g.ts))
        g_step, g_K = pull_finish((g.y0, g_slope, g_curve))

        def solve(back: Count, state: Any) -> Any:
            multipliers, g_points, g_K, g_mass, (factors, cache) = state
            kick, i = back == len(K), jnp.maximum(len(K) - 1 - back, 0)
            needed = wanted & (step.restart | (i > 0))
            g_start = jnp.where(_kicked(step), g_step.y0 + g_points.sum(axis=0), 0)
            g_k = jnp.where(kick, g_start, g_K[i])
            cache, stale = cache.prepare(step, i, needed)
            stage = step.stage(i, K)

            def residual(x: Vector) -> tuple[Vector, Vector, Regime]:
                # Lifted out of the iteration, each intermediate value would be a kernel of its own.
                point, x = lax.optimization_barrier((stage.point(K[i]), x))
                rhs = Partial(stage.equations.rhs_and_regime, stage.t)
                _, pull, regime = jax.vjp(rhs, point, has_aux=True)
                (pulled,) = pull(jnp.where(stage.free, x, 0))
                return stage.mass() * x - stage.scale * pulled - g_k, pulled, regime

            guess = jnp.where(
                needed & ~stale, in_kernel(partial(factors.solve, transposed=True), g_k), 0
            )
            factor = Partial(_factor, stage, K[i])
            root, factors, cache = self._refine(
                residual, factor, guess, factors, cache, stale, needed, True
            )
            # The equation itself gives the cotangent of the stage's point. Where a restart leaves
            # it out, the factors were exact and the last iterate but one serves.
            divisor = jnp.where(stage.scale == 0, 1, stage.scale)
            g_point = jnp.where(
                i == 0, root.aux, (stage.mass() * root.search.value - g_k) / divisor
            )
            g_point = jnp.where(needed & ~kick, g_point, 0)
            (earlier,) = jax.vjp(lambda K: step.stage(i, K).base, K)[1](g_point)
            return (
                multipliers.at[i].add(jnp.where(kick, 0, root.search.value)),
                g_points.at[i].add(g_point),
                g_K + earlier,
                g_mass - jnp.where(needed & kick, root.search.value * step.jump(K), 0),
                (factors, cache),
            )

        count = len(K) - _first_stage(step, wanted)
        state = (jnp.zeros_like(K), jnp.zeros_like(K), g_K, g_step.equations.mass, kept)
        multipliers, g_points, g_K, g_mass, kept = lax.fori_loop(0, count, solve, state)
        g_step = eqx.tree_at(lambda s: s.equations.mass, g_step, g_mass)

        def pull_stage(i: Count, k: Vector, multiplier: Vector, g_point: Vector) -> Step:
            def point_and_residual(step: Step) -> tuple[Vector, Vector]:
                stage = step.stage(i, K)
                return stage.point(k), stage.evaluate(k, lax.stop_gradient(stage.point(k)))[0]

            return eqx.filter_vjp(point_and_residual, step)[1]((g_point, -multiplier))[0]

        g_stages = jax.vmap(pull_stage)(jnp.arange(len(K)), K, multipliers, g_points)
        g_stages = jax.tree.map(lambda g: sum(jnp.unstack(g)), g_stages)
        g_dae, g_ends, g_y = pull_step(_add(g_step, g_stages))
        new = Inputs(_add(g.dae, g_dae), g_y, g_ts.at[ends].add(g_ends))
        # A restart makes its own first slope, and has factors of another piece's equations.
        new_slope = jnp.where(step.restart, 0, g_K[0])
        return *select(wanted, (new, new_slope), (g, g_slope)), kept
