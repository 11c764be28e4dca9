"""The steady state that a run starts from: the power flow, and then each unit's own."""

from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from ...common import is_known
from ...compiling import returned, staged
from ...dae._indexing import add_at, take
from ...devices._phasor import Phasor
from ..flow import Control, Network, Solved, solve_power_flow
from ._banks import Units
from ._diagnosis import Diagnosis, diagnose
from ._equations import at_buses, unit_scale
from ._evaluation import Evaluation, Surroundings, gathered
from ._layout import Layout
from ._limits import needed, widened
from ._paths import Positions

_RECORDS = {"generator": "generators", "shunt": "shunts", "branch": "branches"}


class Given(NamedTuple):
    """What a start depends on besides the parameters.

    Attributes:
        others: The values that are no parameters, such as whether each unit is online.
    """

    others: Float[np.ndarray, " others"]
    control: Control
    may_widen: Bool[np.ndarray, ""]


@returned
class SteadyState(NamedTuple):
    """The values with set-points found and limits widened, the unknowns, and unwrapped angles."""

    values: Float[Array, " values"]
    y: Float[Array, " unknowns"]
    angles: Float[Array, " buses"]


@lru_cache(maxsize=64)
def _flow_places(layout: Layout) -> Positions:
    """Return where each value of the power flow is, among a system's values and then 0 and 1."""
    slots, size = layout.values.slots, layout.values.size
    # A model's parameter can share its name with a value that its record does not give.
    own = {unit.name: unit.inputs for unit in layout.units if unit.inputs and unit.kind != "other"}
    places = []
    for _, key, names, default in layout.topology.columns():
        for name in names:
            slot = slots.get(f"{name}.{key}") if key in own.get(name, (key,)) else None
            places.append(size + default if slot is None else slot.place)
    return np.array(places, int)


def flow_values(layout: Layout, values: Any) -> Any:
    """Return the values of the power flow, given those of a system."""
    if is_known(values):
        return np.append(values, np.arange(2, dtype=values.dtype))[_flow_places(layout)]
    return take(jnp.append(values, jnp.arange(2.0)), _flow_places(layout))


def _injections(layout: Layout, network: Network, solved: Solved) -> Surroundings:
    """Return the power flow's current at a terminal of some units, pu on the system base."""
    topology = layout.topology
    currents = cache(partial(network.currents, topology, solved))

    def around(name: str, j: int, units: Units) -> Array:
        prefix = name.removesuffix("injection")
        ends: dict[tuple[str, int], dict[str, int]] = {}
        for i in units.tolist():
            unit = layout.units[i]
            kind, end = _RECORDS.get(unit.kind, "loads"), [*dict(unit.terminals)].index(prefix)
            if unit.kind == "other":
                ends.setdefault((kind, 0), {})[f"{unit.name}.{prefix[:-1]}"] = i
            elif unit.kind == "branch" or not end:  # A generator's second bus only measures.
                ends.setdefault((kind, end), {})[unit.name] = i
        pieces = []
        for (kind, end), members in ends.items():
            rows = {record[0]: row for row, record in enumerate(getattr(topology, kind))}
            current = jax.tree.leaves(currents(kind)[end])[j]
            own = take(current, np.array([rows[record] for record in members]))
            pieces.append((np.array(list(members.values())), own))
        total = gathered(pieces, units)
        for (kind, end), (places, rows) in _inner_records(layout, prefix, units).items():
            total = add_at(total, places, take(jax.tree.leaves(currents(kind)[end])[j], rows))
        return total

    return around


def _inner_records(layout: Layout, prefix: str, units: Units) -> dict[tuple[str, int], Positions]:
    """Return by kind and end the sources and ties at a terminal: whose they are, and their rows."""
    found: dict[tuple[str, int], list[tuple[int, int]]] = {}
    place = {layout.units[i].name: k for k, i in enumerate(units.tolist())}
    for kind in ("generators", "branches"):
        for row, (name, *buses) in enumerate(getattr(layout.topology, kind)):
            owner, inner, part = name.partition(".")
            if not inner or owner not in place:
                continue
            first = {bus: p for p, bus in reversed(layout.units[layout.position[owner]].terminals)}
            for end, bus in enumerate(buses):
                if prefix == (first[bus] if kind == "branches" else part.removesuffix("source")):
                    found.setdefault((kind, end), []).append((place[owner], row))
    return {key: np.array(pairs).T for key, pairs in found.items()}


@staged(brief=True)
def _initialise(layout: Layout, varied: Any, constant: Any) -> tuple[SteadyState, Diagnosis]:
    """Initialise every unit at a solved power flow, and check the result."""
    (values, solved), (control, verdict, may_widen), table = varied, constant, layout.values
    fixed, varying = table.halves(values)
    fixed, varying = table.fixed.split(fixed), table.varying.split(varying)
    voltage = Phasor.unit(solved.angle) * solved.magnitude
    slip = values[table.offset] / layout.blueprint.frequency
    network = Network.of(layout.topology, flow_values(layout, values), control)
    voltages = at_buses(layout, fixed, voltage, 1 + slip)
    currents = _injections(layout, network, solved)

    def around(name: str, j: int, units: Units) -> Array:
        if not name.endswith("injection"):
            return voltages(name, j, units)
        return currents(name, j, units) / take(unit_scale(layout, fixed), units)

    start = Evaluation(layout.banks, fixed, varying, [], around)
    states = [leaf for bank in layout.banks for leaf in start.results(bank, "start")]
    for bank in layout.banks:
        fields = dict(zip((p.name for p in bank.part.parameters), bank.fields, strict=True))
        for leaf, x in zip(bank.leaves["set_point"], start.results(bank, "set_point"), strict=True):
            varying[fields[leaf.name]] = x
    needs = needed(layout, start)
    settled = jnp.append(values[: table.fixed.size], table.varying.join(varying))
    settled = widened(layout, settled, needs)
    local = layout.local.join([*states, jnp.zeros(1)])
    y = jnp.concatenate([local, voltage.real, voltage.imag, slip[None]])
    diagnosis = diagnose(
        layout, *lax.stop_gradient((values, settled, y, needs)), verdict, may_widen
    )
    return SteadyState(settled, y, solved.angle), diagnosis


def _settle(
    layout: Layout, parameters: Any, given: Given, programs: tuple[Any, Any]
) -> tuple[SteadyState, Diagnosis]:
    solve, initialise = programs
    values = layout.values.joined(parameters, given.others)
    solved, verdict = solve(layout.topology, flow_values(layout, values), given.control)
    return initialise(layout, (values, solved), (given.control, verdict, given.may_widen))


@staged(
    brief=True,
    valid=lambda diagnosis: diagnosis.ok,
    # The power flow is then compiled once for a network, whatever its models.
    directly=partial(_settle, programs=(solve_power_flow, _initialise)),
)
def steady_state(
    layout: Layout, parameters: Float[Array, " parameters"], given: Given
) -> tuple[SteadyState, Diagnosis]:
    """Solve the power flow, initialise every unit, and check the result."""
    return _settle(layout, parameters, given, (solve_power_flow.inline, _initialise.inline))
