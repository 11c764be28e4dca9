"""How a run opens: its first state and its schedule, from rest or from an earlier run."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from ...common import is_known, numpy_for, unknown
from ...compiling import returned
from ...dae._guards import Latches, latched, parts
from ...results import Agenda, Memory, RelayNames, State
from ..assembly import Layout, SteadyState, memory_of, parameters_among_varying
from ._arming import as_saved, first_timers, unsound
from ._changes import Changes
from ._continuing import (
    as_agenda,
    joined,
    left_over,
    not_before,
)
from ._inputs import Series
from ._pilot import NEGLIGIBLE, NUDGE, size_of, small_changes, swing_kick
from ._protection import Watching
from ._schedule import GridDAE, schedule, snapped
from ._synchronism import groups


class Replaced(NamedTuple):
    """Some unknowns, and the values that they start from."""

    places: Int[Array, " replaced"]
    values: Float[Array, " replaced"]


class Resumed(NamedTuple):
    """An earlier run's end."""

    ok: Bool[Array, ""]
    memory: Memory


def resolve_initial(
    layout: Layout, initial: State | Mapping[str, ArrayLike] | None
) -> Replaced | Resumed | None:
    """Look the names up, and refuse whatever is known to be wrong."""
    if initial is None:
        return None
    if isinstance(initial, State):
        return Resumed(initial.ok, memory_of(layout, initial))
    if not isinstance(initial, Mapping):
        raise ValueError(
            "Give `initial` as an earlier run's `sol.final`, or as a dict from names in "
            "`system.unknowns` to values."
        )
    places = {n: i for i, n in enumerate(layout.unknown_names) if not n.startswith("frame.")}
    for name, value in initial.items():
        if name not in places:
            raise unknown(name, places, "state")
        if np.ndim(value) or (is_known(value) and not np.isfinite(value)):
            raise ValueError(f"The initial {name!r} is {value}, but must be one finite number.")
    values = numpy_for(dict(initial)).array(list(initial.values()), float)
    return Replaced(np.array([places[name] for name in initial], int), values)  # pyright: ignore[reportArgumentType]


@returned
class Opening(NamedTuple):
    """What a run's derivatives pass through.

    Attributes:
        arrays: Those of its `GridDAE`.
        y0: The unknowns, and what any guards add to them.
        span: Its start, and then its sample times.
        steady: Its `y` is the start of the first run, from which angles are counted.
        table: Its changes, beside those that earlier runs have made.
    """

    arrays: tuple[Any, ...]
    y0: Float[Array, " unknowns"]
    span: Float[Array, " times+1"]
    steady: SteadyState
    table: Agenda


@returned
class Checks(NamedTuple):
    """What says whether a run can start, and what steers its steps.

    Attributes:
        sound: Whether each change is, and then the inputs; `event` has each change's event.
        resumable: Whether the earlier run was ok, left all its events, and ended in time.
        due: When each row of the table is to be made.
        origin: The state that the swing is measured from.
        moved: With `kick`, as in `Pilot`.
        together: If asked for, the `groups` after each number of changes.
    """

    sound: Bool[Array, " changes+1"]
    event: Int[Array, " changes"]
    resumable: Bool[Array, " 3"]
    due: Float[Array, " changes"]
    origin: Float[Array, " unknowns"]
    moved: Bool[Array, ""]
    kick: Float[Array, " unknowns"]
    together: Int[Array, "changes+1 angles"] | None


class Form(NamedTuple):
    """The static fields of a run's `GridDAE`, and how many changes the run was given."""

    layout: Layout
    switches: bool
    watching: Watching | None
    changes: int

    @staticmethod
    def of(layout: Layout, changes: Changes, initial: Any) -> "Form":
        watching = changes.protection and changes.protection.watching
        return Form(
            layout, isinstance(initial, Resumed) or changes.switches, watching, len(changes.at)
        )

    def dae(self, opening: Opening, latches: Latches | None = None) -> GridDAE:
        static = {"layout": self.layout, "switches": self.switches, "watching": self.watching}
        return latched(GridDAE(*opening.arrays, **static), latches)

    def relay_names(self) -> RelayNames | None:
        return self.watching.names if self.watching and self.watching.names.signals else None


