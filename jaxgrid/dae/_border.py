"""The Schur complement on the shared unknowns, as a dense matrix or a sparse one of 2 by 2 blocks.

The sparse factors eliminate independent nodes level by level, with no pivoting between nodes, and
invert a dense tail. The levels run as one loop over tables, so the program's size does not grow
with the matrix, and it maps and transposes like any other.
"""

from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from ._indexing import add_at, take
from ._inverse import invert
from ._ordering import eliminate, in_chunks
from ._problem import AbstractFactors, DenseFactors, Vector

Indices = Int[np.ndarray, "..."]
Blocks = Float[Array, "blocks 2 2"]

# Reactances that cancel at a bus leave it no pivot. It gets this one, and the caller iterates.
_LEAST_PIVOT = 1e-7
_MAX_TAIL = 6000  # nodes, whose inverse takes 1.2 GB.


class DenseBorder:
    def __init__(self, size: int) -> None:
        self._size = size

    def zeros(self) -> Float[Array, " entries"]:
        return jnp.zeros(self._size**2)

    def places(self, rows: Indices, columns: Indices) -> Indices:
        return rows * self._size + columns

    def factor(self, entries: Float[Array, " entries"]) -> AbstractFactors:
        return DenseFactors(invert(entries.reshape(self._size, self._size)))


def _product(a: Blocks, b: Blocks) -> Blocks:
    return a[:, :, :1] * b[:, :1, :] + a[:, :, 1:] * b[:, 1:, :]


def _applied(a: Blocks, x: Float[Array, "blocks 2"]) -> Float[Array, "blocks 2"]:
    return a[..., 0] * x[:, :1] + a[..., 1] * x[:, 1:]


def _inverse(blocks: Blocks) -> Blocks:
    a, b, c, d = blocks.reshape(-1, 4).T
    shift = _LEAST_PIVOT * (jnp.abs(a * d - b * c) < 1e-26)
    a, d = a + shift, d + shift
    return (jnp.stack([d, -b, -c, a], axis=1) / (a * d - b * c)[:, None]).reshape(-1, 2, 2)


