"""The order in which a sparse matrix's nodes are eliminated. Found once, on the host."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

_TAIL = 40  # nodes that are left for a dense inverse, since they would take a level each.


class Elimination(NamedTuple):
    """Levels of nodes that do not touch each other, and the nodes that are left.

    Attributes:
        levels: Each level's nodes, with the neighbours that each has when its turn comes.
    """

    levels: list[dict[int, list[int]]]
    tail: list[int]


def eliminate(n_nodes: int, n_pivots: int, cliques: Iterable[Iterable[int]]) -> Elimination:
    """Take the first `n_pivots` nodes in order of least degree, as many at a time as are apart."""
    neighbours: dict[int, set[int]] = {node: set() for node in range(n_nodes)}
    for clique in map(set, cliques):
        for node in clique:
            neighbours[node] |= clique - {node}
    levels = []
    while len(neighbours) > _TAIL:
        waiting = sorted((len(near), node) for node, near in neighbours.items() if node < n_pivots)
        if not waiting or 2 * waiting[0][0] > len(neighbours):  # What is left is dense.
            break
        # Passing the least degree by a little costs a little fill, and saves most of the levels.
        most, level, touched = 1.25 * waiting[0][0] + 2, {}, set()
        for degree, node in waiting:
            if degree > most:
                break
            if node not in touched:
                level[node] = sorted(neighbours[node])
                touched |= neighbours[node]
        for node in level:
            near = neighbours.pop(node)
            for other in near:
                neighbours[other] |= near
                neighbours[other] -= {node, other}
        levels.append(level)
    return Elimination(levels, sorted(neighbours))


def in_chunks(
    levels: Sequence[Int[np.ndarray, "rows columns"]], filler: Sequence[int]
) -> Int[np.ndarray, "chunks columns rows"]:
    """Cut the levels' rows into chunks of one size, so that one loop can run them all."""
    size = max(1, sum(map(len, levels)) // (2 * len(levels)))
    padded = [np.vstack([rows, np.tile(filler, (-len(rows) % size, 1))]) for rows in levels]
    return np.vstack(padded).reshape(-1, size, len(filler)).transpose(0, 2, 1).astype(np.uint32)
