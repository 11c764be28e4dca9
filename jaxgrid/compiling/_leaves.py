"""Flat lists of arrays, as programs take them."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from ._options import inside_jit

Shape: TypeAlias = jax.ShapeDtypeStruct
Leaves: TypeAlias = Sequence[Any]  # `None` stands for a tangent or a cotangent of zero.


def are_real(shapes: Any) -> list[bool]:
    return [jnp.issubdtype(shape.dtype, jnp.floating) for shape in jax.tree.leaves(shapes)]


def spread(values: Iterable[Any], mask: Iterable[bool]) -> list[Any]:
    """Return the values where `mask` is true, and `None` elsewhere."""
    rest = iter(values)
    return [next(rest) if wanted else None for wanted in mask]


def chosen(values: Iterable[Any], mask: Iterable[bool]) -> list[Any]:
    return [x for x, wanted in zip(values, mask, strict=False) if wanted]


def filled(leaves: Leaves, shapes: Sequence[Shape]) -> list[Any]:
    """Return the leaves with zeros in place of `None`."""
    zeros = jnp.zeros if inside_jit() else np.zeros
    return [
        zeros(s.shape, s.dtype) if x is None else x for x, s in zip(leaves, shapes, strict=True)
    ]


def jvp_of(function: Callable[..., Any], primals: Leaves, tangents: Leaves) -> Any:
    """Return `jax.jvp` in those arguments whose tangent is not `None`."""
    moved = [None if t is None else x for x, t in zip(primals, tangents, strict=True)]
    return jax.jvp(lambda x: function(*eqx.combine(x, list(primals))), (moved,), (list(tangents),))
