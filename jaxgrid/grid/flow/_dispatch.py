"""What a power flow can take on, and the generators that it takes to their reactive limits."""

import jax
import numpy as np

from ..case import CaseRecords, InService, check_slacks
from ._network import Control, Topology, column, inputs_of
from ._newton import solve_power_flow

_MAX_BUSES = 30_000
_ROUNDS, _RELEASES, _SLACK = 50, 3, 1e-7
_STORED = 1e-4  # pu; the rounding of a file's voltages and powers.


def supported(case: CaseRecords, unsupported: str) -> InService:
    """Return what is in service, unless that cannot be solved as it stands."""
    if unsupported not in ("error", "drop"):
        raise ValueError(f"`unsupported` is {unsupported!r}, but must be 'error' or 'drop'.")
    if case.unsupported and unsupported == "error":
        raise ValueError(
            f"There is no model for {'; '.join(case.unsupported)}. Replace such equipment by "
            "loads, or pass `unsupported='drop'` to go on without it."
        )
    grid = case._in_service()
    if len(grid.buses) > _MAX_BUSES:
        raise ValueError(
            f"The case has {len(grid.buses)} buses in service, and the limit is {_MAX_BUSES}."
        )
    check_slacks(grid)
    return grid


def within_limits(grid: InService, topology: Topology) -> tuple[np.ndarray, Control]:
    """Return `inputs_of` a grid whose generators each hold their voltage or sit at a limit.

    It starts with those at a limit that the case stores there. A generator past a limit is fixed
    there, and is released once that pushes the voltage beyond its set-point or exceeds its share.
    Those on slack buses have no limits. A round that does not converge is tried again with half of
    its changes. If none is left, its inputs are returned, so that solving them gives the reason.
    """
    lower, upper = np.array([(g.q_min, g.q_max) for g in grid.generators]).T
    home, target = [bus for _, bus in topology.generators], np.array(topology.regulated)
    values, control = inputs_of(grid, topology)
    regulating, scheduled = control.regulating, column(topology, "generators", "q")
    limited = regulating & ~np.array(topology.slack)[home]
    q_given, v_set = values[scheduled].copy(), values[column(topology, "generators", "v_set")]
    short = v_set - control.guess[0][target]
    side = np.sign(short).astype(int) * (limited & (np.abs(short) > _STORED))
    side *= np.abs(q_given - np.where(short > 0, upper, lower)) < _STORED
    solved, urgency, releases = None, np.zeros(len(home)), np.zeros(len(home), int)
    for _ in range(_ROUNDS):
        values = values.copy()
        values[scheduled] = np.select([side > 0, side < 0], [upper, lower], q_given)
        control = control._replace(holding=regulating & (side == 0))
        flow, verdict = jax.device_get(solve_power_flow(topology, values, control))
        if not verdict.ok:
            before = np.zeros_like(side) if solved is None else solved
            changed = np.flatnonzero(side != before)
            if len(changed) <= (solved is not None):
                return values, control
            kept = 0 if solved is None else len(changed) // 2
            undone = changed[np.argsort(-urgency[changed])[kept:]]
            side[undone] = before[undone]
            continue
        short = v_set - flow.magnitude[target]
        others_hold = np.isin(target, target[control.holding])
        release = side * np.where(others_hold, verdict.due - flow.q, short) < -_SLACK
        release &= (releases < _RELEASES) & (lower < upper)  # The count ends a cycle.
        past = limited * ((flow.q > upper + _SLACK).astype(int) - (flow.q < lower - _SLACK))
        if not (past.any() or release.any()):
            return values, control
        solved, side, releases = side, np.where(release, 0, side + past), releases + release
        urgency = np.maximum(flow.q - upper, lower - flow.q)
        control = Control.starting(topology, flow.magnitude, flow.angle, regulating)
    raise ValueError(
        f"The generators at their reactive limits did not settle in {_ROUNDS} rounds. Look for "
        "neighbours whose `v_set` values pull against each other."
    )