class SparseBorder:
    """Where each entry is kept, and the tables of the elimination.

    A node is one of `pairs`, or two of the other unknowns, which wait for the tail. Nodes are
    numbered in the order of elimination, and one more than there are takes the padding.

    Args:
        size: The number of unknowns.
        pairs: Unknowns that can serve as pivots together.
        cliques: Sets of unknowns whose entries may be non-zero.
    """

    def __init__(self, size: int, pairs: Indices, cliques: Sequence[Indices]) -> None:
        others = np.setdiff1d(np.arange(size + size % 2), pairs)
        members = np.vstack([pairs, others.reshape(-1, 2)])
        self.size, n = size, len(members)
        node = np.argsort(members.ravel()) // 2
        levels, tail = eliminate(n, len(pairs), (node[clique].tolist() for clique in cliques))
        if len(tail) > _MAX_TAIL:
            raise ValueError(
                f"The network has {len(tail)} buses that are densely meshed or remotely "
                f"regulated, and the limit is {_MAX_TAIL}."
            )
        order = [*(pivot for level in levels for pivot in level), *tail]
        rank, self.n_nodes, self.n_pivots = np.argsort(order), n, n - len(tail)
        self.members = members[order]
        self.position = np.argsort(self.members.ravel())[:size]

        edges, fills = [np.zeros((0, 2), int)], [np.zeros((0, 3), int)]
        for level in levels:
            stars = [(rank[pivot], rank[near]) for pivot, near in level.items()]
            edges.append(np.array([(i, p) for p, near in stars for i in near], int).reshape(-1, 2))
            triples = [(i, p, j) for p, near in stars for i in near.tolist() for j in near.tolist()]
            fills.append(np.array(triples, int).reshape(-1, 3))
        i, p = np.vstack(edges).T
        corner = np.arange(self.n_pivots, n)
        pivots, spare = np.arange(self.n_pivots), np.array([n])
        keys = [(i, p), (p, i), (pivots, pivots), (corner[:, None], corner), (spare, spare)]
        self._keys = np.unique(np.concatenate([(a * (n + 1) + b).ravel() for a, b in keys]))
        self.pivots, self.corner = self._slot(pivots, pivots), self._slot(corner[:, None], corner)
        i, p, j = in_chunks(fills, (n, n, n)).transpose(1, 0, 2)
        self.updates = tuple(self._slot(*ends) for ends in ((i, j), (i, p), (p, p), (p, j)))
        self.later, self.earlier = i, p = in_chunks(edges, (n, n)).transpose(1, 0, 2)
        self.below, self.above = self._slot(i, p), self._slot(p, i)

    def _slot(self, rows: Indices, columns: Indices) -> Indices:
        keys = rows.astype(int) * (self.n_nodes + 1) + columns
        return np.searchsorted(self._keys, keys).astype(np.uint32)

    def zeros(self) -> Float[Array, " entries"]:
        entries = jnp.zeros(4 * len(self._keys))
        # An odd unknown out has a partner of no consequence, which is the very last.
        return entries.at[4 * self.corner[-1, -1] + 3].set(1) if self.size % 2 else entries

    def places(self, rows: Indices, columns: Indices) -> Indices:
        rows, columns = self.position[rows], self.position[columns]
        return 4 * self._slot(rows // 2, columns // 2) + 2 * (rows % 2) + columns % 2

    def factor(self, entries: Float[Array, " entries"]) -> "SparseFactors":
        def update(blocks: Blocks, slots: Any) -> tuple[Blocks, None]:
            below, pivot, above = (take(blocks, slot) for slot in slots[1:])
            change = _product(_product(below, _inverse(pivot)), above)
            return add_at(blocks, slots[0], -change), None

        blocks, _ = lax.scan(update, entries.reshape(-1, 2, 2), self.updates)
        inverses = _inverse(take(blocks, np.append(self.pivots, len(self._keys) - 1)))
        own = take(inverses, np.minimum(self.earlier, self.n_pivots).ravel())
        lower = _product(take(blocks, self.below.ravel()), own).reshape(*self.below.shape, 2, 2)
        upper = _product(own, take(blocks, self.above.ravel())).reshape(lower.shape)
        tail = take(blocks, self.corner).transpose(0, 2, 1, 3).reshape(2 * len(self.corner), -1)
        return SparseFactors(lower, inverses[:-1], upper, invert(tail), self)


class SparseFactors(AbstractFactors):
    """`L D U`, with unit triangles stored edge by edge, and the inverses of the blocks of `D`."""

    lower: Float[Array, "chunks edges 2 2"]
    inverses: Blocks
    upper: Float[Array, "chunks edges 2 2"]
    tail: Float[Array, "tail tail"]
    border: SparseBorder = eqx.field(static=True)

    def solve(self, rhs: Vector, transposed: bool = False) -> Vector:
        border = self.border
        if transposed:
            flipped = self.upper.mT, self.inverses.mT, self.lower.mT, self.tail.T
            return SparseFactors(*flipped, border).solve(rhs)

        def substitute(x: Array, chunk: Any) -> tuple[Array, None]:
            blocks, source, target = chunk
            return add_at(x, target, -_applied(blocks, take(x, source))), None

        members = np.vstack([border.members, [border.size, border.size]])
        x = take(jnp.append(rhs, 0), members)
        x, _ = lax.scan(substitute, x, (self.lower, border.earlier, border.later))
        head, tail, spare = jnp.split(x, [border.n_pivots, border.n_nodes])
        x = jnp.vstack(
            [
                _applied(self.inverses, head),
                DenseFactors(self.tail).solve(tail.ravel()).reshape(-1, 2),
                spare,
            ]
        )
        x, _ = lax.scan(substitute, x, (self.upper, border.later, border.earlier), reverse=True)
        return take(x.ravel(), border.position)
