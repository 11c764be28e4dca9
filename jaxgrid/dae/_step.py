r"""One step of a stiffly accurate ESDIRK method on `M y' = f(t, y)`.

The unknowns are the stage slopes $K_i$:

$$M K_i = f(t_0 + c_i h, Y_i), \qquad Y_i = y_0 + h \sum_{j \le i} a_{ij} K_j.$$

$K_0$ is the last slope of the step before. Where there is none, a *restart* solves the same
equation with $Y_0 = y_0$ on differential rows and $Y_0 = y_0 + K_0$ on algebraic ones. That gives
the slopes of the first and the jump of the second at once, and it lets one copy of the
factorisation and of the iteration serve the whole program, which keeps compiles short.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from ._indexing import take
from ._problem import (
    AbstractEquations,
    AbstractFactors,
    Change,
    Count,
    Flag,
    Mask,
    Matrix,
    Regime,
    Scalar,
    Vector,
)
from ._tableau import Tableau, polynomial

SHORTEST = 1e-13  # A step of no length, up to a break at the very start, is taken as this long.


def _table(coefficients: Float[np.ndarray, "..."]) -> Array:
    """JAX remembers the type that it gave a NumPy array, even once the precision has changed."""
    return jnp.asarray(coefficients.copy())


class Step(eqx.Module):
    """A step as an explicit function of its stage slopes `K`, for solving and differentiating.

    Attributes:
        y0: The state at `t0`, inside its bounds.
        restart: Whether stage 0 is solved for.
        free: The unknowns that move in this step: active, and not held at a bound.
        bounds: The non-windup bounds at its start.
        watched: In a replay: any guards, and their part of the state.
    """

    equations: AbstractEquations
    t0: Scalar
    h: Scalar
    y0: Vector
    restart: Flag
    free: Mask
    bounds: tuple[Vector, Vector] | None
    tableau: Tableau = eqx.field(static=True)
    watched: Any = None

    @staticmethod
    def begin(
        tableau: Tableau,
        equations: AbstractEquations,
        t0: Scalar,
        h: Scalar,
        y: Vector,
        restart: Flag,
        free: Mask | None = None,
    ) -> "Step":
        """Set up the step of length `h` from `t0`, putting `y` back inside its bounds."""
        bounds = equations.bounds(t0, y)
        if bounds is not None:
            y = jnp.where(y < bounds[0], bounds[0], jnp.where(y > bounds[1], bounds[1], y))
        h = h + lax.stop_gradient(jnp.maximum(SHORTEST - h, 0))
        free = equations.active() if free is None else free
        return Step(equations, t0, h, y, restart, free, lax.stop_gradient(bounds), tableau)

    def holding(self, rhs: Vector) -> "Step":
        """Return the step without the unknowns that `rhs` pushes against their bounds."""
        if self.bounds is None:
            return self
        held = ((self.y0 <= self.bounds[0]) & (rhs < 0)) | ((self.y0 >= self.bounds[1]) & (rhs > 0))
        return replace(self, free=self.equations.active() & ~held)

    def _jumps(self) -> Mask:
        return self.restart & (self.equations.mass == 0)

    def _combine(self, weights: Any, K: Float[Array, "stages n"]) -> Array:
        """Return `weights @ K`, leaving out what `K[0]` holds that is no slope."""
        first, *later = jnp.unstack(K)
        slopes = [jnp.where(self.free & ~self._jumps(), first, 0), *later]
        # Written out, the product fuses with its neighbours.
        return sum(weights[..., i, None] * slope for i, slope in enumerate(slopes))  # pyright: ignore[reportReturnType]

    def start(self, K: Float[Array, "stages n"]) -> Vector:
        """Return the consistent state at `t0`."""
        return self.y0 + jnp.where(self._jumps(), K[0], 0)

    def jump(self, K: Float[Array, "stages n"]) -> Vector:
        """Return how far the algebraic unknowns have jumped at `t0`."""
        return jnp.where(self._jumps() & self.equations.active(), K[0], 0)

    def stage(self, i: Count, K: Float[Array, "stages n"]) -> "Stage":
        """Return the equation of stage `i`, given the slopes before it."""
        tableau = self.tableau
        known = jnp.where(self._jumps(), K[0], 0) + self.h * self._combine(
            _table(self.tableau.lower)[i], K
        )
        # What stage 0 finds on an algebraic row is a jump, which no change of its mass multiplies.
        mass = jnp.where((i == 0) & (self.equations.mass == 0), 0, self.equations.mass)
        return Stage(
            self.equations,
            self.t0 + self.h * _table(self.tableau.nodes)[i],
            self.y0,
            jnp.where(i == 0, 0, known),
            jnp.where(i == 0, (self.equations.mass == 0).astype(float), self.h * tableau.gamma),
            jnp.where(i == 0, self.equations.active(), self.free),
            mass,
        )

    def points(self, K: Float[Array, "stages n"]) -> tuple[Array, Float[Array, "stages n"]]:
        """Return the times and the points of all stages."""
        tableau = self.tableau
        moved = self.h * self._combine(_table(tableau.full), K)
        return self.t0 + self.h * _table(tableau.nodes), self.start(K) + moved

    def pulled(self, i: Count, cotangents: Float[Array, "stages n"]) -> Vector:
        """Return the cotangent of slope `i`, from those of the later stages' points."""
        weights, first = self.h * _table(self.tableau.lower.T)[i], (i == 0) & self._jumps()
        total = sum(
            jnp.where(first, 1, weights[j]) * x for j, x in enumerate(jnp.unstack(cotangents))
        )
        return jnp.where((i > 0) | self.free | first, total, 0)

    def predict(self, i: Count, K: Float[Array, "stages n"]) -> Vector:
        return self._combine(_table(self.tableau.predictor)[i], K)

    def retreat(self, i: Count, K: Float[Array, "stages n"]) -> Vector:
        """Return the slope that puts stage `i` where the stage before it is."""
        return self._combine(_table(self.tableau.standstill)[i], K)

    def end(self, K: Float[Array, "stages n"]) -> Vector:
        """Return the state at the end of the step."""
        return self.start(K) + self.h * self._combine(self.tableau.solution, K)

    def _powers(self, K: Float[Array, "stages n"]) -> Float[Array, "4 stages"]:
        tableau = self.tableau
        # After a restart, algebraic rows have no first slope, and that of stiff rows is far too
        # steep to interpolate with. The stage values give one that suits both.
        first, last = np.eye(len(K))[[0, -1]]
        k0 = jnp.where(self.restart, _table(tableau.first_slope), first)
        q, mean = jnp.where(self.restart, 0, _table(tableau.quartic)), _table(tableau.solution)
        return jnp.stack([k0, 3 * mean - 2 * k0 - last + q, k0 + last - 2 * mean - 2 * q, q])

    def curve(
        self, K: Float[Array, "stages n"], saved: Int[np.ndarray, " saved"]
    ) -> Float[Array, "5 saved"]:
        """Return the coefficients of the dense output of some unknowns."""
        rises = self.h * self._combine(self._powers(K), K)
        return take(jnp.vstack([self.start(K), rises]).T, saved).T

    def at(self, K: Float[Array, "stages n"], share: Scalar) -> Vector:
        """Return the dense output at a share of the step."""
        return self.start(K) + self.h * self._combine(share * polynomial(self._powers(K), share), K)

    def sampled(
        self, K: Float[Array, "stages n"], saved: tuple[int, ...], filtered: Array | None
    ) -> Float[Array, "5 saved"]:
        """Return `curve`, where positions past the unknowns stand for the filters' outputs."""
        index, n = np.asarray(saved, int), len(self.y0)
        if filtered is None or not (own := index < n).size or own.all():
            return self.curve(K, index)
        both = jnp.hstack([self.curve(K, index[own]), filtered])
        return take(both.T, np.where(own, np.cumsum(own) - 1, own.sum() + index - n)).T

    def error(self, K: Float[Array, "stages n"]) -> Vector:
        """Return the difference between the two embedded solutions."""
        return self.h * self._combine(self.tableau.error, K)

    def roughness(self, K: Float[Array, "stages n"]) -> Vector:
        """Return a bound on the error of a step over a corner, which `error` can miss."""
        return self.h * jnp.sqrt(sum(x * x for x in self._combine(self.tableau.unsmooth, K)))


