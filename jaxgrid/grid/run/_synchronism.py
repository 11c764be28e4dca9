"""How far the angles of machines, grid-forming units and sources have drifted apart."""

from functools import lru_cache
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ...dae._indexing import take
from ..assembly import Layout
from ._islands import islands_with
from ._schedule import GridDAE


def frequency_signals(layout: Layout, role: str) -> list[str]:
    """Return the output that is the frequency of each unit with a role, in the case's order."""
    found = {int(i) for bank in layout.with_role(role) for i in bank.units}
    signal = "speed" if role == "machine" else "frequency"
    return [f"{name}.{signal}" for name, i in layout.position.items() if i in found]


class Angles(NamedTuple):
    """For each machine, grid-forming unit and source: its angle among the unknowns, and itself."""

    unknowns: Int[np.ndarray, " angles"]
    units: Int[np.ndarray, " angles"]


@lru_cache(maxsize=64)
def angles_of(layout: Layout) -> Angles:
    unknowns, units = [], []
    for bank in layout.banks:
        angles = [x[0] for x in map(bank.fields_of, bank.model.rotating) if len(x) == 1]
        if bank.model.role not in (None, "following") and angles:
            unknowns += layout.local.indices[angles[0]].tolist()
            units += bank.units.tolist()
    return Angles(np.array(unknowns, int), np.array(units, int))


def groups(layout: Layout, online: Bool[Array, " units"], opens: bool) -> Int[Array, " angles"]:
    """Return a number that is the same for the units which have to stay in step with each other.

    Those are the online units of one island. `opens` says whether any branch may be open.
    """
    units = angles_of(layout).units
    alone = -1 - jnp.arange(len(units), dtype=jnp.int32)
    return jnp.where(online[units], islands_with(layout, online, opens)[layout.bus[units]], alone)


def spread(moved: Float[Array, " angles"], group: Int[Array, " angles"]) -> Float[Array, ""]:
    """Return the widest range of `moved` within any group, rad."""
    return jnp.max(jnp.where(group[:, None] == group, moved[:, None] - moved, 0), initial=0.0)


class OutOfStep(eqx.Module):
    """Whether two online units of one island have moved `limit` apart since the start."""

    dae: GridDAE
    start: Float[Array, " unknowns"]
    limit: Float[Array, ""]
    groups: Int[Array, "changes+1 angles"]

    def __call__(self, t: Float[Array, ""], y: Float[Array, " unknowns"]) -> Bool[Array, ""]:
        moved = take(y - self.start, angles_of(self.dae.layout).unknowns)
        dae, piece = self.dae, self.dae.piece(t)
        if dae.watching is None or not dae.has_relays:
            return spread(moved, self.groups[dae.changes_made(piece)]) > self.limit
        online = dae.layout.values.is_online(dae.varying_values(piece))
        return spread(moved, groups(dae.layout, online, dae.watching.opens)) > self.limit
