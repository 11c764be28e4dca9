"""The power flow of a case or of a system, as users call it."""

from dataclasses import replace
from functools import partial
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from ..common import constant_unless, is_known, raise_unless
from ._case import Case
from .assembly import System
from .flow import (
    Control,
    Network,
    PowerFlow,
    Topology,
    inputs_of,
    solve_power_flow,
    supported,
    topology_of,
    warn_of_odd_voltages,
    within_limits,
)


def power_flow(
    grid: Case | System,
    *,
    reactive_limits: bool = False,
    unsupported: Literal["error", "drop"] = "error",
    throw: bool = True,
    taps: bool = False,
    switched_shunts: bool = False,
) -> PowerFlow:
    """Solve the AC power flow, holding each generator's `v_set`.

    It fails rather than return the low-voltage solution. For a case that was read from a solved
    file, a warning says if the result is more than 0.005 pu from that file's voltages.

    Args:
        grid: A case, which needs no dynamic models, or a system. The result is differentiable, to
            any order, with respect to values that you change with `case.set` or `system.set`.
        reactive_limits: Whether a case's generators stop regulating voltage when they reach `q_min`
            or `q_max`. Those on slack buses never do.
        unsupported: With `"drop"`, the equipment in a case's `unsupported` is left out.
        throw: If false, a failure gives `ok` false and the starting voltages instead of an error.
        taps: Whether the transformers that have a `regulation` adjust their taps until the
            regulated quantity is within its band. `switched_shunts` does the same for shunts. The
            result's `adjusted` has the new values.
    """
    if not isinstance(grid, Case):
        if reactive_limits:
            raise ValueError("A system has no limits. Use `case.build(reactive_limits=True)`.")
        if taps or switched_shunts:
            raise ValueError(
                "A system's taps and shunts are fixed. Pass this option to `case.build` instead."
            )
        grid._check_single("`power_flow`")
        return _solved(grid._layout.topology, *grid._flow_inputs(), throw)
    grid, adjusted = grid._regulated(taps, switched_shunts, reactive_limits)
    records = supported(grid, unsupported)
    topology = topology_of(records, grid.sharing)
    inputs = inputs_of(records, topology, grid._known() if grid._is_traced() else None)
    if reactive_limits:
        inputs = within_limits(records, topology, *inputs)
    flow = replace(_solved(topology, *inputs, throw), adjusted=adjusted)
    if is_known(flow) and flow.ok:
        warn_of_odd_voltages(grid, records, np.asarray(flow.magnitude), np.asarray(flow.q), 3)
    names = tuple(dict.fromkeys([*(bus.name for bus in grid.buses), *flow.buses]))
    at = {name: i for i, name in enumerate(flow.buses)}
    if names != flow.buses:
        places = np.array([at.get(name, -1) for name in names])
        magnitude, angle = (jnp.append(x, 0)[places] for x in (flow.magnitude, flow.angle))
        flow = replace(flow, buses=names, magnitude=magnitude, angle=angle)
    if is_known(flow):  # It is no field, so the flows of unlike cases remain pytrees of one shape.
        vars(flow)["_case"] = grid
    return flow


def _solved(topology: Topology, values: Any, control: Control, throw: bool) -> PowerFlow:
    names = topology.buses, tuple(name for name, _ in topology.generators)
    if throw:
        solved, verdict = solve_power_flow(topology, values, control)
        flow = PowerFlow(*names, *solved, ok=verdict.ok)
        return raise_unless(flow.ok, verdict, lambda v: v.explain(topology), flow)
    ok = solve_power_flow(topology, jax.lax.stop_gradient(values), control)[1].ok
    values = constant_unless(ok, values)
    solved, _ = solve_power_flow(topology, values, control)
    unsolved = *Network.of(topology, values, control).guess, 0.0, 0.0
    return PowerFlow(*names, *map(partial(jnp.where, ok), solved, unsolved), ok=ok)
