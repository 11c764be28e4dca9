"""The power flow of a case or of a system, as users call it."""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from .._errors import constant_unless, raise_unless, require_float64
from ._build import starting_voltages
from ._case import Case
from ._power_flow import Network, PowerFlow, solve_power_flow, topology_of
from ._start import network_of
from ._system import System

_solve = partial(jax.jit, static_argnums=0)(solve_power_flow)


def _network_of_case(case: Case) -> Network:
    records = {r.name: r for r in (*case.generators, *case.loads, *case.shunts, *case.branches)}

    def lookup(names: Sequence[str], key: str, default: float) -> np.ndarray:
        values = [getattr(records[name], key, None) for name in names]
        return np.array([default if value is None else value for value in values], float)

    return Network.gather(topology_of(case), starting_voltages(case), lookup)


def power_flow(grid: Case | System, *, throw: bool = True) -> PowerFlow:
    """Solve the AC power flow, holding each generator's `v_set` with no reactive limits.

    Args:
        grid: A case, which needs no dynamic models; or a system, in whose values the result is
            differentiable.
        throw: If false, a failure gives `ok` false and the starting voltages instead of an error.
    """
    require_float64("A power flow")
    if isinstance(grid, Case):
        topology, network = topology_of(grid), _network_of_case(grid)
    else:
        topology, network = grid._layout.topology, network_of(grid._layout, grid._values)
    if throw:
        flow, verdict = _solve(topology, network)
        return raise_unless(flow.ok, verdict, lambda v: v.explain(topology), flow)
    ok = _solve(topology, jax.lax.stop_gradient(network))[0].ok
    flow, _ = _solve(topology, constant_unless(ok, network))
    blank = jnp.zeros_like(flow.p)
    magnitude, angle = network.guess
    unsolved = PowerFlow(flow.buses, flow.generators, magnitude, angle, blank, blank, ok)
    return jax.tree.map(lambda a, b: jnp.where(ok, a, b), flow, unsolved)
