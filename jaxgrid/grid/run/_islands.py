"""The islands that trips leave, and the units that cannot run on in theirs."""

from collections.abc import Collection
from functools import lru_cache

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from ...dae._indexing import take
from ..assembly import Layout
from ..case import island_labels


def _links(layout: Layout) -> list[tuple[int, int, int]]:
    """Return the unit and the two buses of each branch, and of each tie of a `Unit`."""
    branches = layout.topology.branches
    return [(layout.position[name.partition(".")[0]], a, b) for name, a, b in branches]


def islands_of(layout: Layout, opened: Collection[int] = ()) -> Int[np.ndarray, " buses"]:
    """Return the island of each bus, with the branches at the positions `opened` left out."""
    return island_labels(layout.n_buses, [(a, b) for i, a, b in _links(layout) if i not in opened])


def islands_with(
    layout: Layout, online: Bool[Array, " units"], opens: bool
) -> Int[Array, " buses"]:
    """Return `islands_of` for traced states of the branches, which are closed unless `opens`."""
    if not opens:
        return jnp.asarray(islands_of(layout), jnp.int32)
    units, near, far = np.array(_links(layout), np.int32).T
    closed = take(online, units)

    def spread(both: tuple[Array, Array]) -> tuple[Array, Array]:
        """Each bus takes the least label of its neighbours, and then that bus's label."""
        label = both[0]
        least = jnp.where(closed, jnp.minimum(label[near], label[far]), layout.n_buses)
        new = label.at[np.append(near, far)].min(jnp.tile(least, 2))
        return new[new], label

    own = jnp.arange(layout.n_buses, dtype=jnp.int32)
    return jax.lax.while_loop(lambda both: (both[0] != both[1]).any(), spread, (own, own - 1))[0]


@lru_cache(maxsize=64)
def sources(layout: Layout) -> Int[np.ndarray, " sources"]:
    """Return the generators that do not merely follow, and any other unit that forms a grid."""
    following = [i for bank in layout.with_role("following") for i in bank.units]
    with_role = [i for bank in layout.banks if bank.model.role for i in bank.units]
    return np.setdiff1d([*range(layout.n_generators), *with_role], following).astype(np.int32)


@lru_cache(maxsize=64)
def following_units(layout: Layout) -> Int[np.ndarray, " following"]:
    """Return the other generators, as far as their islands have a source at the start."""
    following = np.array(
        [i for bank in layout.with_role("following") for i in bank.units], np.int32
    )
    island = islands_of(layout)[layout.bus]
    return following[np.isin(island[following], island[sources(layout)])]


def may_go_dark(layout: Layout, opens: bool, trips: int) -> Int[np.ndarray, " following"]:
    """Return those that opened branches, or so many trips of generators, could leave with none."""
    following, island = following_units(layout), islands_of(layout)[layout.bus]
    counts = np.bincount(island[sources(layout)], minlength=layout.n_buses)
    return following if opens else following[counts[island[following]] <= trips]


def without_source(
    layout: Layout, units: np.ndarray, opens: bool, online: Bool[Array, " units"]
) -> Bool[Array, " following"]:
    """Return which of some units have no source online in their island."""
    holding, island = sources(layout), islands_with(layout, online, opens)
    lit = jnp.zeros(layout.n_buses, bool).at[island[layout.bus[holding]]].max(online[holding])
    return ~lit[island[layout.bus[units]]]
