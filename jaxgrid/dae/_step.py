r"""One step of a stiffly accurate ESDIRK method on `M y' = f(t, y)`.

The unknowns are the stage slopes $K_i$:

$$M K_i = f(t_0 + c_i h, Y_i), \qquad Y_i = y_0 + h \sum_{j \le i} a_{ij} K_j.$$

$K_0$ is the last slope of the step before. Where there is none, a *restart* solves the same
equation with $Y_0 = y_0$ on differential rows and $Y_0 = y_0 + K_0$ on algebraic ones. That gives
the slopes of the first and the jump of the second at once, and it lets one copy of the
factorisation and of the iteration serve the whole program, which keeps compiles short.
"""

from typing import Any, NamedTuple

import equinox as eqx
import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from ._newton import Kept, newton, rms
from ._problem import AbstractEquations, AbstractFactors, Count, Flag, Mask, Regime, Scalar, Vector
from ._tableau import Tableau

_SHORTEST = 1e-13  # A step of no length, up to a break at the very start, is taken as this long.
_NEWTON_TOLERANCE = 0.03  # Error left in a stage, as a share of the tolerance.


class Step(eqx.Module):
    """A step as an explicit function of its stage slopes `K`, for solving and differentiating.

    Attributes:
        y0: The state at `t0`, inside its bounds.
        restart: Whether stage 0 is solved for.
        free: The unknowns that move in this step: active, and not held at a bound.
    """

    equations: AbstractEquations
    t0: Scalar
    h: Scalar
    y0: Vector
    restart: Flag
    free: Mask
    tableau: Tableau = eqx.field(static=True)

    @staticmethod
    def begin(
        tableau: Tableau,
        equations: AbstractEquations,
        t0: Scalar,
        t1: Scalar,
        y: Vector,
        restart: Flag,
        free: Mask | None = None,
    ) -> "Step":
        """Set up the step from `t0` to `t1`, putting `y` back inside its bounds."""
        bounds = equations.bounds(t0, y)
        if bounds is not None:
            y = jnp.where(y < bounds[0], bounds[0], jnp.where(y > bounds[1], bounds[1], y))
        h = t1 - t0
        h = h + lax.stop_gradient(jnp.maximum(_SHORTEST - h, 0))
        free = equations.active() if free is None else free
        return Step(equations, t0, h, y, restart, free, tableau)

    def _jumps(self) -> Mask:
        return self.restart & (self.equations.mass == 0)

    def _combine(self, weights: Any, K: Float[Array, "stages n"]) -> Array:
        """Return `weights @ K`, leaving out what `K[0]` holds that is no slope."""
        slopes = (np.arange(len(K)) > 0)[:, None] | (self.free & ~self._jumps())
        return weights @ jnp.where(slopes, K, 0)

    def start(self, K: Float[Array, "stages n"]) -> Vector:
        """Return the consistent state at `t0`."""
        return self.y0 + jnp.where(self._jumps(), K[0], 0)

    def stage(self, i: Count, K: Float[Array, "stages n"]) -> "Stage":
        """Return the equation of stage `i`, given the slopes before it."""
        tableau = self.tableau
        known = self.start(K) + self.h * self._combine(jnp.asarray(tableau.lower)[i], K)
        return Stage(
            self.equations,
            self.t0 + self.h * jnp.asarray(tableau.nodes)[i],
            jnp.where(i == 0, self.y0, known),
            jnp.where(i == 0, (self.equations.mass == 0).astype(float), self.h * tableau.gamma),
            jnp.where(i == 0, self.equations.active(), self.free),
        )

    def predict(self, i: Count, K: Float[Array, "stages n"]) -> Vector:
        return self._combine(jnp.asarray(self.tableau.predictor)[i], K)

    def retreat(self, i: Count, K: Float[Array, "stages n"]) -> Vector:
        """Return the slope that puts stage `i` where the stage before it is."""
        return self._combine(jnp.asarray(self.tableau.standstill)[i], K)

    def end(self, K: Float[Array, "stages n"]) -> Vector:
        """Return the state at the end of the step."""
        return self.start(K) + self.h * self._combine(self.tableau.solution, K)

    def curve(self, K: Float[Array, "stages n"]) -> Float[Array, "5 n"]:
        """Return the coefficients of the dense output."""
        tableau = self.tableau
        # After a restart, algebraic rows have no first slope, and that of stiff rows is far too
        # steep to interpolate with. The stage values give one that suits both.
        first, last = np.eye(len(K))[[0, -1]]
        k0 = jnp.where(self.restart, tableau.first_slope, first)
        q, mean = jnp.where(self.restart, 0, tableau.quartic), tableau.solution
        powers = jnp.stack([k0, 3 * mean - 2 * k0 - last + q, k0 + last - 2 * mean - 2 * q, q])
        return jnp.vstack([self.start(K), self.h * self._combine(powers, K)])

    def error(self, K: Float[Array, "stages n"]) -> Vector:
        """Return the difference between the two embedded solutions."""
        return self.h * self._combine(self.tableau.error, K)

    def roughness(self, K: Float[Array, "stages n"]) -> Vector:
        """Return a bound on the error of a step over a corner, which `error` can miss."""
        return self.h * jnp.sqrt(sum(x * x for x in self._combine(self.tableau.unsmooth, K)))


