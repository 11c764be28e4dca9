"""Simplified Newton iteration with factors that are kept for as long as they serve.

Every loop here has one predicate for a whole `vmap` batch and masks its members by hand. JAX's
own rule would copy the factors on each pass, and a member's iterates stay those of its own run.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import equinox.internal as eqxi
import jax.numpy as jnp
from jax import lax

from ._problem import AbstractFactors, Change, Count, Flag, Regime, Scalar, Vector
from ._renewal import renew, select

_SLOW = 0.2  # The factors are renewed when an iteration contracts by less than this.
_NOISE = 64  # Corrections of up to this many times the rounding may not shrink any further.


def rms(x: Vector) -> Scalar:
    return jnp.sqrt(jnp.mean(x * x))


class Kept(NamedTuple):
    """The factors' regime, how fast the iteration last contracted with them, and work counts."""

    regime: Regime
    rate: Scalar
    factorisations: Count
    iterations: Count


class Problem(NamedTuple):
    """The equation `residual(x) = 0`.

    Attributes:
        residual: It also gives a vector to pass out, and the regime. Factors of another regime are
            renewed: if they are too stiff, the corrections are small and look converged.
        factor: Factors its Jacobian at a point. It is a pytree, and closes over no array.
        size: The size of a correction at a point, in units of the error allowed.
        rounding: The size of a correction that changes each unknown in its last bit.
        renewals: How often slow convergence may renew the factors before the solve gives up.
        retreat: Gives a point from which to start again, if the guess is in another regime. An
            unknown that rests on a limit is often predicted on its wrong side.
        transposed: Whether the Jacobian is the transpose of what is factored.
    """

    residual: Callable[[Vector], tuple[Vector, Vector, Regime]]
    factor: Callable[[Vector, Change], AbstractFactors]
    size: Callable[[Vector, Vector], Scalar]
    rounding: Scalar
    renewals: Count | int
    retreat: Callable[[], Vector] | None = None
    transposed: bool = False


class Search(NamedTuple):
    """How far an iteration has come.

    Attributes:
        waiting: Whether it needs new factors before it can go on.
        stale: Whether the factors are out of date, whatever the regime.
        previous: The size of the last correction with these factors, or zero.
        used: The renewals that slow convergence has caused.
        made: The corrections so far.
    """

    value: Vector
    running: Flag
    waiting: Flag
    stale: Flag
    may_retreat: Flag
    converged: Flag
    previous: Scalar
    used: Count
    made: Count

    @staticmethod
    def start(guess: Vector, wanted: Flag, stale: Flag, may_retreat: Flag | bool) -> "Search":
        flags = (jnp.asarray(x) for x in (wanted, False, stale, may_retreat, True))
        return Search(guess, *flags, jnp.zeros(()), *jnp.zeros(2, int))  # pyright: ignore[reportCallIssue]

    def going(self) -> Flag:
        return self.running & ~self.waiting


class Iterate(NamedTuple):
    """A search, and what it found at its last point but one.

    Attributes:
        regime: That for which a waiting search needs factors.
    """

    search: Search
    kept: Kept
    residual: Vector
    aux: Vector
    regime: Regime

    @staticmethod
    def start(search: Search, kept: Kept, aux: Vector) -> "Iterate":
        return Iterate(search, kept, jnp.zeros_like(aux), aux, kept.regime)


def _check(problem: Problem, state: Iterate, regime: Regime) -> tuple[Iterate, Flag]:
    """Retreat or wait if the factors do not suit `regime`. Return also whether they do."""
    search, going = state.search, state.search.going()
    moved, back = jnp.any(regime != state.kept.regime), False
    if problem.retreat is not None and regime.size:
        back = going & moved & search.may_retreat
        search = search._replace(value=jnp.where(back, problem.retreat(), search.value))
    waits = going & (search.stale | (moved ^ back))
    search = search._replace(
        waiting=search.waiting | waits, may_retreat=search.may_retreat & ~going
    )
    regime = jnp.where(going, jnp.where(back, state.kept.regime, regime), state.regime)
    return state._replace(search=search, regime=regime), going & ~waits & ~moved


def look_ahead(problem: Problem, state: Iterate) -> Iterate:
    """Find out whether the next iteration would have to wait, without making it."""
    return _check(problem, state, problem.residual(state.search.value)[2])[0]


def iterate(problem: Problem, factors: AbstractFactors, state: Iterate) -> Iterate:
    """Make one correction, unless the factors do not serve."""
    r, aux, regime = problem.residual(state.search.value)
    correction = factors.solve(r, problem.transposed)
    x = state.search.value - correction
    norm = problem.size(correction, x)
    state, going = _check(problem, state, regime)
    search, kept = state.search, state.kept
    measured = search.previous > 0
    # An unmeasured rate is trusted a little less each time, until it is measured again.
    assumed = jnp.minimum(2 * kept.rate + 1e-6, 1)
    rate = jnp.where(measured, norm / search.previous, assumed)
    noise = measured & (norm < _NOISE * problem.rounding)
    rate = jnp.where(noise, jnp.minimum(rate, jnp.minimum(assumed, _SLOW)), rate)
    converged = (norm * rate < 1 - rate) | (norm < 1e-2) | noise
    slow = going & measured & (rate > _SLOW)
    lost = ~jnp.isfinite(norm) | (search.made >= 8 * (problem.renewals + 1))
    lost |= slow & (search.used >= problem.renewals) & (rate > 0.9)
    again = slow & (search.used < problem.renewals)
    accept = going & jnp.isfinite(norm) & (converged | ~measured | (rate < 1))
    search = search._replace(
        value=jnp.where(accept, x, search.value),
        running=search.running & ~(going & (converged | lost)),
        stale=search.stale | again,
        converged=jnp.where(going, converged, search.converged),
        previous=jnp.where(going, norm, search.previous),
        used=search.used + again,
        made=search.made + going,
    )
    rate = jnp.where(going, jnp.minimum(rate, 1), kept.rate)
    kept = kept._replace(rate=rate, iterations=kept.iterations + going)
    residual, aux = jnp.where(going, r, state.residual), jnp.where(going, aux, state.aux)
    return Iterate(search, kept, residual, aux, state.regime)


def until_waiting(problem: Problem, factors: AbstractFactors, state: Iterate) -> Iterate:
    """Iterate until every search has converged, given up, or needs new factors."""
    return lax.while_loop(
        lambda state: eqxi.unvmap_any(state.search.going()),
        partial(iterate, problem, factors),
        state,
    )


def refactor(
    problem: Problem, factors: AbstractFactors, state: Iterate
) -> tuple[AbstractFactors, Iterate]:
    """Give new factors to the searches that wait for them."""
    search, kept, waiting = state.search, state.kept, state.search.waiting
    change = Change(factors, search.stale, state.regime != kept.regime)
    factors = renew(waiting, problem.factor, search.value, change)
    renewed = Kept(state.regime, jnp.ones(()), kept.factorisations + 1, kept.iterations)
    no = jnp.array(False)
    resumed = search._replace(waiting=no, stale=no, previous=jnp.zeros(()))
    search, kept = select(waiting, (resumed, renewed), (search, kept))
    return factors, state._replace(search=search, kept=kept)
