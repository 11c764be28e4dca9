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

from ._problem import AbstractFactors, Count, Flag, Scalar, Vector

Tree = TypeVar("Tree")

_SLOW = 0.2  # The factors are renewed when an iteration contracts by less than this.


def select(flag: Flag, new: Tree, old: Tree) -> Tree:
    """Return one of two pytrees."""
    return jax.tree.map(lambda a, b: jnp.where(flag, a, b), new, old)


def rms(x: Vector) -> Scalar:
    return jnp.sqrt(jnp.mean(x * x))


class Kept(NamedTuple):
    """Factors, how fast the iteration last contracted with them, and work counts."""

    factors: AbstractFactors
    rate: Scalar
    factorisations: Count
    iterations: Count

    @staticmethod
    def blank(factor: Callable[[], AbstractFactors]) -> "Kept":
        """Return a placeholder with the shapes that `factor` gives."""
        zeros = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), jax.eval_shape(factor))
        return Kept(zeros, jnp.ones(()), jnp.zeros((), int), jnp.zeros((), int))


class Root(NamedTuple):
    """The last iterate, and the residual and its by-product at the one before it."""

    value: Vector
    converged: Flag
    residual: Vector
    aux: Vector
    kept: Kept


def newton(
    residual: Callable[[Vector], tuple[Vector, Vector]],
    factor: Callable[[Vector], AbstractFactors],
    size: Callable[[Vector, Vector], Scalar],
    guess: Vector,
    kept: Kept,
    *,
    stale: Flag,
    wanted: Flag,
    renewals: Count | int,
) -> Root:
    """Solve `residual(x) = 0`.

    Args:
        residual: The function whose root is sought, with a vector to pass out beside it.
        factor: Factors its Jacobian at a point.
        size: The size of a correction at a point, in units of the error allowed.
        guess: The first iterate.
        kept: Factors from an earlier solve. Their last rate lets one iteration be enough.
        stale: Whether to renew them before the first iteration.
        wanted: If false, `guess` and `kept` come back as they are.
        renewals: How often slow convergence may renew the factors before the solve gives up.
    """

    def renew(x: Vector, kept: Kept, stale: Flag) -> Kept:
        def body(state: tuple[Flag, AbstractFactors]) -> tuple[Flag, AbstractFactors]:
            return jnp.array(False), select(stale, factor(x), state[1])

        # A loop that runs at most once: unlike `lax.cond`, it does not copy what it passes on.
        _, factors = lax.while_loop(lambda s: s[0], body, (eqxi.unvmap_any(stale), kept.factors))
        rate = jnp.where(stale, 1.0, kept.rate)
        return Kept(factors, rate, kept.factorisations + stale, kept.iterations)

    def body(state: Any) -> Any:
        root, running, stale, previous, used, count = state
        kept = renew(root.value, root.kept, stale & running)
        r, aux = residual(root.value)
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
        return root, running & ~converged & ~lost, again, norm, used + again, count + 1

    start = Root(guess, jnp.array(True), jnp.zeros_like(guess), jnp.zeros_like(guess), kept)
    zero = jnp.zeros((), int)
    state = (start, wanted, stale, jnp.ones(()), zero, zero)
    return lax.while_loop(lambda s: eqxi.unvmap_any(s[1]), body, state)[0]
