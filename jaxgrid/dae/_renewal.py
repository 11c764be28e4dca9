"""Renewing the factors of those members of a batch that need it, and of no others."""

from typing import Any, TypeVar

import equinox.internal as eqxi
import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap
from jaxtyping import Array

from ._kernel import in_kernel
from ._problem import AbstractFactors, Change, Count, Flag, Vector

Tree = TypeVar("Tree")

_SHARE = 4  # A batch is factored in chunks of this fraction of its members,
_LEAST_CHUNK = 64  # but of no fewer than this, since a smaller kernel takes just as long.


def select(flag: Flag | bool, new: Tree, old: Tree) -> Tree:
    """Return one of two pytrees."""
    if flag is True:
        return new
    return jax.tree.map(lambda a, b: a if a is b else jnp.where(flag, a, b), new, old)


@custom_vmap
def renew(stale: Flag, factor: Any, x: Vector, change: Change) -> AbstractFactors:
    """Return `factor(x, change)` if `stale`, and otherwise the factors that `change` holds."""

    def body(state: tuple[Flag, AbstractFactors]) -> tuple[Flag, AbstractFactors]:
        arguments = x, change._replace(factors=state[1])
        # Without limiters factorisations are few, and one kernel would not repay its compile.
        new = in_kernel(factor, *arguments) if change.switched.size else factor(*arguments)
        return jnp.array(False), new

    # A loop that runs at most once: unlike `lax.cond`, it does not copy what it passes on.
    return lax.while_loop(lambda state: state[0], body, (stale, change.factors))[1]


@renew.def_vmap
def _renew_batch(size: int, batched: list[Any], *args: Any) -> tuple[AbstractFactors, Any]:
    def expand(is_batched: bool, x: Array) -> Array:
        return x if is_batched else jnp.broadcast_to(x, (size, *x.shape))

    stale, change = expand(batched[0], args[0]), jax.tree.map(expand, batched[3], args[3])
    chunk = min(size, max(_LEAST_CHUNK, size // _SHARE))
    axes = jax.tree.map(lambda b: 0 if b else None, batched[1:3])
    order = jnp.pad(jnp.argsort(~stale), (0, -size % chunk), constant_values=size)
    count = stale.sum()

    def body(j: Count, factors: AbstractFactors) -> AbstractFactors:
        members = lax.dynamic_slice_in_dim(order, j * chunk, chunk)

        def pick(is_batched: bool, x: Array) -> Array:
            return x.at[members].get(mode="clip") if is_batched else x

        own = jax.tree.map(lambda x: pick(True, x), change._replace(factors=factors))
        factor, x = jax.tree.map(pick, tuple(batched[1:3]), args[1:3])
        new = jax.vmap(lambda factor, *rest: factor(*rest), (*axes, 0))(factor, x, own)
        members = jnp.where(j * chunk + jnp.arange(chunk) < count, members, size)
        return jax.tree.map(lambda a, b: a.at[members].set(b, mode="drop"), factors, new)

    factors = lax.fori_loop(0, -(-eqxi.unvmap_max(count) // chunk), body, change.factors)
    return factors, jax.tree.map(lambda _: True, factors)
