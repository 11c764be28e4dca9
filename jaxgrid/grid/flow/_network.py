"""What a power flow is solved for: a topology, and one vector of the records' values."""

from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from ...common import is_known, numpy_for
from ...compiling import structure_digest
from ...dae._indexing import take
from ...devices._network import StaticBranch
from ...devices._phasor import Phasor
from ..case import InService, island_labels, regulated_bus
from ._stored import starting_voltages

# By kind of record, the attributes that the vector holds, and their values where one has none.
_COLUMNS: dict[str, dict[str, int]] = {
    "buses": {"angle": 0},
    "generators": {"p": 0, "q": 0, "v_set": 1, "rating": 1},
    "loads": {f"{x}{part}": 0 for part in ("", "_current", "_impedance") for x in "pq"},
    "shunts": {"g": 0, "b": 0},
    "branches": {"r": 0, "x": 0, "b": 0, "ratio": 1, "shift": 0}
    | dict.fromkeys(("g_from", "b_from", "g_to", "b_to"), 0),
}


class _Tables(NamedTuple):
    buses: tuple[str, ...]
    slack: tuple[bool, ...]
    generators: tuple[tuple[str, int], ...]
    regulated: tuple[int, ...]
    q_weights: tuple[float, ...]
    by_dispatch: bool
    loads: tuple[tuple[str, int], ...]
    shunts: tuple[tuple[str, int], ...]
    branches: tuple[tuple[str, int, int], ...]


class Topology:
    """Names, and each record's position among the buses. Equal topologies are one object.

    Attributes:
        regulated: The bus that each generator regulates, if it does.
        loads: They include the terminals of a case's `units`. Likewise `generators` include those
            that hold a voltage, and `branches` the ties, each named `<unit>.<part>`.
    """

    def __init__(self, tables: _Tables) -> None:
        self.buses, self.slack, self.generators, self.regulated = tables[:4]
        self.q_weights, self.by_dispatch, self.loads, self.shunts, self.branches = tables[4:]
        self._tables = tables

    @cached_property
    def digest(self) -> str | None:
        return structure_digest(self._tables)

    def columns(self) -> Iterator[tuple[str, str, Sequence[str], int]]:
        """Yield the kind of record, the attribute, the names and the default of each column."""
        for kind, columns in _COLUMNS.items():
            names = self.buses if kind == "buses" else [row[0] for row in getattr(self, kind)]
            yield from ((kind, key, names, default) for key, default in columns.items())

    @cached_property
    def reference(self) -> Int[np.ndarray, " buses"]:
        """For each bus, the slack bus that its angle is measured from: itself, if it is one."""
        island = island_labels(len(self.buses), [branch[1:] for branch in self.branches])
        slack, first = np.flatnonzero(self.slack), np.zeros(len(island), int)
        first[island[slack]] = slack
        return np.where(self.slack, np.arange(len(island)), first[island])


_interned = lru_cache(maxsize=64)(Topology)


def topology_of(grid: InService, sharing: str) -> Topology:
    grid, at = grid.for_flow(), {bus.number: i for i, bus in enumerate(grid.buses)}

    def placed(records: Sequence[Any]) -> tuple[tuple[str, int], ...]:
        return tuple((r.name, at[r.bus]) for r in records)

    tables = _Tables(
        tuple(bus.name for bus in grid.buses),
        tuple(bool(bus.slack) for bus in grid.buses),
        placed(grid.generators),
        tuple(at[g.bus if g.v_set is None else regulated_bus(g)] for g in grid.generators),
        tuple(float(g.q_weight) for g in grid.generators),
        sharing == "dispatch",
        placed(grid.loads),
        placed(grid.shunts),
        tuple((b.name, at[b.from_bus], at[b.to_bus]) for b in grid.branches),
    )
    return _interned(tables)


