"""Elements that touch each other only through a few shared unknowns.

The unknowns are `y = [local, shared]`. Each element has *ports*: copies of shared unknowns, each
paired with a contribution to that unknown's equation. An *active* element may also own local
unknowns, and a *passive* one, such as a static branch, never does. Each of the two kinds is one
function whose Jacobian is block diagonal, so a few directional derivatives give every block.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..common import by_precision
from ._border import DenseBorder, SparseBorder
from ._indexing import sum_by, take
from ._problem import Matrix, Vector

Indices: TypeAlias = Int[np.ndarray, "..."]
Pattern: TypeAlias = Bool[np.ndarray, "k+p k+p"]
# From `[local, ports]` to `[local rows, contributions]`.
ElementFunction: TypeAlias = Callable[[Float[Array, " entries"]], Float[Array, " entries"]]

_SPARSE_FROM = 60  # pairs
# An element that imposes a shared unknown, as a voltage source with no impedance does, has a
# singular block. So algebraic local rows get a diagonal term, whose effect the iteration removes.
# Rounding errors grow as the inverse cube of a term that is all of its row's diagonal.
_ADDED_PIVOT, _ONLY_PIVOT = (1e-9, 1e-5), (1e-5, 1e-3)  # by precision


class Element(NamedTuple):
    """Positions of one element's entries among the local unknowns and among its kind's ports.

    Attributes:
        pattern: Which of its rows may depend on which of its entries; all by default.
    """

    local: Sequence[int]
    ports: Sequence[int]
    pattern: Pattern | None = None


class Block(NamedTuple):
    """An element's Jacobian, with its `k` local unknowns first.

    Attributes:
        unknowns: The position in `y` of each row and column.
        sources: Where each entry is among the derivatives. The first of those is zero.
    """

    k: int
    unknowns: Int[np.ndarray, " k+p"]
    sources: Int[np.ndarray, "k+p k+p"]

    def used_ports(self) -> Indices:
        """Return the positions in the block of the ports that any entry involves."""
        used = (self.sources + self.sources.T).sum(axis=0)
        return self.k + np.flatnonzero(used[self.k :])


@cache
def _colours(size: int, pattern: bytes) -> Indices:
    """Give one colour to columns that share no row, so that one derivative finds them all."""
    entries = np.frombuffer(pattern, bool).reshape(size, size)
    clashes, colours = entries.T @ entries, np.full(size, -1)
    for column in np.argsort(-clashes.sum(axis=0), kind="stable"):
        colours[column] = min(set(range(size)) - set(colours[clashes[column]]))
    return colours


class Elements:
    """All elements of one kind.

    Args:
        elements: Every local unknown and every port belongs to exactly one.
        targets: For each port, its position among the shared unknowns.
        first_shared: The position in `y` of the first shared unknown.
    """

    def __init__(self, elements: Sequence[Element], targets: Indices, first_shared: int) -> None:
        self.n_local, self.targets = sum(len(element.local) for element in elements), targets
        self.unknowns = np.append(np.arange(self.n_local), first_shared + targets)
        self._colours, self.blocks = np.zeros(len(self.unknowns), np.int32), []
        for local, ports, pattern in elements:
            entries = np.array([*local, *(self.n_local + port for port in ports)])
            pattern = np.ones((len(entries),) * 2, bool) if pattern is None else pattern
            self._colours[entries] = colours = _colours(len(entries), pattern.tobytes())
            sources = (1 + colours * len(self.unknowns) + entries[:, None]) * pattern
            self.blocks.append(Block(len(local), self.unknowns[entries], sources))

    def entries(self) -> Indices:
        """Return the source, and the row and the column in `y`, of each entry of the blocks."""
        found = [np.zeros((3, 0), int)]
        for _, unknowns, sources in self.blocks:
            i, j = np.nonzero(sources)
            found.append(np.array([sources[i, j], unknowns[i], unknowns[j]]))
        return np.hstack(found)

    def local_diagonal(self, derivatives: Array, matrix: Matrix) -> Vector:
        """Return the diagonal term of `matrix` as a block takes it, and then 0 and 1."""
        sources, rows, columns = self.entries()
        own, chosen = np.zeros(len(matrix.diagonal), int), (rows == columns) & (rows < self.n_local)
        own[rows[chosen]] = sources[chosen]
        alone = take(derivatives, own) == 0
        least = jnp.where(alone, by_precision(*_ONLY_PIVOT), by_precision(*_ADDED_PIVOT))
        diagonal = jnp.where(matrix.diagonal == 0, least * matrix.columns, matrix.diagonal)
        return jnp.append(diagonal, jnp.arange(2.0))

    def derivatives(self, function: ElementFunction, y: Vector) -> Float[Array, " derivatives"]:
        """Return a zero, and then the derivative of their function along each colour."""
        seeds = jnp.arange(self._colours.max(initial=0) + 1)[:, None] == self._colours
        # Fused into each of their many uses, these would only lengthen the compile.
        point, seeds = jax.lax.optimization_barrier((take(y, self.unknowns), seeds.astype(y.dtype)))
        return jnp.append(0, jax.vmap(lambda seed: jax.jvp(function, (point,), (seed,))[1])(seeds))


def matrix_entries(
    derivatives: Array, matrix: Matrix, sources: Indices, rows: Indices, columns: Indices
) -> Array:
    """Return some entries of `matrix`, without its diagonal term."""
    scaled = -take(derivatives, sources) * take(matrix.columns, columns)
    return jnp.where(take(matrix.rows, rows), scaled, 0)


class BlockStructure:
    """Which unknowns belong to which element. Built once, on the host.

    Args:
        active: The elements, and for each port its position among the shared unknowns.
        passive: Likewise.
        n_shared: The number of shared unknowns.
        pairs: Shared unknowns, two by two, that can serve as pivots together. If they are many,
            the Schur complement is factored as a sparse matrix.
        singular: Whether an element may impose a shared unknown. Its inverse is then too large to
            be rounded to single precision.
    """

    def __init__(
        self,
        active: tuple[Sequence[Element], Sequence[int]],
        passive: tuple[Sequence[Element], Sequence[int]],
        n_shared: int,
        pairs: Int[np.ndarray, "pairs 2"] | None = None,
        singular: bool = True,
    ) -> None:
        self.n_local, self.n_shared = sum(len(element.local) for element in active[0]), n_shared
        self.singular = singular
        self.active, self.passive = (
            Elements(elements, np.asarray(targets, int), self.n_local)
            for elements, targets in (active, passive)
        )
        self.border: DenseBorder | SparseBorder = DenseBorder(n_shared)
        if pairs is not None and len(pairs) >= _SPARSE_FROM:
            blocks = [*self.active.blocks, *self.passive.blocks]
            cliques = [block.unknowns[block.used_ports()] - self.n_local for block in blocks]
            self.border = SparseBorder(n_shared, pairs, cliques)

    def spread(self, y: Vector) -> tuple[Array, Array]:
        """Return the arguments of the active and of the passive elements' function."""
        local, shared = jnp.split(y, [self.n_local])
        active, passive = (take(shared, kind.targets) for kind in (self.active, self.passive))
        return jnp.append(local, active), passive

    def gather(self, active: Array, passive: Array) -> Vector:
        """Return the whole system from their results: local rows, then the summed contributions."""
        rows, contributions = jnp.split(active, [self.n_local])
        targets = np.append(self.active.targets, self.passive.targets)
        sums = sum_by(targets, jnp.append(contributions, passive), self.n_shared)
        return jnp.append(rows, sums)
