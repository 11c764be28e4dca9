"""From a case's records to the inputs of a power flow, with reactive limits if asked for."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from .._compile import jit
from ..devices._phasor import Phasor
from ._blueprint import Topology
from ._checks import check_slacks
from ._live import LiveGrid, live_grid, regulated_bus
from ._power_flow import Network, solve_power_flow
from ._stored import starting_voltages

if TYPE_CHECKING:
    from ._case import Case

_MAX_BUSES = 30_000
_ROUNDS, _RELEASES, _SLACK = 50, 3, 1e-7
_STORED = 1e-4  # pu; the rounding of a file's voltages and powers.

solve = jit(solve_power_flow, static_argnums=0, brief=True)


def supported(case: "Case", unsupported: str) -> LiveGrid:
    """Return what is in service, unless that cannot be solved as it stands."""
    if unsupported not in ("error", "drop"):
        raise ValueError(f"`unsupported` is {unsupported!r}, but must be 'error' or 'drop'.")
    if case.unsupported and unsupported == "error":
        raise ValueError(
            f"There is no model for {'; '.join(case.unsupported)}. Replace such equipment by "
            "loads, or pass `unsupported='drop'` to go on without it."
        )
    grid = live_grid(case)
    if len(grid.buses) > _MAX_BUSES:
        raise ValueError(
            f"The case has {len(grid.buses)} buses in service, and the limit is {_MAX_BUSES}."
        )
    check_slacks(grid)
    return grid


def topology_of(grid: LiveGrid, sharing: str) -> Topology:
    at = {bus.number: i for i, bus in enumerate(grid.buses)}

    def placed(records: Sequence[Any]) -> tuple[tuple[str, int], ...]:
        return tuple((r.name, at[r.bus]) for r in records)

    return Topology(
        tuple(bus.name for bus in grid.buses),
        tuple(bus.slack for bus in grid.buses),
        placed(grid.generators),
        tuple(g.v_set is not None for g in grid.generators),
        tuple(at[g.bus if g.v_set is None else regulated_bus(g)] for g in grid.generators),
        tuple(float(g.q_weight) for g in grid.generators),
        sharing == "dispatch",
        placed(grid.loads),
        placed(grid.shunts),
        tuple((b.name, at[b.from_bus], at[b.to_bus]) for b in grid.branches),
    )


def network_of_grid(grid: LiveGrid, topology: Topology) -> Network:
    records = {r.name: r for r in (*grid.generators, *grid.loads, *grid.shunts, *grid.branches)}

    def lookup(names: Sequence[str], key: str, default: float) -> np.ndarray:
        values = [getattr(records[name], key, None) for name in names]
        return np.array([default if value is None else value for value in values], float)

    return Network.gather(topology, starting_voltages(grid), lookup)


def within_limits(grid: LiveGrid, topology: Topology, network: Network) -> Network:
    """Return the network in which each generator either holds its voltage or sits at a limit.

    It starts with those at a limit that the case stores there. A generator past a limit is fixed
    there, and is released once that pushes the voltage beyond its set-point or exceeds its share.
    Those on slack buses have no limits. A round that does not converge is tried again with half of
    its changes. If none is left, its network is returned, so that solving it gives the reason.
    """
    lower, upper = np.array([(g.q_min, g.q_max) for g in grid.generators]).T
    home, target = [bus for _, bus in topology.generators], np.array(topology.regulated)
    limited = np.array(topology.regulating) & ~np.array(topology.slack)[home]
    q_given, v_set, guess = map(np.asarray, (network.scheduled.imag, network.v_set, network.guess))
    short = v_set - guess[0][target]
    side = np.sign(short).astype(int) * (limited & (np.abs(short) > _STORED))
    side *= np.abs(q_given - np.where(short > 0, upper, lower)) < _STORED
    solved, urgency, releases = None, np.zeros(len(home)), np.zeros(len(home), int)
    for _ in range(_ROUNDS):
        q: Any = np.select([side > 0, side < 0], [upper, lower], q_given)
        network = network._replace(
            guess=guess,
            scheduled=Phasor(network.scheduled.real, q),
            holding=np.array(topology.regulating) & (side == 0),
        )
        flow, verdict = jax.tree.map(np.asarray, solve(topology, network))
        if not flow.ok:
            before = np.zeros_like(side) if solved is None else solved
            changed = np.flatnonzero(side != before)
            if len(changed) <= (solved is not None):
                return network
            kept = 0 if solved is None else len(changed) // 2
            undone = changed[np.argsort(-urgency[changed])[kept:]]
            side[undone] = before[undone]
            continue
        short = v_set - flow.magnitude[target]
        others_hold = np.isin(target, target[np.asarray(network.holding)])
        release = side * np.where(others_hold, verdict.due - flow.q, short) < -_SLACK
        release &= (releases < _RELEASES) & (lower < upper)  # The count ends a cycle.
        past = limited * ((flow.q > upper + _SLACK).astype(int) - (flow.q < lower - _SLACK))
        if not (past.any() or release.any()):
            return network
        solved, side, releases = side, np.where(release, 0, side + past), releases + release
        urgency = np.maximum(flow.q - upper, lower - flow.q)
        guess = np.stack([flow.magnitude, flow.angle])
    raise ValueError(
        f"The generators at their reactive limits did not settle in {_ROUNDS} rounds. Look for "
        "neighbours whose `v_set` values pull against each other."
    )
