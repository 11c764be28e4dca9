"""The linearised equations of one step, solved stage by stage by refinement with kept factors."""

from functools import partial, reduce
from typing import Any, NamedTuple, TypeAlias

import equinox.internal as eqxi
import jax
import jax.numpy as jnp
from jax import lax
from jax.tree_util import Partial
from jaxtyping import Array, Float

from ._indexing import put
from ._kernel import in_kernel
from ._newton import Iterate, Problem, Search, refactor, rms, until_waiting
from ._problem import AbstractFactors, Change, Count, Flag, Regime, Scalar, Vector
from ._renewal import select
from ._replay import Rows, kicked
from ._stages import Cache
from ._step import Step

Factored: TypeAlias = tuple[AbstractFactors, Cache]

_LEAST_RATE = 0.03  # What an iteration is taken to contract by at best, until that is measured.


class _Progress(NamedTuple):
    """How far the stages have been solved.

    Attributes:
        X: The solution in the rows that are done, and zero in the others.
        pulled: If transposed, the cotangents of those stages' points.
        i: The stage in hand, where -1 is the kick.
        given: How far the stages before it move its point; or if transposed, its right-hand side.
    """

    X: Rows
    pulled: Float[Array, "stages n"] | None
    i: Count
    given: Vector
    newton: Iterate
    cache: Cache


def _factor(step: Step, K: Array, i: Count, _: Vector, change: Change) -> AbstractFactors:
    own = jnp.maximum(i, 0)
    return step.stage(own, K).factor(K[own], change)


