"""The active elements' blocks as dense inverses, which an accelerator applies in a few kernels."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from ._indexing import sum_by, take
from ._inverse import invert
from ._problem import Matrix, Vector
from ._structure import Block, BlockStructure, Indices, matrix_entries

_UNROLLED = 48  # Columns of a product that are written out, which lets it fuse.


class _Bucket(NamedTuple):
    """Blocks of like size, padded to `k` local unknowns and one number of ports.

    Attributes:
        unknowns: The position in `y` of each row; -1 for padding and for a port that is not used.
    """

    k: int
    unknowns: Indices
    sources: Indices

    @staticmethod
    def of(blocks: Sequence[Block]) -> "_Bucket":
        k = max(1, *(block.k for block in blocks))
        size = k + max(1, *(len(block.used_ports()) for block in blocks))
        unknowns, sources = (
            np.full((len(blocks), size), -1),
            np.zeros((len(blocks), size, size), int),
        )
        for e, block in enumerate(blocks):
            own = np.append(np.arange(block.k), block.used_ports())
            places = np.append(np.arange(block.k), k + np.arange(len(own) - block.k))
            unknowns[e, places] = block.unknowns[own]
            sources[e][np.ix_(places, places)] = block.sources[np.ix_(own, own)]
        return _Bucket(k, unknowns, sources)


class _Inverted(NamedTuple):
    """For blocks `[[D, B], [C, E]]`: `D^-1` stacked on `C D^-1`, and `D^-1 B`.

    Columns come first and elements last, so that a product runs over all elements side by side.
    """

    forward: Float[Array, "k k+p elements"]
    backward: Float[Array, "p k elements"]

    def transpose(self) -> "_Inverted":
        inverse, forth = jnp.split(self.forward, [len(self.forward)], axis=1)
        forward = jnp.concatenate([inverse, self.backward]).swapaxes(0, 1)
        return _Inverted(forward, forth.swapaxes(0, 1))


def _apply(matrices: Float[Array, "j i b"], vectors: Float[Array, "j b"]) -> Float[Array, "i b"]:
    if len(vectors) > _UNROLLED:
        return jnp.sum(matrices * vectors[:, None], axis=0)
    return reduce(
        jnp.add, map(jnp.multiply, jnp.unstack(matrices), jnp.split(vectors, len(vectors)))
    )


def _product(a: Float[Array, "b i j"], b: Float[Array, "b j k"]) -> Float[Array, "b i k"]:
    """Multiply in full precision, which an accelerator's matrix unit would not."""
    return jnp.sum(a[..., None] * b[:, None], axis=2)


class DenseBlocks:
    """The tables for one structure.

    Attributes:
        places: The row and the column among the shared unknowns of each entry of the complement.
    """

    def __init__(self, structure: BlockStructure) -> None:
        self._n_local = n_local = structure.n_local
        self._diagonal = structure.active.local_diagonal
        # Single precision halves the bytes that a solve reads, and the iteration makes up for it.
        self._stored = float if structure.singular else jnp.float32
        by_size: dict[int, list[Block]] = {}
        for block in structure.active.blocks:
            by_size.setdefault(max(2, (block.k - 1).bit_length()), []).append(block)
        self._buckets = buckets = [_Bucket.of(blocks) for blocks in by_size.values()]
        self._shared = [np.maximum(b.unknowns[:, b.k :] - n_local, 0).T for b in buckets]
        local = [bucket.unknowns[:, : bucket.k].T.ravel() for bucket in buckets]
        stacked = np.concatenate([*local, n_local + np.arange(structure.n_shared)])
        self._unstack = np.argsort(stacked)[np.sum(stacked < 0) :]
        self._starts = np.cumsum([0, *(bucket.unknowns.size for bucket in buckets)]).tolist()
        rows = np.concatenate([bucket.unknowns.T.ravel() for bucket in buckets]) - n_local
        self._passed = np.flatnonzero(rows >= 0), rows[rows >= 0]
        ports = [b.unknowns[:, b.k :] - n_local for b in buckets]
        pairs = np.hstack(
            [np.reshape(np.broadcast_arrays(x[:, :, None], x[:, None]), (2, -1)) for x in ports]
        )
        self._used = np.flatnonzero((pairs >= 0).all(axis=0))
        self.places = pairs[:, self._used]

    def factor(self, derivatives: Array, matrix: Matrix, old: Any, stale: Any) -> tuple[Any, Array]:
        """Return the factors of all blocks, stale or not, and the entries of their complement."""
        inverted, complements, diagonal = [], [], self._diagonal(derivatives, matrix)
        for k, unknowns, sources in self._buckets:
            known = np.maximum(unknowns, 0)
            block = matrix_entries(derivatives, matrix, sources, known[:, :, None], known[:, None])
            pivots = take(diagonal, unknowns[:, :k] % len(diagonal))
            inverse = invert(block[:, :k, :k] + pivots[:, :, None] * np.eye(k))
            forward = jnp.concatenate([inverse, _product(block[:, k:, :k], inverse)], axis=1)
            back, through = jnp.split(_product(forward, block[:, :k, k:]), [k], axis=1)
            inverted.append(_Inverted(forward.T.astype(self._stored), back.T.astype(self._stored)))
            complements.append((block[:, k:, k:] - through).ravel())
        return tuple(inverted), take(jnp.concatenate(complements), self._used)

    def solve(
        self, factors: Any, rhs: Vector, solve_border: Callable[[Array], Array], transposed: bool
    ) -> Vector:
        factors = [blocks.transpose() if transposed else blocks for blocks in factors]
        rhs, products = lax.optimization_barrier(rhs), []
        for (k, unknowns, _), blocks in zip(self._buckets, factors, strict=True):
            products.append(_apply(blocks.forward, take(rhs, np.maximum(unknowns.T[:k], 0))))
        # One kernel makes all products, and no later one reads the matrices again.
        products = lax.optimization_barrier(jnp.concatenate([x.ravel() for x in products]))
        passed, reduced = take(products, self._passed[0]), rhs[self._n_local :]
        shared = solve_border(reduced - sum_by(self._passed[1], passed, len(reduced)))
        own = [
            products[start : start + x.shape[0] * x.shape[2]].reshape(len(x), -1)
            for start, (x, _) in zip(self._starts, factors, strict=False)
        ]
        pieces = [
            (x - _apply(blocks.backward, take(shared, ports))).ravel()
            for x, blocks, ports in zip(own, factors, self._shared, strict=True)
        ]
        return lax.optimization_barrier(take(jnp.concatenate([*pieces, shared]), self._unstack))
