"""Where a run has got to, in a form that another run can go on from."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..common import arrays_of, is_known, matches, restored, write
from ..compiling import returned


class RelayNames(NamedTuple):
    """What a table of relays holds besides arrays.

    Attributes:
        signals: The outputs that they may watch.
        turns: Where the further turns of each relay that rearms begin and end.
        sums: Whether any adds up its excursions.
    """

    signals: tuple[str, ...]
    turns: tuple[tuple[int, int], ...]
    sums: bool


class Names:
    """The names of a state's unknowns and of its varying values. Its hash is kept."""

    def __init__(
        self, unknowns: tuple[str, ...], values: tuple[str, ...], relays: RelayNames | None = None
    ) -> None:
        self.unknowns, self.values, self.relays = unknowns, values, relays
        self._hash = hash((unknowns, values, relays))

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Names) and vars(self) == vars(other))


@returned
class Agenda(NamedTuple):
    """The latest changes that events make, as in a run's table of them. Spare rows are never due.

    Attributes:
        done: Whether it has been made.
        whole: Whether there was room for all that are still to come.
    """

    at: Float[Array, "*batch changes"]
    target: Int[Array, "*batch changes"]
    amount: Float[Array, "*batch changes"]
    replaces: Bool[Array, "*batch changes"]
    done: Bool[Array, "*batch changes"]
    whole: Bool[Array, "*batch"]


@returned
class Memory(NamedTuple):
    """All that a grid remembers.

    Attributes:
        origin: The unknowns at the start of the first run.
        varying: The varying values; for those that are parameters, how far they have moved.
        quiet: Whether a derivative may be moving where the solution is not.
        measured: The buses' frequencies less the nominal one, Hz, if the run measured them.
        relays: The columns of their table, and their timers.
    """

    y: Float[Array, "*batch unknowns"]
    origin: Float[Array, "*batch unknowns"]
    varying: Float[Array, "*batch varying"]
    quiet: Bool[Array, "*batch"]
    agenda: Agenda
    measured: Float[Array, "*batch buses"] | None = None
    relays: dict[str, Array] | None = None


class State(eqx.Module):
    """The state at the end of a run, `sol.final`. Continue from it with `initial=`, or save it.

    It holds the values of all unknowns, the changes that events and inputs have made, the pending
    events, and the relays with their timers.

    Attributes:
        t: The time, s.
        ok: Whether the run reached its end. A run cannot start from a state that is not `ok`.
    """

    t: Float[Array, "*batch"]
    ok: Bool[Array, "*batch"]
    _memory: Memory
    _names: Names = eqx.field(static=True)

    def __repr__(self) -> str:
        shown: Any = self
        text = f"{len(self._names.unknowns) - 2} unknowns"
        if eqx.is_array(shown.t) and is_known(self) and not np.ndim(self.t):
            text += f" at {float(self.t):g} s, {'ok' if self.ok else 'NOT ok'}"
        return f"State({text})"


def state_header(state: State) -> dict[str, Any]:
    names = {"unknowns": state._names.unknowns, "values": state._names.values}
    return names | ({"relays": state._names.relays} if state._names.relays else {})


def write_state(path: str | os.PathLike[str], state: State) -> None:
    write(path, {"kind": "State", **state_header(state)}, arrays_of(state))


# The columns of a table of relays by their types: those of the guards, and of the switches.
_GUARDS = {
    int: "signal previous event",
    float: "sense level delay memory entered left acted since",
    bool: "fatal valid picked",
}
_SWITCHES = {int: "owner target", float: "lag amount made", bool: "replaces"}


def _check_places(memory: Memory, names: Names) -> None:
    count = len(names.values)
    columns = [(memory.agenda.target, 0, count)]
    if (relays := memory.relays) is not None and names.relays is not None:
        guards = relays["level"].shape[-1]
        columns += [(relays["target"], 0, count), (relays["needs"], -1, count)]
        columns += [(relays["signal"], 0, len(names.relays.signals))]
        columns += [(relays[name], -1, guards) for name in ("previous", "owner")]
    if any(np.any((x < low) | (x >= high)) for x, low, high in columns):
        raise TypeError("an event has no target")


def read_state(header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> State:
    def like(kind: type, *shape: int) -> Any:
        return jax.ShapeDtypeStruct((*arrays["t"].shape, *shape), np.dtype(kind))

    def columns(kinds: Mapping[type, str], sample: str) -> dict[str, Any]:
        rows = arrays[f"memory.relays.{sample}"].shape[-1]
        return {name: like(kind, rows) for kind, names in kinds.items() for name in names.split()}

    listed, relays, measured = header.get("relays"), None, None
    if listed:
        listed = RelayNames(tuple(listed[0]), tuple(map(tuple, listed[1])), bool(listed[2]))
        relays = columns(_GUARDS, "level") | columns(_SWITCHES, "lag")
        relays["needs"] = like(int, relays["level"].shape[-1], 2)
    names = Names(tuple(header["unknowns"]), tuple(header["values"]), listed)
    if "memory.measured" in arrays:
        measured = like(float, len(matches("bus_*.fault_g", names.values)))
    rows = arrays["memory.agenda.at"].shape[-1]
    agenda = Agenda._make([*(like(k, rows) for k in (float, int, float, bool, bool)), like(bool)])
    y, varying = like(float, len(names.unknowns)), like(float, len(names.values))
    memory = Memory(y, y, varying, like(bool), agenda, measured, relays)
    state = restored(State(like(float), like(bool), memory, names), arrays)
    _check_places(state._memory, names)
    return jax.device_put(state)
