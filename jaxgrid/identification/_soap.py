"""SOAP: Adam in the eigenbasis of each matrix's gradient covariances.

N. Vyas et al., arXiv 2409.11321. The two covariances approximate the Gauss-Newton matrix of a
layer, so badly conditioned fits, as those through an ODE are, need far fewer steps than with Adam.
"""

from typing import Any, NamedTuple

import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

_MOMENTUM, _MEMORY, _PERIOD = 0.95, 0.99, 10


class _Moments(NamedTuple):
    """Of one matrix: the mean gradient, its variance in the bases, the covariances, the bases."""

    mean: Array
    variance: Array
    covariances: tuple[Array, Array]
    bases: tuple[Array, Array]


def _blank(w: Array) -> _Moments:
    rows, columns = (jnp.eye(n, dtype=w.dtype) for n in w.shape)
    return _Moments(0 * w, 0 * w, (0 * rows, 0 * columns), (rows, columns))


def _turn(m: _Moments) -> _Moments:
    """Move the bases by one step of orthogonal iteration, and the variance with them."""
    bases = []
    for covariance, basis in zip(m.covariances, m.bases, strict=True):
        turned = covariance @ basis / (jnp.trace(covariance) + 1e-30) + 1e-12 * basis
        order = jnp.argsort(-jnp.sum(basis * turned, axis=0))
        bases.append(jnp.linalg.qr(turned[:, order])[0])
    left, right = ((new.T @ old) ** 2 for new, old in zip(bases, m.bases, strict=True))
    return m._replace(variance=left @ m.variance @ right.T, bases=tuple(bases))


def scale_by_soap() -> optax.GradientTransformation:
    """Precondition the gradients of a pytree of matrices."""

    def init(params: Any) -> Any:
        return jnp.zeros((), jnp.int32), [_blank(w) for w in jax.tree.leaves(params)]

    def update(updates: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        gradients, treedef = jax.tree.flatten(updates)
        count, moments, steps = state[0] + 1, [], []
        age = count.astype(jnp.float32)
        for g, m in zip(gradients, state[1], strict=True):
            left, right = m.bases
            mean = _MOMENTUM * m.mean + (1 - _MOMENTUM) * g
            variance, covariances = jax.tree.map(
                lambda old, new: _MEMORY * old + (1 - _MEMORY) * new,
                (m.variance, m.covariances),
                ((left.T @ g @ right) ** 2, (g @ g.T, g.T @ g)),
            )
            scaled = left.T @ mean @ right / (jnp.sqrt(variance / (1 - _MEMORY**age)) + 1e-12)
            steps.append(left @ scaled @ right.T / (1 - _MOMENTUM**age))
            moments.append(_Moments(mean, variance, covariances, m.bases))
        # Under `vmap`, a condition that each member has for itself would run both branches.
        due = eqxi.unvmap_any((count % _PERIOD == 0) | (count < 4))
        moments = jax.lax.cond(due, lambda: [_turn(m) for m in moments], lambda: moments)
        return jax.tree.unflatten(treedef, steps), (count, moments)

    return optax.GradientTransformation(init, update)
