"""The active elements' blocks as sparse LU factors, which a CPU applies in one tight loop.

Elements of one pattern form *groups*, whose members lie side by side in the lanes of a vector. The
order of elimination is chosen on the host for the least fill, with pivots on the diagonal, and the
caller's iteration makes up for a poor one. Each operation is a row of a table, so the program does
not grow with the number of patterns.
"""

from collections.abc import Callable
from functools import cache, reduce
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from ._indexing import add_at, take
from ._kernel import in_kernel
from ._problem import Matrix, Vector
from ._structure import Block, BlockStructure, Indices, matrix_entries

_CHUNK = 16  # Entries that are filled at once.
_TERMS = 4  # Products that one operation of a substitution sums.


class _Elimination(NamedTuple):
    """The symbolic factorisation of one pattern.

    Attributes:
        entries: The row and the column of each entry, fill included. The pivots come first.
        updates: Rows `(t, l, u, p)` for `entry[t] -= entry[l] * entry[u] / entry[p]`.
        rank: Each row's place in the order of elimination. The ports share the last.
    """

    entries: Indices
    updates: Indices
    rank: Indices

    def substitution(self, transposed: bool, backward: bool) -> Indices:
        """Return rows of a target, `_TERMS` entries and their columns. Spare entries are -1."""
        rows, columns = self.entries.T[::-1] if transposed else self.entries.T
        rank, operations = -self.rank if backward else self.rank, []
        for target in np.argsort(rank, kind="stable"):
            terms = np.flatnonzero((rows == target) & (rank[columns] < rank[target]))
            terms = np.pad(terms, (0, -len(terms) % _TERMS), constant_values=-1)
            for some in terms.reshape(-1, _TERMS):
                operations.append([target, *some, *columns[np.where(some < 0, some[0], some)]])
        return np.array(operations, int).reshape(-1, 1 + 2 * _TERMS)


@cache
def _eliminate(k: int, size: int, pattern: bytes) -> _Elimination:
    left = np.frombuffer(pattern, bool).reshape(size, size).copy()
    np.fill_diagonal(left[:k, :k], True)
    numbers = {(i, i): i for i in range(k)}

    def entry(i: int, j: int) -> int:
        return numbers.setdefault((i, j), len(numbers))

    waiting, updates, rank = list(range(k)), [], np.full(size, k)
    while waiting:
        p = min(waiting, key=lambda p: (left[p].sum() - 1) * (left[:, p].sum() - 1))
        rank[p] = k - len(waiting)
        waiting.remove(p)
        left[p, p] = False
        rows, columns = np.flatnonzero(left[:, p]).tolist(), np.flatnonzero(left[p]).tolist()
        for pair in [*((i, p) for i in rows), *((p, j) for j in columns)]:
            entry(*pair)
        updates += [(entry(i, j), entry(i, p), entry(p, j), p) for i in rows for j in columns]
        left[np.ix_(rows, columns)] = True
        left[p] = left[:, p] = False
    for i, j in np.argwhere(left).tolist():
        entry(i, j)
    return _Elimination(
        np.reshape([*numbers], (-1, 2)).astype(int), np.reshape(updates, (-1, 4)).astype(int), rank
    )


class _Factors(NamedTuple):
    entries: Float[Array, "entries lanes"]
    inverses: Float[Array, "slots lanes"]  # of the pivots, and 1 for the ports


def _row(x: Array, i: Array) -> Array:
    return lax.dynamic_index_in_dim(x, i, keepdims=False, allow_negative_indices=False)


def _subtract(x: Array, i: Array, amount: Array) -> Array:
    return lax.dynamic_update_index_in_dim(
        x, _row(x, i) - amount, i, 0, allow_negative_indices=False
    )


def _table(parts: list[Any], width: int) -> Any:
    """Stack tables, of which there may be none, for indexing without a test of the sign."""
    return np.vstack([np.zeros((0, width), int), *parts]).astype(np.uint32)


