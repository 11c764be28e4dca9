"""Where a run has got to, in a form that another run can go on from."""

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..common import arrays_of, is_known, restored, write
from ..compiling import returned


class Names:
    """The names of a state's unknowns and of its varying values. Its hash is kept."""

    def __init__(self, unknowns: tuple[str, ...], values: tuple[str, ...]) -> None:
        self.unknowns, self.values = unknowns, values
        self._hash = hash((unknowns, values))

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
    """

    y: Float[Array, "*batch unknowns"]
    origin: Float[Array, "*batch unknowns"]
    varying: Float[Array, "*batch varying"]
    quiet: Bool[Array, "*batch"]
    agenda: Agenda


class State(eqx.Module):
    """A grid at the end of a run: `sol.final`. Pass it as `initial=` to go on, or to `jg.save`.

    It holds the unknowns, what events and inputs have changed, and the events still to come.

    Attributes:
        t: The time, s.
        ok: Whether the run reached its end. No run starts from a state that is not `ok`.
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


def write_state(path: str | os.PathLike[str], state: State) -> None:
    names = {"unknowns": state._names.unknowns, "values": state._names.values}
    write(path, {"kind": "State", **names}, arrays_of(state))


def read_state(header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> State:
    names, batch = Names(tuple(header["unknowns"]), tuple(header["values"])), arrays["t"].shape
    rows = arrays["memory.agenda.at"].shape[-1]

    def like(kind: type, *shape: int) -> Any:
        return jax.ShapeDtypeStruct((*batch, *shape), np.dtype(kind))

    agenda = Agenda(*(like(kind, rows) for kind in (float, int, float, bool, bool)), like(bool))  # pyright: ignore[reportCallIssue]
    y, varying = like(float, len(names.unknowns)), like(float, len(names.values))
    blank = State(like(float), like(bool), Memory(y, y, varying, like(bool), agenda), names)
    state = restored(blank, arrays)
    if not np.isin(state._memory.agenda.target, np.arange(len(names.values))).all():
        raise TypeError("an event has no target")
    return jax.device_put(state)
