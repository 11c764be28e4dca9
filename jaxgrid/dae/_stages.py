"""Solving the stages of a step, to the end or for a fixed number of Newton iterations."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import equinox as eqx
import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from ..common import by_precision
from ._kernel import in_kernel
from ._newton import (
    Iterate,
    Kept,
    Problem,
    Search,
    iterate,
    look_ahead,
    refactor,
    rms,
    until_waiting,
)
from ._problem import AbstractFactors, Count, Flag, Mask, Regime, Scalar, Vector
from ._renewal import select
from ._step import Stage, Step

_NEWTON_TOLERANCE = 0.03  # Error left in a stage, as a share of the tolerance.


class Cache(NamedTuple):
    """What is known of the kept factors, with the step length and free set that they are for."""

    kept: Kept
    h: Scalar
    free: Mask

    @staticmethod
    def blank(step: Step) -> tuple[AbstractFactors, "Cache"]:
        """Return placeholders for the factors, and a cache that says they are out of date."""
        stage = Stage(step.equations, step.t0, step.y0, step.y0, step.y0, step.free, step.y0)
        shapes = jax.eval_shape(lambda: (stage.factor(step.y0), stage.evaluate(step.y0)[2]))
        factors, regime = jax.tree.map(jnp.zeros_like, shapes)
        kept = Kept(regime, jnp.ones(()), jnp.zeros((), int), jnp.zeros((), int))
        return factors, Cache(kept, -jnp.ones(()), step.free)

    def prepare(self, step: Step, i: Count, wanted: Flag) -> tuple["Cache", Flag]:
        """Return the cache as stage `i` leaves it, and whether that stage must renew it."""
        h = jnp.where(i == 0, -1.0, step.h)
        stale = (i == 0) | (jnp.abs(self.h - h) > 1e-3 * h) | jnp.any(self.free != step.free)
        stale &= wanted
        free = jnp.where(stale, step.free, self.free)
        return Cache(self.kept, jnp.where(stale, h, self.h), free), stale


class Progress(NamedTuple):
    """How far the stages of a step have been solved.

    Attributes:
        i: The stage in hand, or the last one.
        base: The part of that stage's point that the slopes before it give.
        newton: Its iteration, whose by-product is `f`. The step is over when that is not running.
        free: The unknowns that move in this step.
        h: The step length that the factors are for.
        regime: That of the stage before.
        cornered: Whether the stages lie in more than one regime.
        rounding: As `Problem` has it.
    """

    K: Float[Array, "stages n"]
    i: Count
    base: Vector
    newton: Iterate
    free: Mask
    h: Scalar
    regime: Regime
    cornered: Flag
    rounding: Scalar

    def of(self, step: Step) -> Step:
        """Return the step with its free set decided."""
        return replace(step, free=self.free)


def begin_stages(
    step: Step, weights: Vector, slope: Vector, rhs: Vector, cache: Cache, wanted: Flag
) -> Progress:
    """Return the start of a step's first stage.

    Args:
        step: As `Step.begin` gives it.
        weights: One over the error allowed in each unknown.
        slope: The last slope of the step before; unused in a restart.
        rhs: `f` at the end of the step before, which says who pushes against a bound.
        cache: The factors of the step before.
        wanted: False for a member of a batch that has nothing left to do.
    """
    step, i = step.holding(rhs), jnp.where(step.restart, 0, 1)
    cache, stale = cache.prepare(step, jnp.ones((), int), wanted)
    K = jnp.where(np.arange(step.tableau.stages)[:, None] == 0, slope, 0)
    search = Search.start(step.predict(i, K), wanted, stale | step.restart, i > 0)
    state = Iterate.start(search, cache.kept, rhs)
    base = step.stage(i, K).base
    rounding = jnp.finfo(K.dtype).eps * rms(step.y0 * weights) / _NEWTON_TOLERANCE
    regime, cornered = cache.kept.regime, jnp.array(False)
    return Progress(K, i, base, state, step.free, cache.h, regime, cornered, rounding)


def _problem(step: Step, weights: Vector, progress: Progress) -> Problem:
    step, i = progress.of(step), progress.i
    stage = replace(step.stage(i, progress.K), base=progress.base)
    # The slopes of a restart move no unknown yet, so they count as the step will use them.
    reach = jnp.where(stage.scale == 0, step.h, stage.scale) * weights / _NEWTON_TOLERANCE
    return Problem(
        by_precision(stage.evaluate, stage.evaluate_smoothly),
        jax.tree_util.Partial(Stage.factor, stage),
        lambda correction, _: rms(correction * reach),
        rounding=progress.rounding,
        renewals=jnp.where(i == 0, 10, 1),
        retreat=partial(step.retreat, i, progress.K),
    )


def _next_stage(step: Step, progress: Progress, state: Iterate) -> Progress:
    """Take the result of some iterations, and start the next stage if this one has converged."""
    i, search, regime = progress.i, state.search, state.kept.regime
    ended = progress.newton.search.running & ~search.running
    # A slope that has not converged yet is overwritten before it is read.
    K = progress.K.at[i].set(search.value, mode="promise_in_bounds", wrap_negative_indices=False)
    # A restart has now found who pushes against a bound.
    step = replace(
        step, free=jnp.where(ended & (i == 0), step.holding(state.aux).free, progress.free)
    )
    cornered = progress.cornered | (ended & (i > 0) & jnp.any(regime != progress.regime))
    onward = ended & search.converged & (i < len(K) - 1)
    i = i + onward
    search = select(onward, Search.start(step.predict(i, K), onward, i == 1, True), search)
    return Progress(
        K,
        i,
        step.stage(i, K).base,
        state._replace(search=search),
        step.free,
        jnp.where(onward & (i == 1), step.h, progress.h),
        jnp.where(ended, regime, progress.regime),
        cornered,
        progress.rounding,
    )


Both: TypeAlias = tuple[AbstractFactors, Progress]


def _refactor(step: Step, weights: Vector, factors: AbstractFactors, progress: Progress) -> Both:
    factors, state = refactor(_problem(step, weights, progress), factors, progress.newton)
    return factors, progress._replace(newton=state)


def solve_stages(step: Step, weights: Vector, factors: AbstractFactors, progress: Progress) -> Both:
    """Solve the stages that are left. `weights` is one over the error allowed in each unknown."""

    def stages(factors: AbstractFactors, progress: Progress) -> Progress:
        def stage(progress: Progress) -> Progress:
            state = until_waiting(_problem(step, weights, progress), factors, progress.newton)
            return _next_stage(step, progress, state)

        return lax.while_loop(lambda p: eqxi.unvmap_any(p.newton.search.going()), stage, progress)

    return lax.while_loop(
        lambda both: eqxi.unvmap_any(both[1].newton.search.running),
        lambda both: _refactor(step, weights, both[0], in_kernel(stages, *both)),
        (factors, progress),
    )


def work_on_stages(
    step: Step, weights: Vector, factors: AbstractFactors, progress: Progress
) -> Both:
    """Renew the factors where that is due, and then make a fixed number of iterations.

    Each member of a batch moves through its own stages, so none waits for another's iteration, and
    an accelerator's host has no predicate to read.
    """
    state = look_ahead(_problem(step, weights, progress), progress.newton)
    factors, progress = _refactor(step, weights, factors, progress._replace(newton=state))

    # An accelerator would spend a kernel on copying each number that the loop carries by itself.
    numbers, arrays = eqx.partition(progress, lambda x: x.ndim == 0)
    packed, unpack = ravel_pytree(numbers)

    def one(_: Count, carried: Any) -> Any:
        progress = eqx.combine(unpack(carried[0]), carried[1])
        state = iterate(_problem(step, weights, progress), factors, progress.newton)
        numbers, arrays = eqx.partition(_next_stage(step, progress, state), lambda x: x.ndim == 0)
        return ravel_pytree(numbers)[0], arrays

    packed, arrays = lax.fori_loop(0, step.tableau.stages + 2, one, (packed, arrays))
    return factors, eqx.combine(unpack(packed), arrays)