class SparseBlocks:
    """The tables for one structure. A *slot* is one row of one group.

    Attributes:
        places: The row and the column among the shared unknowns of each entry of the complement.
    """

    def __init__(self, structure: BlockStructure) -> None:
        blocks, n_local = structure.active.blocks, structure.n_local
        n, self._diagonal = n_local + structure.n_shared, structure.active.local_diagonal
        kinds: dict[tuple[int, int, bytes], list[int]] = {}
        for e, (k, unknowns, sources) in enumerate(blocks):
            kinds.setdefault((k, len(unknowns), (sources > 0).tobytes()), []).append(e)
        # An operation costs about as much as three more lanes would.
        lanes = min(
            range(1, 17),
            key=lambda w: (3 + w) * sum(key[0] * -(-len(m) // w) for key, m in kinds.items()),
        )
        groups = [
            (_eliminate(*key), members[i : i + lanes])
            for key, members in kinds.items()
            for i in range(0, len(members), lanes)
        ]
        # Spare lanes repeat a member, and their results are left unread.
        self._members = np.array([np.resize(members, lanes) for _, members in groups])
        n_pivots = sum(blocks[members[0]].k for _, members in groups)
        local, ports, fills, updates, pivots, complement = ([] for _ in range(6))
        self._groups: list[tuple[_Elimination, int, Indices]] = []
        starts, first, slot, port_slot = [(0, 0)], 0, 0, n_pivots
        for (plan, members), all_lanes in zip(groups, self._members, strict=True):
            block: Block = blocks[members[0]]
            k, used, real = block.k, block.used_ports(), np.arange(lanes) < len(members)
            unknowns, sources = (
                np.stack([blocks[e][part] for e in all_lanes], -1) for part in (1, 2)
            )
            slots = slot + np.arange(len(unknowns))
            slots[used] = port_slot + np.arange(len(used))
            local.append(np.where(real, unknowns[:k], -1))
            ports.append(np.where(real, unknowns[used] - n_local, -1))
            i, j = plan.entries.T
            diagonal = np.where((np.arange(len(i)) < k)[:, None], unknowns[i], n)
            fill = np.stack([sources[i, j], unknowns[i], unknowns[j], diagonal], 1)
            fills.append(np.resize(fill, (-(-len(i) // _CHUNK), _CHUNK, 4, lanes)))
            updates.append(first + plan.updates)
            self._groups.append((plan, first, slots))
            pivots.append(first + np.arange(k))
            corner = np.flatnonzero((i >= k) & (j >= k))
            flat = (first + corner[:, None]) * lanes + np.arange(lanes)
            found = np.stack([flat, unknowns[i[corner]] - n_local, unknowns[j[corner]] - n_local])
            complement.append(found[:, :, real].reshape(3, -1))
            first, slot, port_slot = (
                first + _CHUNK * len(fills[-1]),
                slot + k,
                port_slot + len(used),
            )
            starts.append((first // _CHUNK, starts[-1][1] + len(plan.updates)))

        self._n_local, self._pivots = n_local, np.concatenate(pivots)
        self._starts, self._fills = _table(starts, 2), np.concatenate(fills).astype(np.uint32)
        self._updates = _table([*updates, np.zeros((1, 4), int)], 4)
        self._local, self._ports = np.vstack(local), np.vstack(ports)
        self._complement, *self.places = np.hstack(complement)
        self._unstack = np.argsort(self._local.ravel())[np.sum(self._local < 0) :]

    def factor(
        self, derivatives: Array, matrix: Matrix, old: Any, stale: Bool[Array, " elements"] | None
    ) -> tuple[Any, Array]:
        """Return the factors and the entries of their complement. Only stale groups are renewed."""
        diagonal, lanes = self._diagonal(derivatives, matrix), self._members.shape[1]
        fills, updates = jnp.asarray(self._fills), jnp.asarray(self._updates)

        def fill(chunk: Array, a: Array) -> Array:
            *index, own = jnp.unstack(_row(fills, chunk), axis=1)
            new = matrix_entries(derivatives, matrix, *index) + take(diagonal, own)  # pyright: ignore[reportCallIssue, reportArgumentType]
            return lax.dynamic_update_slice_in_dim(a, new, chunk * _CHUNK, 0)

        def update(i: Array, a: Array) -> Array:
            target, below, right, pivot = _row(updates, i)
            return _subtract(a, target, _row(a, below) * _row(a, right) / _row(a, pivot))

        def group(a: Array, ranges: Any) -> tuple[Array, None]:
            start, end = ranges
            a = lax.fori_loop(start[0], end[0], fill, a)
            return lax.fori_loop(start[1], end[1], update, a), None

        starts, ends = self._starts[:-1], self._starts[1:]
        a = jnp.zeros((_CHUNK * len(self._fills) + 1, lanes))  # The last row stays zero.
        if stale is not None:
            a, ends = (
                old.entries,
                jnp.where(take(stale, self._members).any(1)[:, None], ends, starts),
            )
        a = in_kernel(lambda a: lax.scan(group, a, (starts, ends))[0], a)
        inverses = jnp.vstack([1 / take(a, self._pivots), jnp.ones(self._ports.shape)])
        return _Factors(a, inverses), take(a.ravel(), self._complement)

    def _substitute(self, factors: _Factors, x: Array, transposed: bool, backward: bool) -> Array:
        (a, inverses), tables = factors, []
        for plan, first, slots in self._groups:
            target, entries, columns = np.split(
                plan.substitution(transposed, backward), [1, 1 + _TERMS], 1
            )
            entries = np.where(entries < 0, len(a) - 1, first + entries)
            tables.append(np.hstack([slots[target], entries, slots[columns]]))

        def operate(x: Array, operation: Array) -> tuple[Array, None]:
            target, *terms = operation
            pairs = zip(terms[:_TERMS], terms[_TERMS:], strict=True)
            total = reduce(jnp.add, (_row(a, entry) * _row(x, column) for entry, column in pairs))
            # Fused with the update, the sum might overlap its row, and would not vectorise.
            return _subtract(
                x, target, lax.optimization_barrier(_row(inverses, target) * total)
            ), None

        # It stays one kernel even beside a model that needs a library.
        return in_kernel(lambda x: lax.scan(operate, x, _table(tables, 1 + 2 * _TERMS))[0], x)

    def solve(
        self, factors: Any, rhs: Vector, solve_border: Callable[[Array], Array], transposed: bool
    ) -> Vector:
        n, ports = len(self._local), self._ports
        x = take(rhs, np.maximum(self._local, 0)) * factors.inverses[:n]
        x = self._substitute(factors, jnp.vstack([x, jnp.zeros(ports.shape)]), transposed, False)
        real = np.flatnonzero(ports >= 0)
        passed = take(x.ravel(), self._local.size + real)
        shared = solve_border(add_at(rhs[self._n_local :], ports.ravel()[real], passed))
        x = lax.dynamic_update_slice_in_dim(x, take(shared, np.maximum(ports, 0)), n, 0)
        x = self._substitute(factors, x, transposed, True)
        return jnp.append(take(x.ravel(), self._unstack), shared)
