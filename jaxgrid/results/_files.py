"""A `Solution` in a file. Its log is kept as a table, so that reading it needs no system."""

import os
from collections.abc import Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from ..common import arrays_of, is_known, write
from ._history import AbstractHistory, Sites, scenarios
from ._solution import Solution, Table
from ._state import read_state, state_header

_FIELDS = ("ok", "lost_synchronism", "event_times", "online", "step_times")


class SavedHistory(AbstractHistory):
    """What the history of a run had to say when it was saved.

    Attributes:
        scenario: The position of each scenario's own `logs` and `watched`.
    """

    scenario: Int[Array, "*batch"]
    inertia: Float[Array, "*batch machines"]
    times: Float[Array, "*batch 3"]
    acted: Float[Array, "*batch relays"]
    room: Float[Array, "*batch relays"]
    logs: tuple[Any, ...] = eqx.field(static=True)
    watched: tuple[Any, ...] = eqx.field(static=True)
    places: Sites = eqx.field(static=True)

    def rows(self) -> list[tuple[float, str, str, str]]:
        return list(self.logs[int(self.scenario)])

    def conditions(self) -> list[tuple[str, str]]:
        return list(self.watched[int(self.scenario)])

    def fired(self) -> Float[Array, "*batch relays"]:
        return self.acted

    def margins(self, ts: Array, smooth: Any) -> Float[Array, " relays"]:
        if smooth is not None:
            raise ValueError("A saved run has its relays' exact margins only. Leave `smooth` out.")
        return self.room

    def sites(self) -> Sites:
        return self.places

    def disturbance(self) -> Float[Array, " 3"]:
        return self.times


def _tuples(x: Any) -> Any:
    return tuple(map(_tuples, x)) if isinstance(x, list | tuple) else x


def write_solution(path: str | os.PathLike[str], sol: Solution) -> None:
    if not is_known(sol):
        raise ValueError("Save a solution outside `jit`, `vmap` and `grad`.")
    header: dict[str, Any] = {"kind": "Solution", "names": sol.names, "machines": sol.machines}
    header |= {"frequency": sol.frequency, "predicted": sol._predicted, "sheds": sol._sheds}
    arrays = {name: getattr(sol, name) for name in ("ts", "shed", "stats", *_FIELDS)}
    arrays |= {"values": sol[sol.names], "cause": sol._cause}
    if sol.final is not None:
        header["final"], arrays["final"] = state_header(sol.final), arrays_of(sol.final)
    if (history := sol._history) is not None:
        each = scenarios(history, sol.ok.shape)
        header["history"] = (
            [x.rows() for x in each],
            [x.conditions() for x in each],
            history.sites(),
        )
        times = np.reshape([x.disturbance() for x in each], (*sol.ok.shape, 3))
        arrays["history"] = history.inertia, times, sol.fired, sol.margin()
    write(path, header, arrays_of(arrays))


def read_solution(header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Solution:
    def under(prefix: str) -> dict[str, Any]:
        return {key.removeprefix(prefix): arrays[key] for key in arrays if key.startswith(prefix)}

    def optional(name: str) -> Any:
        return jnp.asarray(arrays[name]) if name in arrays else None

    ts, values, history, batch = arrays["ts"], arrays["values"], None, arrays["ok"].shape
    if values.shape != (*batch, len(header["names"]), ts.shape[-1]):
        raise TypeError(f"its outputs have the shape {values.shape}")
    if any(np.isnan(arrays[key]).any() for key in ("ts", "step_times") if key in arrays):
        raise TypeError("its times hold NaN")
    if arrays["ts"].shape[:-1] != batch or arrays.get("step_times", ts).shape[:-1] != batch:
        raise TypeError("its times are not those of its scenarios")
    if "history" in header:
        logs, watched, sites = _tuples(header["history"])
        inertia, times, acted, room = (jnp.asarray(arrays[f"history.{k}"]) for k in range(4))
        scenario = jnp.arange(len(logs)).reshape(batch)
        history = SavedHistory(scenario, inertia, times, acted, room, logs, watched, Sites(*sites))
    return Solution(
        ts,
        Table.of(header["names"], jnp.asarray(values, float)),
        frequency=header["frequency"],
        machines=header["machines"],
        stats=jax.device_put(under("stats.")),
        final=read_state(header["final"], under("final.")) if "final" in header else None,
        _cause=optional("cause"),
        _predicted=header["predicted"],
        _protected=(optional("shed"), history, header["sheds"]),
        **{name: optional(name) for name in _FIELDS},
    )
