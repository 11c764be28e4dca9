"""The factors of a `BlockStructure`'s matrix.

Each active element's local unknowns are eliminated on their own, and what is left is the Schur
complement on the shared unknowns.
"""

from functools import lru_cache, partial
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..compiling import on_cpu
from ._border import SparseBorder
from ._dense_blocks import DenseBlocks
from ._indexing import add_at
from ._problem import AbstractFactors, Change, Matrix, Vector
from ._sparse_blocks import SparseBlocks
from ._structure import BlockStructure, ElementFunction, matrix_entries


class BlockFactors(AbstractFactors):
    """The factors of the active elements' blocks, and those of their Schur complement."""

    blocks: Any
    border: AbstractFactors
    tables: DenseBlocks | SparseBlocks = eqx.field(static=True)

    def solve(self, rhs: Vector, transposed: bool = False) -> Vector:
        solve_border = partial(self.border.solve, transposed=transposed)
        return self.tables.solve(self.blocks, rhs, solve_border, transposed)


@lru_cache(maxsize=64)
def _tables(structure: BlockStructure, cpu: bool) -> DenseBlocks | SparseBlocks:
    return (SparseBlocks if cpu else DenseBlocks)(structure)


def factor_border(
    structure: BlockStructure,
    passive: ElementFunction,
    y: Vector,
    matrix: Matrix,
    complement: tuple[Any, Any] = (np.zeros((2, 0), int), np.zeros(0, np.float32)),
) -> AbstractFactors:
    """Factor the shared rows and columns of `matrix`, given what the active elements add."""
    (places, added), border, n_local = complement, structure.border, structure.n_local
    sources, *ends = structure.passive.entries()
    own = matrix_entries(structure.passive.derivatives(passive, y), matrix, sources, *ends)
    every = np.arange(structure.n_shared)
    places = border.places(*np.hstack([places, np.subtract(ends, n_local), [every, every]]))
    entries = jnp.concatenate([added, own, matrix.diagonal[n_local:]])
    return border.factor(add_at(border.zeros(), places, entries))


def factor_blocks(
    structure: BlockStructure,
    active: ElementFunction,
    passive: ElementFunction,
    y: Vector,
    matrix: Matrix,
    change: Change | None = None,
) -> BlockFactors:
    """Factor `matrix`, with the Jacobian of the whole system at `y`.

    `change.switched` has an entry for each active element. If nothing else has changed, a large
    structure renews the blocks of those and keeps the Schur complement: a limiter barely changes
    that, and the caller iterates.
    """
    tables, derivatives = _tables(structure, on_cpu()), structure.active.derivatives(active, y)
    whole = partial(factor_border, structure, passive, y, matrix)
    if change is None or not isinstance(structure.border, SparseBorder):
        blocks, added = tables.factor(derivatives, matrix, None, None)
        return BlockFactors(blocks, whole((tables.places, added)), tables)
    old: Any = change.factors
    blocks, added = tables.factor(
        derivatives, matrix, old.blocks, change.everything | change.switched
    )
    border = lax.cond(change.everything, lambda: whole((tables.places, added)), lambda: old.border)
    return BlockFactors(blocks, border, tables)
