"""What a `Solution` knows of its events and relays, and the tables that it makes of that."""

import abc
from typing import TYPE_CHECKING, Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float

from ..common import is_known

if TYPE_CHECKING:
    import pandas as pd


class Sites(NamedTuple):
    """The buses that serve a load, and each generator with its bus."""

    load_buses: tuple[str, ...]
    generators: tuple[tuple[str, str], ...]


class AbstractHistory(eqx.Module):
    """All but `fired` take a single scenario, and `rows` and `conditions` take it as NumPy.

    Attributes:
        inertia: H times the rating of each of the solution's `machines`, MW s.
    """

    inertia: eqx.AbstractVar[Float[Array, "*batch machines"]]

    @abc.abstractmethod
    def sites(self) -> Sites: ...

    @abc.abstractmethod
    def disturbance(self) -> Float[Array, " 3"]:
        """Return the times of the first event, of the last fault's end and of the last event.

        Without a fault the second is the first. Without an event all are the start.
        """

    @abc.abstractmethod
    def rows(self) -> list[tuple[float, str, str, str]]:
        """Return the time, the event, the target and the cause of all that happened, in order."""

    @abc.abstractmethod
    def conditions(self) -> list[tuple[str, str]]:
        """Return what each relay watches for, and what it acts on."""

    @abc.abstractmethod
    def fired(self) -> Float[Array, "*batch relays"]:
        """Return when each relay first fired, or infinity."""

    @abc.abstractmethod
    def margins(self, ts: Array, smooth: Any) -> Float[Array, " relays"]:
        """Return how far each relay's threshold was from making it fire."""


def scenarios(history: AbstractHistory | None, batch: tuple[int, ...]) -> list[AbstractHistory]:
    """Return the history of each scenario, on the host."""
    if not is_known(history):
        raise ValueError("Read a solution's tables outside `jit`, `vmap` and `grad`.")
    whole = jax.device_get(history)
    each = [] if history is None else np.ndindex(batch)
    return [jax.tree.map(lambda x, i=i: np.asarray(x)[i], whole) for i in each]


def table(rows: list[list[Any]], columns: list[str], batched: bool) -> "pd.DataFrame":
    """Return some rows for each scenario. A batch's are indexed by `scenario` first."""
    import pandas as pd

    frames = [pd.DataFrame(own, columns=pd.Index(columns)) for own in rows or [[]]]
    if not batched:
        return frames[0]
    index = [(i, k) for i, own in enumerate(rows) for k in range(len(own))]
    index = pd.MultiIndex.from_tuples(index, names=["scenario", None])
    return pd.DataFrame([row for own in rows for row in own], index, pd.Index(columns))
