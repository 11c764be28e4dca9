"""Scatters, sums, products and sines as plain loops, for where XLA cannot call a library for them.

Each rule takes the shapes and the parameters of one JAX operation. It returns a function that
computes the same, or `None` if XLA needs no library for that operation as it is.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, TypeAlias

import jax.numpy as jnp
import numpy as np
from jax import ShapeDtypeStruct, lax
from jaxtyping import Array

Loops: TypeAlias = Callable[..., Array] | None

_SMALL = 256  # Entries, of which XLA takes the sum itself.
_LANES = 64  # Partial sums, which the processor adds side by side.
_VECTORISED = 24  # Entries, from which a series of ours is quicker than the C library.
_QUARTER_TURN = (1.5707963109016418, 1.5893254712295857e-08, 6.123233995736766e-17)
_UNROLLED = 8  # Terms of a product that are written out.
_LARGEST_PRODUCT = 2**22  # Multiplications, above which a library is worth its call.


class NeedsLibrary(Exception):
    """An operation that has no plain form, or one that would be slow."""


def _scatter(
    combine: Callable[[Array, Array], Array],
    target: ShapeDtypeStruct,
    *_: Any,
    dimension_numbers: Any,
    mode: Any,
    **params: Any,
) -> Loops:
    numbers, rank = dimension_numbers, len(target.shape)

    def loops(operand: Array, indices: Array, updates: Array) -> Array:
        if not updates.size or not operand.size:
            return operand + 0
        points, axes = indices.shape[:-1], numbers.update_window_dims
        columns = dict(zip(numbers.scatter_dims_to_operand_dims, jnp.unstack(indices, axis=-1)))  # noqa: B905
        pairs = zip(
            numbers.operand_batching_dims, numbers.scatter_indices_batching_dims, strict=True
        )
        columns |= {axis: lax.broadcasted_iota(indices.dtype, points, own) for axis, own in pairs}
        flat = {*numbers.inserted_window_dims, *numbers.operand_batching_dims}
        sizes = iter(updates.shape[axis] for axis in axes)
        window = [1 if axis in flat else next(sizes) for axis in range(rank)]
        updates = jnp.moveaxis(updates, axes, range(-len(axes), 0)).reshape(-1, *window)

        def one(operand: Array, point: tuple[dict[int, Array], Array]) -> tuple[Array, None]:
            columns, update = point
            start = [columns.get(axis, jnp.zeros((), indices.dtype)) for axis in range(rank)]
            old = lax.dynamic_slice(operand, start, window, allow_negative_indices=False)
            new = combine(old, update)
            if mode == lax.GatherScatterMode.FILL_OR_DROP:
                for axis, i in columns.items():
                    new = jnp.where((i >= 0) & (i <= operand.shape[axis] - window[axis]), new, old)
            return lax.dynamic_update_slice(operand, new, start, allow_negative_indices=False), None

        return lax.scan(one, operand, ({a: i.ravel() for a, i in columns.items()}, updates))[0]

    return loops


def _fold(operation: Any, x: Array) -> Array:
    """Combine the entries along the first axis, by `jnp.add`, `jnp.maximum` or `jnp.minimum`."""
    if x.size <= _SMALL:
        return operation.reduce(x)
    if len(x) <= _UNROLLED:
        return reduce(operation, jnp.unstack(x))
    group = _LANES // x[0].size
    if group < 2:
        return lax.scan(lambda total, row: (operation(total, row), None), x[0], x[1:])[0]
    whole = len(x) - len(x) % group
    lanes = _fold(operation, x[:whole].reshape(-1, group, *x.shape[1:]))
    return operation.reduce(jnp.concatenate([lanes, x[whole:]]))


def _reduce(operation: Any, operand: ShapeDtypeStruct, *, axes: Any, **_: Any) -> Loops:
    if operand.size <= _SMALL or not axes:
        return None

    def loops(x: Array) -> Array:
        x = jnp.moveaxis(x, axes, range(len(axes)))
        return _fold(operation, x.reshape(-1, *x.shape[len(axes) :])).astype(x.dtype)

    return loops


def _dot(
    left: ShapeDtypeStruct, right: ShapeDtypeStruct, *, dimension_numbers: Any, **params: Any
) -> Loops:
    summed, batch = dimension_numbers
    shapes = left.shape, right.shape
    free = [
        [axis for axis in range(len(shape)) if axis not in (*own, *shared)]
        for shape, own, shared in zip(shapes, summed, batch, strict=True)
    ]
    if (
        len(summed[0]) == 1
        and sorted(map(len, shapes)) == [1, 2]
        and min(*left.shape, *right.shape) > 1
    ):
        return None  # XLA writes its own loop for a matrix times a vector.
    rows, columns = ([shape[i] for i in axes] for shape, axes in zip(shapes, free, strict=True))
    if left.size * math.prod(columns) > _LARGEST_PRODUCT:
        raise NeedsLibrary("dot_general")
    stack, terms = [left.shape[i] for i in batch[0]], math.prod(left.shape[i] for i in summed[0])
    dtype = params["preferred_element_type"] or np.result_type(left.dtype, right.dtype)

    def loops(*operands: Array) -> Array:
        a, b = (
            x.astype(dtype).transpose(*own, *shared, *axes)
            for x, own, shared, axes in zip(operands, summed, batch, free, strict=True)
        )
        a = a.reshape(terms, *stack, *rows, *[1] * len(columns))
        b = b.reshape(terms, *stack, *[1] * len(rows), *columns)
        total = jnp.zeros((*stack, *rows, *columns), dtype)
        if terms <= _UNROLLED:
            total = sum((a[i] * b[i] for i in range(terms)), total)
        elif total.size == 1:
            total = _fold(jnp.add, a * b)
        else:
            total = lax.scan(lambda total, x: (total + x[0] * x[1], None), total, (a, b))[0]
        return total

    return loops


def _sine(quarters: int, x: ShapeDtypeStruct, **_: Any) -> Loops:
    """Return the sine of an angle some quarter turns ahead. The C library's takes one at a time.

    The angle is reduced by a multiple of pi / 2, of which each part times up to 2^26 is exact.
    """
    if x.dtype != np.float64 or x.size < _VECTORISED:
        return None

    def series(x: Array) -> Array:
        turns = jnp.round(x * (2 / math.pi))
        r = reduce(lambda r, part: r - turns * part, _QUARTER_TURN, x)
        sine, cosine = (
            reduce(
                lambda total, n: total * (r * r) + (-1) ** (n // 2) / math.factorial(n), powers, 0.0
            )
            for powers in (range(17, 0, -2), range(16, -1, -2))
        )
        quadrant = turns + quarters - 4 * jnp.floor((turns + quarters) / 4)
        value = jnp.where((quadrant == 1) | (quadrant == 3), cosine, r * sine)
        return jnp.where(quadrant > 1, -value, value)

    return series


AS_LOOPS: dict[str, Callable[..., Loops]] = {
    "scatter": partial(_scatter, lambda _, new: new),
    "scatter-add": partial(_scatter, jnp.add),
    "scatter-max": partial(_scatter, jnp.maximum),
    "scatter-min": partial(_scatter, jnp.minimum),
    "reduce_sum": partial(_reduce, jnp.add),
    "reduce_max": partial(_reduce, jnp.maximum),
    "reduce_min": partial(_reduce, jnp.minimum),
    "dot_general": _dot,
    "sin": partial(_sine, 0),
    "cos": partial(_sine, 1),
}
