"""Kvaerno's methods for mass-matrix DAEs, as diffrax solvers."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import diffrax
import equinox as eqx
import jax.numpy as jnp

from ._newton import rms
from ._problem import AbstractDAE, Count, Flag, Scalar, Vector
from ._step import Cache, Solved, Step, solve_stages
from ._tableau import Curve, Tableau


class DAETerm(diffrax.AbstractTerm):
    """A DAE and its tolerances, as `diffrax.diffeqsolve` takes them."""

    dae: AbstractDAE
    rtol: Scalar
    atol: Scalar

    def weights(self, y: Vector) -> Vector:
        """Return one over the error allowed in each unknown."""
        return 1 / (self.atol + self.rtol * jnp.abs(y))

    def vf(self, t: Any, y: Vector, args: Any) -> Vector:
        return self.dae.equations(self.dae.piece(jnp.asarray(t))).rhs(t, y)

    def contr(self, t0: Any, t1: Any, **kwargs: Any) -> Scalar:
        return t1 - t0

    def prod(self, vf: Vector, control: Scalar) -> Vector:
        return vf * control


class Carried(NamedTuple):
    """What a step leaves for the next: the last slope and `f`, its piece, and the factors."""

    slope: Vector
    rhs: Vector
    piece: Count
    cache: Cache


class AbstractKvaerno(diffrax.AbstractAdaptiveSolver[Carried]):
    """An L-stable, stiffly accurate ESDIRK method for a `DAETerm`, forward in time.

    Steps must end on the DAE's breaks, as they do under `integrate`, which also supplies the
    derivatives.
    """

    term_structure: ClassVar = diffrax.AbstractTerm
    interpolation_cls: ClassVar[Callable[..., diffrax.AbstractLocalInterpolation]] = Curve
    tableau: eqx.AbstractClassVar[Tableau]

    def order(self, terms: Any) -> int:
        return self.tableau.order

    def func(self, terms: Any, t0: Any, y0: Vector, args: Any) -> Vector:
        return terms.vf(t0, y0, args)

    def init(self, terms: Any, t0: Any, t1: Any, y0: Vector, args: Any) -> Carried:
        return self.blank(terms.term, t0, y0)

    def blank(self, term: DAETerm, t: Scalar, y: Vector) -> Carried:
        """Return the state from which the next step restarts."""
        equations = term.dae.equations(term.dae.piece(t))
        step = Step.begin(self.tableau, equations, t, t, y, jnp.array(True))
        return Carried(jnp.zeros_like(y), jnp.zeros_like(y), -jnp.ones((), int), Cache.blank(step))

    @eqx.filter_jit  # diffrax and the derivatives trace a step several times.
    def advance(
        self, term: DAETerm, t0: Scalar, t1: Scalar, y0: Vector, carried: Carried, wanted: Flag
    ) -> tuple[Solved, Carried]:
        """Solve the stages of the step from `t0` to `t1`."""
        piece = term.dae.piece((t0 + t1) / 2)
        equations = term.dae.equations(piece)
        step = Step.begin(self.tableau, equations, t0, t1, y0, piece != carried.piece)
        weights = term.weights(y0)
        solved = solve_stages(step, carried.slope, carried.rhs, carried.cache, weights, wanted)
        return solved, Carried(solved.K[-1], solved.rhs, piece, solved.cache)

    def step(
        self,
        terms: Any,
        t0: Any,
        t1: Any,
        y0: Vector,
        args: Any,
        solver_state: Carried,
        made_jump: Any,
    ) -> tuple[Vector, Vector, dict[str, Any], Carried, diffrax.RESULTS]:
        term = terms.term
        wanted = (t1 > t0) | (solver_state.piece < 0)
        solved, carried = self.advance(term, t0, t1, y0, solver_state, wanted)
        y1, curve = solved.step.end(solved.K), solved.step.curve(solved.K)
        error = _estimate_error(solved, y1, term.weights(y0))
        codes: Any = diffrax.RESULTS
        result = codes.where(solved.converged, codes.successful, codes.nonlinear_divergence)
        return y1, error, {"coefficients": curve}, carried, result


@eqx.filter_jit
def _estimate_error(solved: Solved, y1: Vector, weights: Vector) -> Vector:
    """Return the local error; after a failed iteration, its residual made too large to accept."""
    step = solved.step
    mass = jnp.where(step.free, step.equations.mass, 1)
    error = step.error(solved.K)
    if solved.cache.kept.regime.size:
        error = jnp.where(solved.cornered, step.roughness(solved.K), error)
    # The factors filter out the stiff modes, which the method damps whatever the step.
    error = jnp.abs(solved.cache.kept.factors.solve(mass * error))
    bounds = step.equations.bounds(step.t0, step.y0)
    if bounds is not None:
        lower, upper = bounds
        overshoot = jnp.maximum(jnp.maximum(lower - y1, y1 - upper), 0)
        inward = jnp.maximum(jnp.where(step.y0 >= upper, -solved.rhs, solved.rhs), 0)
        missed = 0.5 * step.h * inward / (step.equations.mass + step.h)
        held = step.equations.active() & ~step.free & (lower < upper)
        # Such an error sits in one unknown, so the mean over all of them must not dilute it.
        error += (overshoot + jnp.where(held, missed, 0)) * len(y1) ** 0.5
    residual = jnp.abs(solved.residual) + 1e-30
    size = rms(residual * weights)
    failure = jnp.where(jnp.isfinite(size), 1e3 * residual / size, residual)
    return jnp.where(solved.converged, error, failure)


class Kvaerno3(AbstractKvaerno):
    """Kvaerno's method of order 3, with 4 stages and an embedded method of order 2."""

    tableau: ClassVar[Tableau] = Tableau(diffrax.Kvaerno3.tableau, order=3)


class Kvaerno4(AbstractKvaerno):
    """Kvaerno's method of order 4, with 5 stages and an embedded method of order 3."""

    tableau: ClassVar[Tableau] = Tableau(diffrax.Kvaerno4.tableau, order=4)


class Kvaerno5(AbstractKvaerno):
    """Kvaerno's method of order 5, with 7 stages and an embedded method of order 4."""

    tableau: ClassVar[Tableau] = Tableau(diffrax.Kvaerno5.tableau, order=5)
