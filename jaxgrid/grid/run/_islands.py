"""The islands that trips leave, and the units that cannot run on in theirs."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from ...dae._indexing import take
from ..assembly import Layout
from ..case import island_labels
from ._changes import Changes


def islands_of(layout: Layout, opened: Sequence[int] = ()) -> Int[np.ndarray, " buses"]:
    """Return the island of each bus, with the branches at the positions `opened` left out."""
    branches = layout.topology.branches
    ends = [(a, b) for name, a, b in branches if layout.position[name] not in opened]
    return island_labels(layout.n_buses, ends)


def islands_with(
    layout: Layout, online: Bool[Array, " units"], opens: bool
) -> Int[Array, " buses"]:
    """Return `islands_of` for traced states of the branches, which are closed unless `opens`."""
    if not opens:
        return jnp.asarray(islands_of(layout), jnp.int32)
    rows = [(layout.position[name], a, b) for name, a, b in layout.topology.branches]
    units, near, far = np.array(rows, np.int32).T
    closed = take(online, units)

    def spread(both: tuple[Array, Array]) -> tuple[Array, Array]:
        """Each bus takes the least label of its neighbours, and then that bus's label."""
        label = both[0]
        least = jnp.where(closed, jnp.minimum(label[near], label[far]), layout.n_buses)
        new = label.at[np.append(near, far)].min(jnp.tile(least, 2))
        return new[new], label

    own = jnp.arange(layout.n_buses, dtype=jnp.int32)
    return jax.lax.while_loop(lambda both: (both[0] != both[1]).any(), spread, (own, own - 1))[0]


def _following_and_holding(layout: Layout) -> tuple[np.ndarray, np.ndarray]:
    """Return the generators that follow the voltage of others, and those others."""
    following = [i for bank in layout.with_role("following") for i in bank.units]
    holding, island = np.setdiff1d(np.arange(layout.n_generators), following), islands_of(layout)
    following = np.array(following, np.int32)
    return following[np.isin(island[layout.bus[following]], island[layout.bus[holding]])], holding


def may_go_dark(layout: Layout, changes: Changes) -> Int[np.ndarray, " following"]:
    """Return the grid-following units that these kinds of event could leave with no source."""
    following, holding = _following_and_holding(layout)
    if changes.opens:
        return following
    island = islands_of(layout)[layout.bus]
    sources = np.bincount(island[holding], minlength=layout.n_buses)
    return following[sources[island[following]] <= changes.trips]


def without_source(
    layout: Layout, changes: Changes, online: Bool[Array, " units"]
) -> Bool[Array, " following"]:
    """Return which of `may_go_dark` have no other kind of generator online in their island."""
    holding = _following_and_holding(layout)[1]
    island = islands_with(layout, online, changes.opens)
    lit = jnp.zeros(layout.n_buses, bool).at[island[layout.bus[holding]]].max(online[holding])
    return ~lit[island[layout.bus[may_go_dark(layout, changes)]]]