def open_run(
    layout: Layout,
    steady: SteadyState,
    initial: Replaced | Resumed | None,
    changes: Changes,
    inputs: Series | None,
    span: Float[Array, " times+1"],
    grouped: bool,
) -> tuple[Opening, Checks]:
    """Return the opening of a run. With `grouped`, it also finds who has to stay in step."""
    (fixed, varying), y0, table = layout.values.halves(steady.values), steady.y, as_agenda(changes)
    resumable, kick = jnp.ones(3, bool), jnp.zeros_like(y0)
    if isinstance(initial, Replaced):
        y0 = y0.at[initial.places].set(initial.values, unique_indices=True)
        still = jnp.abs(y0 - steady.y) < NEGLIGIBLE
        kick = kick.at[initial.places].set((0.1 * NUDGE * still * size_of(y0))[initial.places])
    moved = jnp.any(jnp.abs(y0 - steady.y) >= NEGLIGIBLE)
    steady = steady._replace(y=y0)
    if isinstance(initial, Resumed):
        memory, span = initial.memory, not_before(span[0], span)
        varying = memory.varying + parameters_among_varying(layout, steady.values)
        y0, steady = memory.y, steady._replace(y=memory.origin)
        changes, table = joined(layout, memory.agenda, changes, span[0])
        inputs = inputs and inputs._replace(ts=not_before(span[0], inputs.ts))
        resumable = jnp.array([initial.ok, table.whole, (span >= span[0]).all()])
        moved, kick = jnp.array(True), memory.quiet * swing_kick(layout).astype(y0.dtype)
    timers, event, together = None, changes.event, None
    if changes.protection is not None:
        earlier = initial.memory if isinstance(initial, Resumed) else None
        latches, extra = first_timers(changes.protection, y0, earlier)
        timers, y0 = (latches, steady.angles), jnp.append(y0, extra)
    dae, sound = schedule(layout, fixed, varying, changes, inputs, span, timers)
    if changes.protection is not None:
        valid, position = unsound(changes.protection.relays)
        sound, event = jnp.append(valid, sound), jnp.append(position, event)
    if grouped and dae.has_relays:  # They are then found as the run goes.
        together = jnp.zeros((0, 0), int)
    elif grouped:
        together = jax.vmap(lambda online: groups(layout, online, changes.opens))(dae.online())
    # The frame's angle grows without end, and is no measure of a disturbance.
    origin, due = steady.y.at[layout.frame_angle].set(jnp.inf), snapped(changes.at, span)
    checks = Checks(sound, event, resumable, due, origin, moved, kick, together)
    return Opening(dae.arrays(), y0, span, steady, table), lax.stop_gradient(checks)


def remembered(
    dae: GridDAE, opening: Opening, checks: Checks, t: Array, y: Array, new_changes: int
) -> Memory:
    """Return what a run leaves at the time `t`. The last `new_changes` changes were its own."""
    layout, steady, table = dae.layout, opening.steady, opening.table
    varying = dae.varying_at(t) - parameters_among_varying(layout, steady.values)
    small = small_changes(dae, jnp.stack([opening.span[0], t]), checks.moved)
    quiet = small[0].any() | small[1].any() | jnp.any(checks.kick != 0)
    agenda = left_over(table, checks.due < t, (len(table.at) - new_changes, new_changes))
    y, extra = jnp.split(y, [len(steady.y)])
    memory = Memory(y, steady.y, varying, quiet, agenda)
    if dae.guards is None or (own := dae.guarded) is None:
        return memory
    measured, since, _ = parts(dae.guards, extra)
    relays = as_saved(own.relays, own.latches, since) if dae.has_relays else None
    return memory._replace(measured=measured if len(measured) else None, relays=relays)
