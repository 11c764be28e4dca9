"""The linearised equations of one step, solved stage by stage by refinement with kept factors."""

from functools import partial
from typing import Any, NamedTuple, TypeAlias

import equinox.internal as eqxi
import jax
import jax.numpy as jnp
from jax import lax
from jax.tree_util import Partial
from jaxtyping import Array, Float

from ._kernel import in_kernel
from ._newton import Iterate, Problem, Search, refactor, rms, until_waiting
from ._problem import AbstractFactors, Change, Count, Flag, Regime, Scalar, Vector
from ._renewal import select
from ._replay import Rows, kicked
from ._stages import Cache
from ._step import Stage, Step

Factored: TypeAlias = tuple[AbstractFactors, Cache]

_LEAST_RATE = 0.03  # What an iteration is taken to contract by at best, until that is measured.


class _Progress(NamedTuple):
    """How far the stages have been solved.

    Attributes:
        X: The solution in the rows that are done, and the right-hand side in the others.
        i: The stage in hand, where -1 is the kick.
        given: How far the stages before it move its point; or if transposed, its right-hand side.
    """

    X: Rows
    i: Count
    given: Vector
    newton: Iterate
    cache: Cache


def _factor(stage: Stage, k: Vector, _: Vector, change: Change) -> AbstractFactors:
    return stage.factor(k, change)


def _row(X: Rows, i: Count) -> Vector:
    return X[i % len(X)]


class Linearised(NamedTuple):
    """The Jacobian of a step's equations in its unknowns, at the slopes `K`, or its transpose."""

    step: Step
    K: Float[Array, "stages n"]
    accuracy: Scalar
    transposed: bool

    def _size(self, correction: Vector, x: Vector) -> Scalar:
        def relative(scale: Any) -> Scalar:
            return rms(scale * correction) / (
                self.accuracy * rms(scale * x) + jnp.finfo(x.dtype).tiny
            )

        # Multipliers of the two kinds of row differ in size by orders of magnitude.
        mass = self.step.equations.mass
        return jnp.maximum(relative(mass), relative(mass == 0)) if self.transposed else relative(1)

    def _problem(self, progress: _Progress) -> Problem:
        own = jnp.maximum(progress.i, 0)
        stage, k = self.step.stage(own, self.K), self.K[own]
        rhs, at = Partial(stage.equations.rhs_and_regime, stage.t), stage.point(k)

        def residual(x: Vector) -> tuple[Vector, Vector, Regime]:
            # Lifted out of the iteration, each intermediate value would be a kernel of its own.
            if self.transposed:
                point, seed = lax.optimization_barrier((at, jnp.where(stage.free, x, 0)))
                _, pull, regime = jax.vjp(rhs, point, has_aux=True)
                (pulled,) = pull(seed)
                return stage.mass() * x - stage.scale * pulled - progress.given, pulled, regime
            point, seed = lax.optimization_barrier((at, progress.given + stage.scale * x))
            _, pushed, regime = jax.jvp(rhs, (point,), (seed,), has_aux=True)
            known = jnp.where(stage.free, pushed, 0) + _row(progress.X, progress.i)
            return stage.mass() * x - known, pushed, regime

        rounding = jnp.finfo(k.dtype).eps / self.accuracy
        factor = Partial(_factor, stage, k)
        return Problem(residual, factor, self._size, rounding, 1, transposed=self.transposed)

    def _moved(self, i: Count, X: Rows) -> Vector:
        """Return how far the rows before stage `i` move its point."""
        moved = self.step.stage(jnp.maximum(i, 0), X[:-1]).base + kicked(self.step, X[-1])
        return jnp.where(i < 0, 0, moved)

    def _begin(
        self, factors: AbstractFactors, X: Rows, i: Count, cache: Cache, wanted: Flag
    ) -> _Progress:
        cache, stale = cache.prepare(self.step, jnp.maximum(i, 0), wanted)
        stale &= i != (-1 if self.transposed else 0)  # A kick and its restart share factors.
        if self.transposed:
            # Nothing predicts a multiplier, so the first solve counts as a correction from zero.
            given = _row(X, i)
            guess = jnp.where(stale, 0, factors.solve(given, True))
            first = jnp.where(stale, 0, 1 / self.accuracy)
            search = Search.start(guess, wanted, stale, False)._replace(previous=first)
        else:
            given, guess = self._moved(i, X), self.step.predict(jnp.maximum(i, 0), X[:-1])
            search = Search.start(guess, wanted, stale, False)
        kept = cache.kept._replace(rate=jnp.maximum(cache.kept.rate, _LEAST_RATE / 2))
        return _Progress(X, i, given, Iterate.start(search, kept, given), cache)

    def _next(self, factors: AbstractFactors, progress: _Progress, state: Iterate) -> _Progress:
        """Take the result of some iterations, and start the next stage if this one has ended."""
        X, i, x = progress.X, progress.i, state.search.value
        ended = progress.newton.search.running & ~state.search.running
        if self.transposed:
            # The equation itself gives the cotangent of the stage's point. Where a restart leaves
            # it out, the factors were exact and the last iterate but one serves.
            stage = self.step.stage(jnp.maximum(i, 0), self.K)
            divisor = jnp.where(stage.scale == 0, 1, stage.scale)
            pulled = jnp.where(i > 0, (stage.mass() * x - progress.given) / divisor, state.aux)
            X += jax.vjp(partial(self._moved, i), X)[1](jnp.where(ended, pulled, 0))[0]
        X = X.at[i % len(X)].set(jnp.where(ended, x, _row(X, i)))
        last = jnp.where(self.step.restart, -1, 1) if self.transposed else len(self.K) - 1
        onward = ended & (i != last)
        cache = progress.cache._replace(kept=state.kept)
        following = self._begin(factors, X, i + (-1 if self.transposed else 1), cache, onward)
        return select(onward, following, progress._replace(X=X, newton=state, cache=cache))

    def start(self, rhs: Rows, factored: Factored, wanted: Flag | bool) -> _Progress:
        """Return the start of the first stage."""
        first = len(self.K) - 1 if self.transposed else jnp.where(self.step.restart, -1, 1)
        return self._begin(factored[0], rhs, jnp.asarray(first, int), factored[1], wanted)  # pyright: ignore[reportArgumentType]

    def solve(self, factors: AbstractFactors, progress: _Progress) -> tuple[Rows, Factored]:
        """Return the solution from its `start`, with the factors as it leaves them."""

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
        return progress.X, (factors, progress.cache._replace(kept=progress.newton.kept))
