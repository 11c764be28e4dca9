"""Simplified Newton iteration with factors that are kept for as long as they serve.

Every loop here has one predicate for a whole `vmap` batch and masks its members by hand. JAX's
own rule would copy the factors on each pass, and a member's iterates stay those of its own run.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import equinox.internal as eqxi
import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap
from jaxtyping import Array

from ._problem import AbstractFactors, Count, Flag, Regime, Scalar, Vector

Tree = TypeVar("Tree")

_SLOW = 0.2  # The factors are renewed when an iteration contracts by less than this.


def select(flag: Flag, new: Tree, old: Tree) -> Tree:
    """Return one of two pytrees."""
    return jax.tree.map(lambda a, b: jnp.where(flag, a, b), new, old)


def rms(x: Vector) -> Scalar:
    return jnp.sqrt(x @ x / len(x))  # XLA's kernel for a mean of a long vector is far slower.


class Kept(NamedTuple):
    """Factors, their regime, how fast the iteration last contracted with them, and work counts."""

    factors: AbstractFactors
    regime: Regime
    rate: Scalar
    factorisations: Count
    iterations: Count

    @staticmethod
    def blank(example: Callable[[], tuple[AbstractFactors, Regime]]) -> "Kept":
        """Return a placeholder with the shapes that `example` gives."""
        factors, regime = jax.tree.map(jnp.zeros_like, jax.eval_shape(example))
        return Kept(factors, regime, jnp.ones(()), jnp.zeros((), int), jnp.zeros((), int))


class Root(NamedTuple):
    """The last iterate, and the residual and its by-product at the one before it."""

    value: Vector
    converged: Flag
    residual: Vector
    aux: Vector
    kept: Kept


def _refactor_all(stale: Flag, factors: AbstractFactors, factor: Any, x: Vector) -> AbstractFactors:
    def body(state: tuple[Flag, AbstractFactors]) -> tuple[Flag, AbstractFactors]:
        return jnp.array(False), select(stale, factor(x), state[1])

    # A loop that runs at most once: unlike `lax.cond`, it does not copy what it passes on.
    return lax.while_loop(lambda state: state[0], body, (eqxi.unvmap_any(stale), factors))[1]


_refactor = custom_vmap(_refactor_all)


@_refactor.def_vmap
def _refactor_batch(size: int, batched: list[Any], *args: Any) -> tuple[AbstractFactors, Any]:
    """In a batch nearly every step has some stale member, so a CPU factors only those, in turn."""

    def expand(is_batched: bool, x: Array) -> Array:
        return x if is_batched else jnp.broadcast_to(x, (size, *x.shape))

    stale, factors = jax.tree.map(expand, tuple(batched[:2]), args[:2])
    if jax.default_backend() == "cpu":
        members = jnp.argsort(~stale)

        def body(j: Count, factors: AbstractFactors) -> AbstractFactors:
            i = members[j]
            factor, x = jax.tree.map(lambda b, x: x[i] if b else x, tuple(batched[2:]), args[2:])
            # An outer `vmap` can run this loop past the stale members of this batch.
            return jax.tree.map(
                lambda a, b: a.at[i].set(jnp.where(stale[i], b, a[i])), factors, factor(x)
            )

        factors = lax.fori_loop(0, eqxi.unvmap_max(stale.sum()), body, factors)
    else:
        axes = jax.tree.map(lambda b: 0 if b else None, batched[2:])
        factors = jax.vmap(_refactor_all, (0, 0, *axes))(stale, factors, *args[2:])
    return factors, jax.tree.map(lambda _: True, factors)


def newton(
    residual: Callable[[Vector], tuple[Vector, Vector, Regime]],
    factor: Callable[[Vector], AbstractFactors],
    size: Callable[[Vector, Vector], Scalar],
    guess: Vector,
    kept: Kept,
    *,
    stale: Flag,
    wanted: Flag,
    renewals: Count | int,
    retreat: tuple[Flag, Vector] | None = None,
) -> Root:
    """Solve `residual(x) = 0`.

    Args:
        residual: The function whose root is sought, with a vector to pass out, and the regime.
            Factors of another regime are renewed: if they are too stiff, the corrections are
            small and look converged.
        factor: Factors its Jacobian at a point. It is a pytree, and closes over no array.
        size: The size of a correction at a point, in units of the error allowed.
        guess: The first iterate.
        kept: Factors from an earlier solve. Their last rate lets one iteration be enough.
        stale: Whether to renew them before the first iteration.
        wanted: If false, `guess` and `kept` come back as they are.
        renewals: How often slow convergence may renew the factors before the solve gives up.
        retreat: Whether to start again, and from where, if the guess is in another regime. An
            unknown that rests on a limit is often predicted on its wrong side.
    """

    def renew(x: Vector, regime: Regime, kept: Kept, stale: Flag) -> Kept:
        factors = _refactor(stale, kept.factors, factor, x)
        regime, rate = select(stale, (regime, jnp.ones(())), (kept.regime, kept.rate))
        return Kept(factors, regime, rate, kept.factorisations + stale, kept.iterations)

    def body(state: Any) -> Any:
        root, running, stale, previous, used, count, may_retreat = state
        r, aux, regime = residual(root.value)
        moved, back = jnp.any(regime != root.kept.regime), False
        if retreat is not None and regime.size:
            back = running & moved & may_retreat
            root = root._replace(value=jnp.where(back, retreat[1], root.value))
            running &= ~back
        still_stale, stale = stale & back, stale | moved
        kept = renew(root.value, regime, root.kept, stale & running)
        correction = kept.factors.solve(r)
        x = root.value - correction
        norm = size(correction, x)
        measured = ~stale & (count > 0)
        # An unmeasured rate is trusted a little less each time, until it is measured again.
        rate = jnp.where(measured, norm / previous, jnp.minimum(2 * kept.rate + 1e-6, 1))
        converged = (norm * rate < 1 - rate) | (norm < 1e-2)
        slow = measured & (rate > _SLOW)
        lost = ~jnp.isfinite(norm) | (count >= 8 * (renewals + 1))
        lost |= slow & (used >= renewals) & (rate > 0.9)
        again = slow & (used < renewals)
        accept = running & jnp.isfinite(norm) & (converged | ~measured | (rate < 1))
        rate = jnp.where(running, jnp.minimum(rate, 1), kept.rate)
        root = Root(
            jnp.where(accept, x, root.value),
            jnp.where(running, converged, root.converged),
            jnp.where(running, r, root.residual),
            jnp.where(running, aux, root.aux),
            kept._replace(rate=rate, iterations=kept.iterations + running),
        )
        count, running = count + running, back | (running & ~converged & ~lost)
        return root, running, again | still_stale, norm, used + again, count, False

    start = Root(guess, jnp.array(True), jnp.zeros_like(guess), jnp.zeros_like(guess), kept)
    zero = jnp.zeros((), int)
    state = (start, wanted, stale, jnp.ones(()), zero, zero, retreat is not None and retreat[0])
    return lax.while_loop(lambda s: eqxi.unvmap_any(s[1]), body, state)[0]
