"""Linear algebra for elements that touch each other only through a few shared unknowns.

The unknowns are `y = [local, shared]`. Each element owns some local unknowns and has *ports*:
copies of shared unknowns, each paired with a contribution to that unknown's equation. A model
is then one function from `[local, ports]` to `[local rows, contributions]`, whose Jacobian is
block diagonal. A handful of directional derivatives give every block, each block is inverted on
its own, and what is left is the Schur complement on the shared unknowns.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ._border import DenseBorder, SparseBorder
from ._inverse import invert
from ._problem import AbstractFactors, Mask, Vector

ElementFunction: TypeAlias = Callable[
    [Float[Array, " local"], Float[Array, " ports"]],
    tuple[Float[Array, " local"], Float[Array, " ports"]],
]

# An element that imposes a shared unknown (an ideal voltage source) has a singular block. This
# much is added to the diagonal of algebraic local rows; the iteration removes its effect.
_REGULARISATION = 1e-9
_SPARSE_FROM = 60  # pairs


class Element(NamedTuple):
    """Positions of one element's entries among the local unknowns and among the ports."""

    local: Sequence[int]
    ports: Sequence[int]


class _Bucket(NamedTuple):
    """Elements of like size, padded with -1 to one shape."""

    local: Int[np.ndarray, "elements k"]
    ports: Int[np.ndarray, "elements p"]


def _padded(rows: Sequence[Sequence[int]]) -> Int[np.ndarray, "rows width"]:
    table = np.full((len(rows), max(map(len, rows))), -1)
    for target, row in zip(table, rows, strict=True):
        target[: len(row)] = row
    return table


def take(x: Array, index: Int[np.ndarray, "..."]) -> Array:
    """Return `x[index]` for a constant, in-range index, as a slice where it is one."""
    if index.ndim == 1 and index.size and np.array_equal(index, index[0] + np.arange(index.size)):
        return x if index.size == len(x) else jax.lax.slice_in_dim(x, index[0], index[-1] + 1)
    return x.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _add(x: Array, index: Int[np.ndarray, "..."], update: Array) -> Array:
    return x.at[index].add(update, mode="promise_in_bounds", wrap_negative_indices=False)


