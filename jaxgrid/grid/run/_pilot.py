"""The pilot run that sets the steps of a derivative which moves where the solution does not.

That happens after a step, an input or an action that changes by little or nothing. In the pilot
each of those changes has a size.
"""

from dataclasses import replace
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ...dae._replay import Inputs
from ..assembly import Layout
from ._schedule import GridDAE, tabulated
from ._synchronism import angles_of

NUDGE = 0.02  # Of a value, or of 1 if that is more; and of an angle, rad.
# A change is small below a tenth of the run's largest, within these bounds.
NEGLIGIBLE, SMALL = 1e-3, 1e-2


def size_of(values: Array) -> Array:
    return jnp.maximum(jnp.abs(values), 1)


def small_changes(
    dae: GridDAE, ts: Float[Array, " times"], moved: Any
) -> tuple[Bool[Array, " changes"], Bool[Array, "rows series"]]:
    """Return which steps and inputs between the first and the last time are small.

    `moved` says whether the grid is in motion at the start.
    """
    values, inputs = dae.layout.values, dae.inputs
    first, last = (dae.changes_made(dae.piece(t)) for t in (ts[0], ts[-1]))
    made = (jnp.arange(len(dae.moves)) >= first) & (jnp.arange(len(dae.moves)) < last)
    sheds = np.isin(np.arange(len(dae.varying)) - values.first_online, [*dae.layout.loads.values()])
    stepped = sheds | (np.arange(len(sheds)) > values.varying.indices[values.faults].max())
    stepped &= ~np.isin(np.arange(len(sheds)), [*values.on_lines.values()])
    steps = made & jnp.asarray(stepped)[dae.targets]
    sizes = jnp.abs(dae.moves) / size_of(dae.varying[dae.targets])
    rows, driven = jnp.zeros((0, 0)), jnp.zeros((0, 0), bool)
    if inputs is not None:
        before = dae.varying[inputs.targets][None]
        rows = jnp.abs(jnp.diff(inputs.values, axis=0, prepend=before)) / size_of(before)
        driven = (inputs.changes & (inputs.ts < ts[-1]))[:, None]
    largest = jnp.max(jnp.append(sizes * made, rows * driven), initial=0) + moved
    least = jnp.clip(0.1 * largest, NEGLIGIBLE, SMALL)
    return steps & (sizes < least), driven & (rows < least)


def swing_kick(layout: Layout) -> Float[np.ndarray, " unknowns"]:
    """Return a change of the angles that sets all machines swinging against each other."""
    kick, angles = np.zeros(len(layout.unknown_names)), angles_of(layout).unknowns
    kick[angles] = np.random.default_rng(0).uniform(-NUDGE, NUDGE, len(angles))
    return kick


class Pilot(eqx.Module):
    """Gives the inputs of the pilot, and whether one is needed.

    Attributes:
        moved: Whether the grid is in motion at the start.
        kick: What to add to the unknowns at the start, and `push` likewise to the varying values.
    """

    moved: Any
    kick: Any
    push: Any

    def __call__(self, inputs: Inputs, _: Any) -> tuple[Bool[Array, ""], Inputs]:
        dae: Any = inputs.dae
        steps, rows = small_changes(dae, inputs.ts, self.moved)
        moves = dae.moves + NUDGE * steps * size_of(dae.varying[dae.targets])
        dae = replace(dae, varying=dae.varying + self.push, moves=moves)
        if dae.inputs is not None:
            raised = NUDGE * (jnp.cumsum(rows, axis=0) % 2) * size_of(dae.inputs.values[:1])
            dae = replace(dae, inputs=dae.inputs._replace(values=dae.inputs.values + raised))
        if dae.tables is not None:
            dae = tabulated(dae)
        needed = steps.any() | rows.any() | jnp.any(self.kick != 0) | jnp.any(self.push != 0)
        kick = jnp.pad(self.kick, (0, len(inputs.y0) - len(self.kick)))
        return needed, Inputs(dae, inputs.y0 + kick, inputs.ts)