class Linearised(NamedTuple):
    """The Jacobian of a step's equations in its unknowns, or its transpose, and a right-hand side.

    Attributes:
        K: The slopes at which it is taken, and `points` their `stage_points`.
    """

    step: Step
    K: Float[Array, "stages n"]
    points: tuple[Array, Rows]
    rhs: Rows
    accuracy: Scalar
    transposed: bool

    def _row(self, i: Count) -> Count:
        return jnp.where(i < 0, len(self.K), i)

    def _size(self, correction: Vector, x: Vector) -> Scalar:
        def relative(scale: Any) -> Scalar:
            size, limits = rms(scale * correction), jnp.finfo(x.dtype)
            # The size stays finite where the solution is exactly zero.
            return size / (self.accuracy * rms(scale * x) + limits.eps * size + limits.tiny)

        weights = self.step.equations.multiplier_weights() if self.transposed else (1,)
        return reduce(jnp.maximum, map(relative, weights))

    def _problem(self, progress: _Progress) -> Problem:
        i, own = progress.i, jnp.maximum(progress.i, 0)
        stage, (t, at) = self.step.stage(own, self.K), (x[own] for x in self.points)
        rhs = Partial(stage.equations.rhs_and_regime, t)

        def residual(x: Vector) -> tuple[Vector, Vector, Regime]:
            # Lifted out of the iteration, each intermediate value would be a kernel of its own.
            if self.transposed:
                point, seed = lax.optimization_barrier((at, jnp.where(stage.free, x, 0)))
                _, pull, regime = jax.vjp(rhs, point, has_aux=True)
                (pulled,) = pull(seed)
                return stage.mass() * x - stage.scale * pulled - progress.given, pulled, regime
            point, seed = lax.optimization_barrier((at, progress.given + stage.scale * x))
            _, pushed, regime = jax.jvp(rhs, (point,), (seed,), has_aux=True)
            known = jnp.where(stage.free, pushed, 0) + self.rhs[self._row(i)]
            return stage.mass() * x - known, pushed, regime

        rounding = jnp.finfo(at.dtype).eps / self.accuracy
        factor = Partial(_factor, self.step, self.K, i)
        return Problem(residual, factor, self._size, rounding, 1, transposed=self.transposed)

    def _begin(
        self, factors: AbstractFactors, X: Rows, pulled: Any, i: Count, cache: Cache, wanted: Flag
    ) -> _Progress:
        step, own = self.step, jnp.maximum(i, 0)
        cache, stale = cache.prepare(step, own, wanted)
        stale &= i != (-1 if self.transposed else 0)  # A kick and its restart share factors.
        if self.transposed:
            later = lax.cond(
                i < 0,
                lambda: kicked(step, jnp.asarray(sum(pulled[1:], pulled[0]))),
                lambda: step.pulled(own, pulled),
            )
            given = self.rhs[self._row(i)] + later
            # Nothing predicts a multiplier, so the first solve counts as a correction from zero.
            guess = lax.cond(
                wanted & ~stale, partial(factors.solve, transposed=True), jnp.zeros_like, given
            )
            first = jnp.where(stale, 0, 1 / self.accuracy)
            search = Search.start(guess, wanted, stale, False)._replace(previous=first)
        else:
            given = jnp.where(i < 0, 0, step.stage(own, X[:-1]).base + kicked(step, X[-1]))
            search = Search.start(step.predict(own, X[:-1]), wanted, stale, False)
        kept = cache.kept._replace(rate=jnp.maximum(cache.kept.rate, _LEAST_RATE / 2))
        return _Progress(X, pulled, i, given, Iterate.start(search, kept, given), cache)

    def _next(self, factors: AbstractFactors, progress: _Progress, state: Iterate) -> _Progress:
        """Take the result of some iterations, and start the next stage if this one has ended."""
        i, x, pulled = progress.i, state.search.value, progress.pulled
        ended = progress.newton.search.running & ~state.search.running
        X = put(progress.X, self._row(i), ended, x)
        if pulled is not None:
            # The equation itself gives the cotangent of the stage's point. Where a restart leaves
            # it out, the factors were exact and the last iterate but one serves.
            stage = self.step.stage(jnp.maximum(i, 0), self.K)
            divisor = jnp.where(stage.scale == 0, 1, stage.scale)
            own = jnp.where(i > 0, (stage.mass() * x - progress.given) / divisor, state.aux)
            pulled = put(pulled, jnp.maximum(i, 0), ended & (i >= 0), own)
        last = jnp.where(self.step.restart, -1, 1) if self.transposed else len(self.K) - 1
        cache, following = (
            progress.cache._replace(kept=state.kept),
            i + (-1 if self.transposed else 1),
        )
        new = self._begin(factors, X, pulled, following, cache, ended & (i != last))
        return select(ended, new, _Progress(X, pulled, i, progress.given, state, cache))

    def start(self, factored: Factored, wanted: Any) -> _Progress:
        """Return the start of the first stage."""
        (factors, cache), X = factored, jnp.zeros_like(self.rhs)
        if self.transposed:
            return self._begin(factors, X, X[1:], jnp.array(len(self.K) - 1, int), cache, wanted)
        X, first = X.at[0].set(self.rhs[0]), jnp.where(self.step.restart, -1, 1).astype(int)
        return self._begin(factors, X, None, first, cache, wanted)

    def result(self, progress: _Progress) -> Rows:
        """Return the solution. Without a restart, the first row is an identity."""
        return put(progress.X, 0, self.transposed & ~self.step.restart, progress.given)

    def solve(self, factors: AbstractFactors, progress: _Progress) -> tuple[_Progress, Factored]:
        """Go from the `start` to the end, and return the factors as that leaves them too."""

        def stages(factors: AbstractFactors, progress: _Progress) -> _Progress:
            def stage(progress: _Progress) -> _Progress:
                state = until_waiting(self._problem(progress), factors, progress.newton)
                return self._next(factors, progress, state)

            return lax.while_loop(
                lambda p: eqxi.unvmap_any(p.newton.search.going()), stage, progress
            )

        def round(both: tuple[AbstractFactors, _Progress]) -> tuple[AbstractFactors, _Progress]:
            progress = in_kernel(stages, *both)
            factors, state = refactor(self._problem(progress), both[0], progress.newton)
            return factors, progress._replace(newton=state)

        factors, progress = lax.while_loop(
            lambda both: eqxi.unvmap_any(both[1].newton.search.running), round, (factors, progress)
        )
        return progress, (factors, progress.cache._replace(kept=progress.newton.kept))
