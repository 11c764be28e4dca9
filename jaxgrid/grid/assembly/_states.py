"""How the `State` that a run leaves fits a layout: by the names of what it holds."""

from functools import lru_cache

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ...results import Memory, Names, RelayNames, State
from ._layout import Layout


@lru_cache(maxsize=64)
def names_of(layout: Layout, relays: RelayNames | None = None) -> Names:
    values = layout.values
    names = np.full(values.varying.size, "", object)
    names[values.varying.indices[values.online]] = [f"{u.name}.in_service" for u in layout.units]
    faults = [[f"{bus}.fault_{part}" for bus in layout.topology.buses] for part in "gb"]
    names[values.varying.indices[values.faults]] = faults
    for path, (place, _) in values.slots.items():
        for index in np.ndindex(place.shape) if np.all(place >= values.fixed.size) else ():
            names[place[index] - values.fixed.size] = f"{path}{list(index) or ''}"
    return Names(tuple(layout.unknown_names), tuple(names), relays)


@lru_cache(maxsize=64)
def _places(ours: tuple[str, ...], theirs: tuple[str, ...]) -> np.ndarray:
    """Return where each of our names is among theirs."""
    if odd := sorted(set(ours) ^ set(theirs)):
        lacks = "The system" if odd[0] in theirs else "The state"
        raise ValueError(
            f"The state is from another grid. {lacks} has no {odd[0]!r}. Continue with the system "
            "that the state came from, or one that differs only in its values."
        )
    place = {name: i for i, name in enumerate(theirs)}
    return np.array([place[name] for name in ours])


def has_line_faults(state: State) -> bool:
    """Return whether a state is from a run in which the branches could be faulted."""
    return _names_line_faults(state._names)


@lru_cache(maxsize=64)
def _names_line_faults(names: Names) -> bool:
    return any(name.endswith(".fault_where") for name in names.values)


def memory_of(layout: Layout, state: State) -> Memory:
    """Return what a state holds, in the order of a layout."""
    memory, ours, theirs = state._memory, names_of(layout), state._names
    if np.ndim(state.t):
        raise ValueError(
            f"This is a batch of states, of shape {np.shape(state.t)}. Map over it with `jax.vmap`."
        )
    if (ours.unknowns, ours.values) == (theirs.unknowns, theirs.values):
        return memory
    if layout.values.on_lines and not has_line_faults(state):
        added = [ours.values[i] for x in layout.values.on_lines.values() for i in x if i >= 0]
        theirs = Names(theirs.unknowns, (*theirs.values, *added))
        memory = memory._replace(varying=jnp.pad(memory.varying, (0, len(added))))
    unknowns, values = _places(ours.unknowns, theirs.unknowns), _places(ours.values, theirs.values)
    agenda = memory.agenda._replace(target=jnp.argsort(values)[memory.agenda.target])
    y, origin, varying = memory.y[unknowns], memory.origin[unknowns], memory.varying[values]
    measured, relays = memory.measured, memory.relays
    if measured is not None:
        buses = [f"{bus}.voltage_real" for bus in layout.topology.buses]
        measured = measured[
            _places(tuple(buses), theirs.unknowns[-1 - 2 * len(buses) :][: len(buses)])
        ]
    if relays is not None:
        moved = jnp.append(jnp.argsort(values), -1)
        relays = relays | {name: moved[relays[name]] for name in ("target", "needs")}
    return Memory(y, origin, varying, memory.quiet, agenda, measured, relays)


def parameters_among_varying(layout: Layout, values: Float[Array, " values"]) -> Array:
    """Return the varying values that are parameters, such as loads, and zero for the others."""
    return jnp.where(layout.values.is_parameter, values, 0)[layout.values.fixed.size :]