class Control(NamedTuple):
    """What a power flow depends on that has no derivative.

    Attributes:
        guess: The magnitudes that it starts from, and the angles less that of their `reference`.
        regulating: Whether each generator has a `v_set`.
        holding: Whether it holds that voltage, rather than its scheduled `q`.
    """

    guess: Float[np.ndarray, "2 buses"]
    regulating: Bool[np.ndarray, " generators"]
    holding: Bool[np.ndarray, " generators"]

    @staticmethod
    def starting(topology: Topology, magnitude: Any, angle: Any, regulating: Any) -> "Control":
        guess = numpy_for(magnitude, angle).array(
            [magnitude, angle - angle[topology.reference]], float
        )
        return Control(guess, regulating, regulating)


def as_vector(numbers: list[Any]) -> Any:
    """Return a list as an array, which is NumPy's unless some of the numbers are traced."""
    traced = [i for i, x in enumerate(numbers) if type(x) is not float and not is_known(x)]
    if not traced:
        return np.array(numbers, float)
    known = np.array([x if is_known(x) else 0 for x in numbers], float)
    return (
        jnp.asarray(known).at[np.array(traced)].set(jnp.array([numbers[i] for i in traced], float))
    )


def inputs_of(
    grid: InService, topology: Topology, known: InService | None = None
) -> tuple[Any, Control]:
    """Return the arguments of the power flow of some records. It starts as those `known` would."""
    grid = grid.for_flow()
    records = grid._asdict()
    values = [
        float(default) if (value := getattr(record, key, None)) is None else value
        for kind, key, _, default in topology.columns()
        for record in records[kind]
    ]
    regulating = np.array([g.v_set is not None for g in grid.generators])
    magnitude, angle = starting_voltages(known.for_flow() if known else grid)
    return as_vector(values), Control.starting(topology, magnitude, angle, regulating)


def column(topology: Topology, kind: str, key: str) -> slice:
    """Return where one attribute of one kind of record lies among the values."""
    start = 0
    for *found, names, _ in topology.columns():
        if found == [kind, key]:
            return slice(start, start + len(names))
        start += len(names)
    raise KeyError(key)


class Network(NamedTuple):
    """The values and the control by name, with an entry for each record.

    Attributes:
        guess: Magnitudes and angles. A slack bus keeps its angle.
        demand: The loads' parts of constant power, current and impedance.
    """

    guess: tuple[Float[Array, " buses"], Float[Array, " buses"]]
    regulating: Bool[Array, " generators"]
    holding: Bool[Array, " generators"]
    scheduled: Phasor
    v_set: Float[Array, " generators"]
    rating: Float[Array, " generators"]
    demand: tuple[Phasor, ...]
    admittance: Phasor
    branches: StaticBranch

    @staticmethod
    def of(topology: Topology, values: Any, control: Any) -> "Network":
        sizes = [len(names) for _, _, names, _ in topology.columns()]
        angle, p, q, v_set, rating, *rest = lax.split(values, sizes)
        *demand, admittance = (Phasor(*rest[i : i + 2]) for i in range(0, 8, 2))
        guess = control.guess[0], control.guess[1] + take(angle, topology.reference)
        generation = control.regulating, control.holding, Phasor(p, q), v_set, rating
        return Network(guess, *generation, tuple(demand), admittance, StaticBranch(*rest[8:]))

    def currents(self, topology: Topology, solved: Any, kind: str) -> Sequence[Phasor]:
        """Return what the records of one kind inject, at their first bus and then at any second."""
        voltage = Phasor.unit(solved.angle) * solved.magnitude
        near, *far = (
            jax.tree.map(partial(take, index=np.array(buses)), voltage)
            for buses in list(zip(*getattr(topology, kind), strict=True))[1:]
        )
        if kind == "branches":
            return self.branches.currents(near, *far)[1:]
        if kind == "shunts":
            return [-near * self.admittance]
        power, v = Phasor(solved.p, solved.q), abs(near)
        if kind == "loads":
            power = -(self.demand[0] + (self.demand[1] + self.demand[2] * v) * v)
        return [(power / near).conj()]