class BlockStructure:
    """Which unknowns belong to which element. Built once, on the host.

    Args:
        elements: Every local unknown and every port belongs to exactly one.
        targets: For each port, its position among the shared unknowns.
        n_shared: The number of shared unknowns.
        pairs: Shared unknowns, two by two, that can serve as pivots together. If they are many,
            the Schur complement is factored as a sparse matrix.
    """

    def __init__(
        self,
        elements: Sequence[Element],
        targets: Sequence[int],
        n_shared: int,
        pairs: Int[np.ndarray, "pairs 2"] | None = None,
    ) -> None:
        self.targets = np.asarray(targets, int)
        self.n_local = sum(len(element.local) for element in elements)
        self.n_shared = n_shared
        by_size: dict[int, list[Element]] = {}
        for element in elements:
            size = len(element.local)
            size_class = 0 if size == 0 else max(2, (size - 1).bit_length())
            by_size.setdefault(size_class, []).append(element)
        self.buckets = [
            _Bucket(_padded([e.local for e in group]), _padded([e.ports for e in group]))
            for group in by_size.values()
        ]
        self.stateful = [bucket for bucket in self.buckets if bucket.local.size]
        stacked = np.concatenate(
            [bucket.local.ravel() for bucket in self.stateful]
            + [self.n_local + np.arange(n_shared)]
        )
        self.unstack = np.argsort(stacked)[np.sum(stacked < 0) :]
        # The j-th local unknown of every element has one colour, and so has the j-th port.
        self._width = max(bucket.local.shape[1] for bucket in self.buckets)
        self.colours = np.zeros(self.n_local + len(self.targets), int)
        for local, ports in self.buckets:
            self.colours[local[local >= 0]] = np.nonzero(local >= 0)[1]
            self.colours[self.n_local + ports[ports >= 0]] = self._width + np.nonzero(ports >= 0)[1]
        self.border: DenseBorder | SparseBorder = DenseBorder(n_shared)
        if pairs is not None and len(pairs) >= _SPARSE_FROM:
            cliques = [self.targets[list(element.ports)] for element in elements]
            self.border = SparseBorder(n_shared, pairs, cliques)

    def shared_of(self, bucket: _Bucket) -> Int[np.ndarray, "elements p"]:
        """Return the shared unknown behind each port of a bucket; padding repeats the first."""
        return self.targets[np.where(bucket.ports < 0, bucket.ports[:, :1], bucket.ports)]

    def spread(self, y: Vector) -> tuple[Float[Array, " local"], Float[Array, " ports"]]:
        """Return the arguments of the elements' function."""
        local, shared = jnp.split(y, [self.n_local])
        return local, take(shared, self.targets)

    def gather(self, rows: Float[Array, " local"], contributions: Float[Array, " ports"]) -> Vector:
        """Return the whole system from its results: local rows, then the summed contributions."""
        return jnp.concatenate([rows, _add(jnp.zeros(self.n_shared), self.targets, contributions)])

    def assemble(self, function: ElementFunction, y: Vector) -> Vector:
        return self.gather(*function(*self.spread(y)))

    def factor(
        self, function: ElementFunction, y: Vector, diagonal: Vector, rows: Mask, columns: Vector
    ) -> "BlockFactors":
        """Factor `diag(diagonal) - diag(rows) J diag(columns)`, with `J` that of `assemble`."""
        n_local = self.n_local
        spread = np.concatenate([np.arange(n_local), n_local + self.targets])
        derivatives, width = self.derivatives(function, take(y, spread)), self._width
        every = np.arange(self.n_shared)
        schur = _add(self.border.zeros(), self.border.places(every, every), diagonal[n_local:])
        eliminated = []
        for bucket in self.buckets:
            k, p = bucket.local.shape[1], bucket.ports.shape[1]
            valid = np.hstack([bucket.local, bucket.ports]) >= 0
            entries = np.where(valid, np.hstack([bucket.local, n_local + bucket.ports]), 0)
            unknowns = spread[entries]
            own = take(derivatives, entries)
            block = -jnp.concatenate([own[..., :k], own[..., width : width + p]], axis=-1)
            keep = (take(rows, unknowns) & valid)[:, :, None] & valid[:, None, :]
            scale = take(columns, unknowns)
            block = jnp.where(keep, block * scale[:, None, :], 0)
            complement = block[:, k:, k:]
            if k:
                pivots = jnp.where(valid[:, :k], take(diagonal, unknowns[:, :k]), 1)
                pivots = jnp.where(pivots == 0, _REGULARISATION * scale[:, :k], pivots)
                inverse = invert(block[:, :k, :k] + pivots[:, :, None] * np.eye(k))
                back, forth = inverse @ block[:, :k, k:], block[:, k:, :k] @ inverse
                complement = complement - block[:, k:, :k] @ back
                eliminated.append(_Eliminated(jnp.concatenate([inverse, forth], axis=1), back))
            shared = self.shared_of(bucket)
            schur = _add(
                schur, self.border.places(shared[:, :, None], shared[:, None, :]), complement
            )
        return BlockFactors(tuple(eliminated), self.border.factor(schur), self)

    def derivatives(
        self, function: ElementFunction, point: Float[Array, " entries"]
    ) -> Float[Array, "entries colours"]:
        """Differentiate the elements' function along each colour."""
        seeds = (jnp.arange(self.colours.max() + 1)[:, None] == self.colours).astype(point.dtype)
        # Fused into each of their many uses, these would only lengthen the compile.
        point, seeds = jax.lax.optimization_barrier((point, seeds))

        def flat(entries: Array) -> Array:
            return jnp.concatenate(function(*jnp.split(entries, [self.n_local])))

        return jax.vmap(lambda seed: jax.jvp(flat, (point,), (seed,))[1])(seeds).T


class _Eliminated(NamedTuple):
    """For blocks `[[D, B], [C, E]]`: `D^-1` stacked on `C D^-1`, and `D^-1 B`."""

    forward: Float[Array, "elements k+p k"]
    backward: Float[Array, "elements k p"]

    def transpose(self) -> "_Eliminated":
        inverse, forth = jnp.split(self.forward, [self.forward.shape[2]], axis=1)
        return _Eliminated(jnp.concatenate([inverse.mT, self.backward.mT], axis=1), forth.mT)


def _apply(matrices: Float[Array, "b i j"], vectors: Float[Array, "b j"]) -> Float[Array, "b i"]:
    return jnp.einsum("bij,bj->bi", matrices, vectors)


class BlockFactors(AbstractFactors):
    """Inverted element blocks, and the factors of their Schur complement."""

    eliminated: tuple[_Eliminated, ...]
    border: AbstractFactors
    structure: BlockStructure = eqx.field(static=True)

    def solve(self, rhs: Vector) -> Vector:
        structure = self.structure
        reduced, partial = rhs[structure.n_local :], []
        for bucket, blocks in zip(structure.stateful, self.eliminated, strict=True):
            product = _apply(blocks.forward, take(rhs, np.maximum(bucket.local, 0)))
            own, passed = jnp.split(product, [bucket.local.shape[1]], axis=1)
            reduced = _add(reduced, structure.shared_of(bucket), -passed)
            partial.append(own)
        shared = self.border.solve(reduced)
        pieces = [
            (own - _apply(blocks.backward, take(shared, structure.shared_of(bucket)))).ravel()
            for bucket, blocks, own in zip(
                structure.stateful, self.eliminated, partial, strict=True
            )
        ]
        return take(jnp.concatenate([*pieces, shared]), structure.unstack)

    def transpose(self) -> Self:
        eliminated = tuple(blocks.transpose() for blocks in self.eliminated)
        return type(self)(eliminated, self.border.transpose(), self.structure)