class Stage(eqx.Module):
    """`M k = f(t, origin + base + scale k)` on the free rows, and `k = 0` on the others."""

    equations: AbstractEquations
    t: Scalar
    origin: Vector
    base: Vector
    scale: Vector
    free: Mask
    masses: Vector

    def mass(self) -> Vector:
        return jnp.where(self.free, self.masses, 1)

    def point(self, k: Vector) -> Vector:
        return self.origin + (self.base + self.scale * k)

    def evaluate(self, k: Vector, point: Vector | None = None) -> tuple[Vector, Vector, Regime]:
        """Return the residual, `f`, and the regime."""
        f, regime = self.equations.rhs_and_regime(self.t, self.point(k) if point is None else point)
        return self.mass() * k - jnp.where(self.free, f, 0), f, regime

    def evaluate_smoothly(self, k: Vector) -> tuple[Vector, Vector, Regime]:
        """Return `evaluate`, corrected to first order for the rounding of the point.

        In single precision a speed near 1 pu moves in steps of 1e-7, which a stabiliser and an
        exciter amplify beyond the tolerance. Newton's method would not converge on those steps.
        """
        point = lax.optimization_barrier(self.point(k))
        lost = (self.base + self.scale * k) - (point - self.origin)
        rhs = partial(self.equations.rhs_and_regime, self.t)
        f, change, regime = jax.jvp(rhs, (point,), (lost,), has_aux=True)
        return self.mass() * k - jnp.where(self.free, f + change, 0), f, regime

    @eqx.filter_jit  # It is the largest trace, and every sweep asks for it twice.
    def factor(self, k: Vector, change: Change | None = None) -> AbstractFactors:
        matrix = Matrix(self.mass(), self.free, self.scale)
        return self.equations.factor(self.t, self.point(k), matrix, change)
