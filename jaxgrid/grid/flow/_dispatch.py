"""What a power flow can take on, and the generators that it takes to their reactive limits."""

from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax

from ...common import is_known, numpy_for
from ..case import CaseRecords, InService, check_slacks
from ._network import Control, Topology, as_vector, column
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


class _Round(NamedTuple):
    """How far the search for the generators at their limits has come.

    Attributes:
        side: For each generator, 1 at its upper limit, -1 at its lower, and otherwise 0.
        solved: The last `side` that had a solution, if `any_solved`.
        urgency: How far each generator was past a limit in that solution.
    """

    side: Any
    solved: Any
    any_solved: Any
    urgency: Any
    releases: Any
    guess: Any
    count: Any
    done: Any


def _at_limits(topology: Topology, values: Any, limits: Any, control: Control, now: _Round) -> Any:
    """Return the arguments of the power flow in a round."""
    xp, q = numpy_for(values, limits, now), column(topology, "generators", "q")
    given = xp.where(now.side > 0, limits[1], xp.where(now.side < 0, limits[0], values[q]))
    values = xp.concatenate([values[: q.start], given, values[q.stop :]])
    return values, Control(now.guess, control.regulating, control.regulating & (now.side == 0))


def _limited(topology: Topology, control: Control) -> np.ndarray:
    return control.regulating & ~np.array(topology.slack)[[bus for _, bus in topology.generators]]


def _next_round(
    topology: Topology, values: Any, limits: Any, given: Control, now: _Round
) -> _Round:
    xp, (lower, upper), side = numpy_for(values, limits, now), limits, now.side
    values, control = _at_limits(topology, values, limits, given, now)
    found = solve_power_flow(topology, values, control)
    (flow, verdict), target = (
        jax.device_get(found) if xp is np else found,
        np.array(topology.regulated),
    )

    changed = side != now.solved
    rank = xp.argsort(xp.argsort(xp.where(changed, -now.urgency, np.inf)))
    stuck = changed.sum() <= now.any_solved
    kept = stuck | (rank < now.any_solved * (changed.sum() // 2))
    retreat = now._replace(side=xp.where(kept, side, now.solved), done=stuck)

    short = values[column(topology, "generators", "v_set")] - flow.magnitude[target]
    others_hold = xp.isin(target, xp.where(control.holding, target, -1))
    release = side * xp.where(others_hold, verdict.due - flow.q, short) < -_SLACK
    release &= (now.releases < _RELEASES) & (lower < upper)  # The count ends a cycle.
    past = (flow.q > upper + _SLACK).astype(int) - (flow.q < lower - _SLACK)
    past *= _limited(topology, given)
    advance = _Round(
        xp.where(release, 0, side + past),
        side,
        True,
        xp.maximum(flow.q - upper, lower - flow.q),
        now.releases + release,
        Control.starting(topology, flow.magnitude, flow.angle, given.regulating).guess,
        now.count,
        ~(past.any() | release.any()),
    )
    return jax.tree.map(partial(xp.where, verdict.ok), advance, retreat)._replace(
        count=now.count + 1
    )


def within_limits(
    grid: InService, topology: Topology, values: Any, control: Control
) -> tuple[Any, Control]:
    """Return the arguments with which each generator holds its voltage or sits at a limit.

    It starts with those at a limit that the case stores there. A generator past a limit is fixed
    there, and is released once that pushes the voltage beyond its set-point or exceeds its share.
    Those on slack buses have no limits. A round that does not converge is tried again with half of
    its changes. If none is left, its inputs are returned, so that solving them gives the reason.
    Traced values that never settle are made NaN, which has no solution either.
    """
    generators = grid.for_flow().generators
    limits = as_vector([getattr(g, key) for key in ("q_min", "q_max") for g in generators])
    limits = limits.reshape(2, -1)
    still = (values, limits) if is_known(values, limits) else lax.stop_gradient((values, limits))
    still = jax.tree.map(np.asarray, still) if is_known(still) else still
    xp, (lower, upper) = numpy_for(still), still[1]
    q, v_set = (still[0][column(topology, "generators", key)] for key in ("q", "v_set"))
    short = v_set - control.guess[0][np.array(topology.regulated)]
    stored = (abs(short) > _STORED) & (abs(q - xp.where(short > 0, upper, lower)) < _STORED)
    side = xp.sign(short).astype(int) * (_limited(topology, control) & stored)
    now = _Round(side, 0 * side, False, 0.0 * side, 0 * side, control.guess, 0, False)
    advance = partial(_next_round, topology, *still, control)
    if xp is not np:
        now = lax.while_loop(lambda now: ~now.done & (now.count < _ROUNDS), advance, now)
        values = values * xp.where(now.done, 1, np.nan)
    while xp is np and not now.done:
        if now.count == _ROUNDS:
            raise ValueError(
                f"The generators at their reactive limits did not settle in {_ROUNDS} rounds. "
                "Look for nearby generators with conflicting `v_set` values."
            )
        now = advance(now)
    return _at_limits(topology, values, limits, control, now)
