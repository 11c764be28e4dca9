"""The power flow of a case or of a system, as users call it."""

from dataclasses import replace
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np

from .._errors import constant_unless, is_known, raise_unless
from ._blueprint import Topology
from ._case import Case
from ._dispatch import network_of_grid, solve, supported, topology_of, within_limits
from ._power_flow import Network, PowerFlow
from ._start import network_of
from ._stored import warn_of_odd_voltages
from ._system import System


def power_flow(
    grid: Case | System,
    *,
    reactive_limits: bool = False,
    unsupported: Literal["error", "drop"] = "error",
    throw: bool = True,
) -> PowerFlow:
    """Solve the AC power flow, holding each generator's `v_set`. Taps and shunts stay as they are.

    It fails rather than return the low-voltage solution. For a case that was read from a solved
    file, a warning says if the result is more than 0.005 pu from that file's voltages.

    Args:
        grid: A case, which needs no dynamic models; or a system, in whose values the result is
            differentiable.
        reactive_limits: Whether a case's generators give up their voltage at `q_min` or `q_max`.
            Those on slack buses never do.
        unsupported: With `"drop"`, the equipment in a case's `unsupported` is left out.
        throw: If false, a failure gives `ok` false and the starting voltages instead of an error.
    """
    if not isinstance(grid, Case):
        if reactive_limits:
            raise ValueError("A system has no limits. Use `case.build(reactive_limits=True)`.")
        grid._check_single("`power_flow`")
        return _solved(grid._layout.topology, network_of(grid._layout, grid._values), throw)
    live = supported(grid, unsupported)
    topology = topology_of(live, grid.sharing)
    network = network_of_grid(live, topology)
    if reactive_limits:
        network = within_limits(live, topology, network)
    flow = _solved(topology, network, throw)
    if is_known(flow) and flow.ok:
        warn_of_odd_voltages(grid, live, np.asarray(flow.magnitude), np.asarray(flow.q), 3)
    names = tuple(dict.fromkeys([*(bus.name for bus in grid.buses), *flow.buses]))
    at = {name: i for i, name in enumerate(flow.buses)}
    if names == flow.buses:
        return flow
    places = np.array([at.get(name, -1) for name in names])
    magnitude, angle = (jnp.append(x, 0)[places] for x in (flow.magnitude, flow.angle))
    return replace(flow, buses=names, magnitude=magnitude, angle=angle)


def _solved(topology: Topology, network: Network, throw: bool) -> PowerFlow:
    if throw:
        flow, verdict = solve(topology, network)
        return raise_unless(flow.ok, verdict, lambda v: v.explain(topology), flow)
    ok = solve(topology, jax.lax.stop_gradient(network))[0].ok
    flow, _ = solve(topology, constant_unless(ok, network))
    blank = jnp.zeros_like(flow.p)
    magnitude, angle = network.guess
    unsolved = PowerFlow(flow.buses, flow.generators, magnitude, angle, blank, blank, ok)
    return jax.tree.map(lambda a, b: jnp.where(ok, a, b), flow, unsolved)
