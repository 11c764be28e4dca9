"""Kvaerno's methods for mass-matrix DAEs, as diffrax solvers."""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, TypeAlias

import diffrax
import equinox as eqx
import jax.numpy as jnp
import numpy as np

from ._newton import rms
from ._problem import AbstractDAE, AbstractFactors, Count, Flag, Scalar, Vector
from ._stages import Cache, Progress, begin_stages, solve_stages
from ._step import Step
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
    """What a step leaves for the next: the last slope and `f`, its piece, and the cache."""

    slope: Vector
    rhs: Vector
    piece: Count
    cache: Cache

    @staticmethod
    def after(progress: Progress, piece: Count) -> "Carried":
        cache = Cache(progress.newton.kept, progress.h, progress.free)
        return Carried(progress.K[-1], progress.newton.aux, piece, cache)


State: TypeAlias = tuple[AbstractFactors, Carried]


class AbstractKvaerno(diffrax.AbstractAdaptiveSolver[State]):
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

    def init(self, terms: Any, t0: Any, t1: Any, y0: Vector, args: Any) -> State:
        return self.blank(terms.term, t0, y0)

    def blank(self, term: DAETerm, t: Scalar, y: Vector) -> State:
        """Return the state from which the next step restarts."""
        equations = term.dae.equations(term.dae.piece(t))
        step = Step.begin(self.tableau, equations, t, t, y, jnp.array(True))
        factors, cache = Cache.blank(step)
        return factors, Carried(jnp.zeros_like(y), jnp.zeros_like(y), -jnp.ones((), int), cache)

    def begin(
        self, term: DAETerm, piece: Count, t0: Scalar, h: Scalar, y0: Vector, carried: Carried
    ) -> Step:
        """Set up a step, which restarts if the one before was in another piece."""
        equations = term.dae.equations(piece)
        return Step.begin(self.tableau, equations, t0, h, y0, piece != carried.piece)

    @eqx.filter_jit  # diffrax and the derivatives trace a step several times.
    def advance(
        self,
        term: DAETerm,
        piece: Count,
        t0: Scalar,
        h: Scalar,
        y0: Vector,
        state: State,
        wanted: Flag,
    ) -> tuple[Step, AbstractFactors, Progress]:
        """Solve the stages of a step."""
        factors, carried = state
        step = self.begin(term, piece, t0, h, y0, carried)
        progress = begin_stages(
            step, term.weights(y0), carried.slope, carried.rhs, carried.cache, wanted
        )
        factors, progress = solve_stages(step, term.weights(y0), factors, progress)
        return progress.of(step), factors, progress

    def step(
        self,
        terms: Any,
        t0: Any,
        t1: Any,
        y0: Vector,
        args: Any,
        solver_state: State,
        made_jump: Any,
    ) -> tuple[Vector, Vector, dict[str, Any], State, diffrax.RESULTS]:
        term = terms.term
        wanted = (t1 > t0) | (solver_state[1].piece < 0)
        piece = term.dae.piece((t0 + t1) / 2)
        step, factors, progress = self.advance(term, piece, t0, t1 - t0, y0, solver_state, wanted)
        dense = {"coefficients": step.curve(progress.K, np.arange(len(y0)))}
        error = estimate_error(step, factors, progress, term.weights(y0))
        codes: Any = diffrax.RESULTS
        converged = progress.newton.search.converged
        result = codes.where(converged, codes.successful, codes.nonlinear_divergence)
        return step.end(progress.K), error, dense, (factors, Carried.after(progress, piece)), result


def estimate_error(
    step: Step, factors: AbstractFactors, progress: Progress, weights: Vector
) -> Vector:
    """Return the local error; after a failed iteration, its residual made too large to accept."""
    K, (search, kept, residual, rhs, _) = progress.K, progress.newton
    mass = jnp.where(step.free, step.equations.mass, 1)
    error = step.error(K)
    if kept.regime.size:
        error = jnp.where(progress.cornered, step.roughness(K), error)
    # The factors filter out the stiff modes, which the method damps whatever the step.
    error = jnp.abs(factors.solve(mass * error))
    if step.bounds is not None:
        (lower, upper), y1 = step.bounds, step.end(K)
        overshoot = jnp.maximum(jnp.maximum(lower - y1, y1 - upper), 0)
        inward = jnp.maximum(jnp.where(step.y0 >= upper, -rhs, rhs), 0)
        missed = 0.5 * step.h * inward / (step.equations.mass + step.h)
        held = step.equations.active() & ~step.free & (lower < upper)
        # Such an error sits in one unknown, so the mean over all of them must not dilute it.
        error += (overshoot + jnp.where(held, missed, 0)) * len(y1) ** 0.5
    residual = jnp.abs(residual) + 1e-30
    size = rms(residual * weights)
    failure = jnp.where(jnp.isfinite(size), 1e3 * residual / size, residual)
    return jnp.where(search.converged, error, failure)


class Kvaerno3(AbstractKvaerno):
    """Kvaerno's method of order 3, with 4 stages and an embedded method of order 2."""

    tableau: ClassVar[Tableau] = Tableau(diffrax.Kvaerno3.tableau, order=3)


class Kvaerno4(AbstractKvaerno):
    """Kvaerno's method of order 4, with 5 stages and an embedded method of order 3."""

    tableau: ClassVar[Tableau] = Tableau(diffrax.Kvaerno4.tableau, order=4)


class Kvaerno5(AbstractKvaerno):
    """Kvaerno's method of order 5, with 7 stages and an embedded method of order 4."""

    tableau: ClassVar[Tableau] = Tableau(diffrax.Kvaerno5.tableau, order=5)