class Stage(eqx.Module):
    """`M k = f(t, base + scale k)` on the free rows, and `k = 0` on the others."""

    equations: AbstractEquations
    t: Scalar
    base: Vector
    scale: Vector
    free: Mask

    def mass(self) -> Vector:
        return jnp.where(self.free, self.equations.mass, 1)

    def point(self, k: Vector) -> Vector:
        return self.base + self.scale * k

    def evaluate(self, k: Vector, point: Vector | None = None) -> tuple[Vector, Vector, Regime]:
        """Return the residual, `f`, and the regime."""
        f, regime = self.equations.rhs_and_regime(self.t, self.point(k) if point is None else point)
        return self.mass() * k - jnp.where(self.free, f, 0), f, regime

    @jax.jit  # It is the largest trace, and every sweep asks for it twice.
    def factor(self, k: Vector) -> AbstractFactors:
        return self.equations.factor(self.t, self.point(k), self.mass(), self.free, self.scale)


class Cache(NamedTuple):
    """Kept factors, and the step length and free set that they were made for."""

    kept: Kept
    h: Scalar
    free: Mask

    @staticmethod
    def blank(step: Step) -> "Cache":
        stage = Stage(step.equations, step.t0, step.y0, step.y0, step.free)
        kept = Kept.blank(lambda: (stage.factor(step.y0), stage.evaluate(step.y0)[2]))
        return Cache(kept, -jnp.ones(()), step.free)

    def prepare(self, step: Step, i: Count, wanted: Flag) -> tuple["Cache", Flag]:
        """Return the cache as stage `i` leaves it, and whether that stage must renew it."""
        h = jnp.where(i == 0, -1.0, step.h)
        stale = (i == 0) | (jnp.abs(self.h - h) > 1e-3 * h) | jnp.any(self.free != step.free)
        stale &= wanted
        free = jnp.where(stale, step.free, self.free)
        return Cache(self.kept, jnp.where(stale, h, self.h), free), stale


class Solved(NamedTuple):
    """A step with its free set decided, its slopes, and how the last stage solved for ended.

    Attributes:
        cornered: Whether its stages lie in more than one regime.
    """

    step: Step
    K: Float[Array, "stages n"]
    cache: Cache
    converged: Flag
    residual: Vector
    rhs: Vector
    cornered: Flag


def solve_stages(
    step: Step, slope: Vector, rhs: Vector, cache: Cache, weights: Vector, wanted: Flag
) -> Solved:
    """Solve every stage of a step.

    Args:
        step: As `Step.begin` gives it.
        slope: The last slope of the step before; unused in a restart.
        rhs: `f` at the end of the step before, which says who pushes against a bound.
        cache: The factors of the step before.
        weights: One over the error allowed in each unknown.
        wanted: False for a member of a batch that has nothing left to do.
    """
    bounds = step.equations.bounds(step.t0, step.y0)

    def hold(rhs: Vector) -> Step:
        if bounds is None:
            return step
        held = ((step.y0 <= bounds[0]) & (rhs < 0)) | ((step.y0 >= bounds[1]) & (rhs > 0))
        return eqx.tree_at(lambda s: s.free, step, step.free & ~held)

    def body(i: Count, state: Any) -> Any:
        K, cache, converged, residual, first_rhs, last_rhs, cornered = state
        held = hold(first_rhs)
        stage = held.stage(i, K)
        needed = wanted & converged & (step.restart | (i > 0))
        cache, stale = cache.prepare(held, i, needed)
        # The slopes of a restart move no unknown yet, so they count as the step will use them.
        reach = jnp.where(stage.scale == 0, step.h, stage.scale) * weights / _NEWTON_TOLERANCE
        root = newton(
            stage.evaluate,
            jax.tree_util.Partial(Stage.factor, stage),
            lambda correction, _: rms(correction * reach),
            held.predict(i, K),
            cache.kept,
            stale=stale,
            wanted=needed,
            renewals=jnp.where(i == 0, 10, 1),
            retreat=(i > 0, held.retreat(i, K)),
        )
        return (
            K.at[i].set(jnp.where(needed, root.value, K[i])),
            cache._replace(kept=root.kept),
            converged & root.converged,
            jnp.where(needed, root.residual, residual),
            jnp.where(needed & (i == 0), root.aux, first_rhs),
            jnp.where(needed, root.aux, last_rhs),
            cornered | ((i > 0) & jnp.any(root.kept.regime != cache.kept.regime)),
        )

    K = jnp.zeros((step.tableau.stages, len(slope))).at[0].set(slope)
    state = (K, cache, jnp.array(True), jnp.zeros_like(slope), rhs, rhs, jnp.array(False))
    state = lax.fori_loop(first_stage(step, wanted), step.tableau.stages, body, state)
    K, cache, converged, residual, first_rhs, last_rhs, cornered = state
    return Solved(hold(first_rhs), K, cache, converged, residual, last_rhs, cornered)


def first_stage(step: Step, wanted: Flag) -> Count:
    """Return the first stage that any member of a batch has to solve for."""
    return jnp.where(eqxi.unvmap_any(step.restart & wanted), 0, 1)
