"""How far the angles of machines, grid-forming units and sources have drifted apart."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..dae._indexing import take
from ._banks import is_phasor
from ._layout import Layout
from ._live import island_labels
from ._schedule import GridDAE


def islands_of(layout: Layout, opened: Sequence[int] = ()) -> Int[np.ndarray, " buses"]:
    """Return the island of each bus, with the branches at the positions `opened` left out."""
    branches = layout.topology.branches
    ends = [(a, b) for name, a, b in branches if layout.position[name] not in opened]
    return island_labels(layout.n_buses, ends)


def frequency_signals(layout: Layout, role: str) -> list[str]:
    """Return the output that is the frequency of each unit with a role, in the case's order."""
    found = {int(i) for bank in layout.with_role(role) for i in bank.units}
    signal = "speed" if role == "machine" else "frequency"
    return [f"{name}.{signal}" for name, i in layout.position.items() if i in found]


class Angles(NamedTuple):
    """For each unit with a role: its angle among the unknowns, itself, and its island."""

    unknowns: Int[np.ndarray, " angles"]
    units: Int[np.ndarray, " angles"]
    islands: Bool[np.ndarray, "islands angles"]

    def spread(self, moved: Float[Array, " angles"], online: Array | bool = True) -> Array:
        """Return the widest range of `moved` within any island, rad."""
        counted = self.islands & online
        highest = jnp.max(jnp.where(counted, moved, -jnp.inf), axis=1, initial=-jnp.inf)
        lowest = jnp.min(jnp.where(counted, moved, jnp.inf), axis=1, initial=jnp.inf)
        return jnp.max(highest - lowest, initial=0.0)


@lru_cache(maxsize=64)
def angles_of(layout: Layout) -> Angles:
    unknowns, units = [], []
    for bank in layout.banks:
        model, states = bank.part.skeleton, bank.named_state()
        angles = [states[name] for name in model.rotating if not is_phasor(states[name])]
        if model.role and angles:
            unknowns += layout.local.indices[angles[0]].tolist()
            units += bank.units.tolist()
    island = islands_of(layout)[layout.bus[units]]
    members = np.unique(island)[:, None] == island
    return Angles(np.array(unknowns, int), np.array(units, int), members)


class OutOfStep(eqx.Module):
    """Whether two online units of one island have moved `limit` apart since the start."""

    dae: GridDAE
    start: Float[Array, " unknowns"]
    limit: Float[Array, ""]

    def __call__(self, t: Float[Array, ""], y: Float[Array, " unknowns"]) -> Bool[Array, ""]:
        angles, live = angles_of(self.dae.layout), self.dae.live_values(self.dae.piece(t))
        online = take(live, self.dae.layout.first_online + angles.units) > 0.5
        return angles.spread(take(y - self.start, angles.unknowns), online) > self.limit
