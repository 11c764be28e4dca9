"""AC power flow by Newton's method in polar form, differentiable in all its inputs."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from ...common import by_precision
from ...compiling import keeping_its_rule, staged
from ...dae._blocks import factor_border
from ...dae._problem import AbstractFactors, Matrix
from ...dae._structure import BlockStructure, Element
from ...devices._network import StaticBranch
from ...devices._phasor import Phasor
from ._network import Control, Network, Topology
from ._result import Solved, Verdict

_MAX_ITERATIONS = 30
# The last correction, in rad and pu, by precision. The error left is about its square.
_CONVERGED = 1e-9, 1e-3
# Below these voltages, pu, a bus is on the lower half of its PV curve if more reactive power would
# lower it further; and in any case.
_SUSPECT, _COLLAPSED = 0.85, 0.05


@lru_cache(maxsize=64)
def _structure(topology: Topology) -> BlockStructure:
    """Unknowns are angles, then magnitudes. Each branch, bus and generator is an element."""
    n, m, g = len(topology.buses), len(topology.branches), len(topology.generators)
    near, far = (np.array([branch[end] for branch in topology.branches], int) for end in (1, 2))
    plants = np.array([topology.regulated, [bus for _, bus in topology.generators]]).ravel()
    targets = np.concatenate([near, n + near, far, n + far, np.arange(2 * n), n + plants])
    elements = [Element((), range(i, 4 * m, m)) for i in range(m)]
    elements += [Element((), (4 * m + i, 4 * m + n + i)) for i in range(n)]
    elements += [Element((), (4 * m + 2 * n + i, 4 * m + 2 * n + g + i)) for i in range(g)]
    # A bus that is held from afar has no pivot of its own for the reactive power that holds it.
    afar = {
        t for t, (_, home) in zip(topology.regulated, topology.generators, strict=True) if t != home
    }
    pairs = np.array([(i, n + i) for i in range(n) if i not in afar], int)
    return BlockStructure(([], []), (elements, targets.tolist()), 2 * n, pairs)


def _shares(topology: Topology, network: Network) -> tuple[Array, Array, Array]:
    """Return how reactive power is shared: first among buses, and then among a bus's units.

    For each generator that is its share of what the holding units on its bus give, the weight of
    that bus, and what the units at their limits give there.
    """
    n, regulating = len(topology.buses), network.regulating
    home = np.array([bus for _, bus in topology.generators])

    def at_home(x: Any) -> Array:
        return jnp.zeros(n).at[home].add(jnp.where(regulating, x, 0))[home]

    size = network.rating
    if topology.by_dispatch:  # The ratings still decide among units that give no active power.
        size = jnp.abs(network.scheduled.real) + 1e-12 * size
    shared = at_home(1.0 * network.holding) > 0
    total = at_home(size * (network.holding | ~shared))
    weight = at_home(np.array(topology.q_weights)) / jnp.maximum(at_home(1.0), 1)
    limited = at_home(jnp.where(network.holding | ~shared, 0, network.scheduled.imag))
    return size * regulating / jnp.where(regulating, total, 1), weight, limited


class _Data(NamedTuple):
    """What the equations read. `weight` shares out the reactive power that holds a voltage."""

    branches: StaticBranch
    demand: tuple[Phasor, Phasor, Phasor]
    held: Bool[Array, " buses"]
    v_set: Float[Array, " buses"]
    weight: Float[Array, " generators"]
    start: Float[Array, " unknowns"]


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _root(residual: Callable[..., Array], data: _Data, x: Array, factors: AbstractFactors) -> Array:
    """Return `x`, as the function of `data` that makes `residual` zero, to any order.

    `factors` are those of the negative Jacobian there.
    """
    return x


@_root.defjvp
def _root_jvp(residual: Callable[..., Array], primals: Any, tangents: Any) -> tuple[Array, Array]:
    data, x, factors = primals[0], keeping_its_rule(_root)(residual, *primals), primals[2]
    return x, lax.custom_linear_solve(
        lambda dx: -jax.jvp(partial(residual, data), (x,), (dx,))[1],
        jax.jvp(lambda data: residual(data, x), (data,), tangents[:1])[1],
        lambda _, rhs: factors.solve(rhs),
        lambda _, rhs: factors.solve(rhs, True),
    )


@staged(brief=True)
def solve_power_flow(
    topology: Topology, values: Float[Array, " values"], control: Control
) -> tuple[Solved, Verdict]:
    """Solve it. The derivatives are those of the solution, not of the iteration.

    Where a magnitude is held, the unknown in its place is the reactive power that holds it.
    """
    n, m, g = len(topology.buses), len(topology.branches), len(topology.generators)
    structure, network = _structure(topology), Network.of(topology, values, control)
    near_bus, far_bus = np.array([b[1:] for b in topology.branches], int).reshape(-1, 2).T
    regulating, slack = network.regulating, np.array(topology.slack)
    home, target = np.array([bus for _, bus in topology.generators]), np.array(topology.regulated)
    free, holding = np.append(~slack, np.ones(n, bool)), network.holding

    def per_bus(buses: Any, values: Any) -> Any:
        return jax.tree.map(lambda x: jnp.zeros(n).at[np.array(buses, int)].add(x), values)

    share, weight, limited = _shares(topology, network)
    total = per_bus(target, share * weight * holding)
    held, units = total > 0, per_bus(target, 1.0 * regulating)
    weight = share * weight / jnp.where(held, total, 1)[target]
    v_set = per_bus(target, network.v_set * regulating) / jnp.maximum(units, 1)
    scheduled = Phasor(
        jnp.where(regulating & slack[home], 0, network.scheduled.real),
        jnp.where(holding, -share * limited, network.scheduled.imag),
    )
    power, current, impedance = per_bus([bus for _, bus in topology.loads], network.demand)
    impedance += per_bus([bus for _, bus in topology.shunts], network.admittance).conj()
    demand = (power - per_bus(home, scheduled), current, impedance)
    start = jnp.concatenate([network.guess[1], jnp.where(held, 0, network.guess[0])])
    data = _Data(network.branches, demand, held, v_set, weight * holding, start)

    def surplus(data: Any, ports: Array) -> Array:
        """Return the power that each element puts into its buses."""
        branches, (power, current, impedance), held, v_set, weight, _ = data
        a1, m1, a2, m2, _, own, q, _ = lax.split(ports, [m, m, m, m, n, n, g, g])
        near = Phasor.unit(a1) * jnp.where(held[near_bus], v_set[near_bus], m1)
        far = Phasor.unit(a2) * jnp.where(held[far_bus], v_set[far_bus], m2)
        _, into_near, into_far = branches.currents(near, far)
        v = jnp.where(held, v_set, own)
        drawn = power + (current + impedance * v) * v
        powers = (near * into_near.conj(), far * into_far.conj(), -drawn, jnp.zeros(g), weight * q)
        return jnp.concatenate(jax.tree.leaves(powers))

    def mismatch(data: Any, x: Array) -> Array:
        none, ports = structure.spread(x)
        return structure.gather(none, surplus(data, ports))

    def residual(data: _Data, x: Array) -> Array:
        return jnp.where(free, mismatch(data, x), data.start - x)

    still = lax.stop_gradient(data)

    def factor(x: Array) -> Any:
        matrix = Matrix(jnp.asarray(~free, float), jnp.asarray(free), jnp.ones(2 * n))
        return factor_border(structure, eqx.Partial(surplus, still), x, matrix)

    def iterate(state: Any) -> Any:
        x, _, _, count, best = state
        factors, error = factor(x), jnp.where(free, mismatch(still, x), 0)
        best = jnp.where(jnp.abs(error).max() < jnp.abs(best).max(), error, best)
        change = factors.solve(error)
        size = jnp.abs(change * jnp.append(np.ones(n), ~held)).max()
        # A bounded step keeps a poor start from jumping to the low-voltage solution.
        return x + change / jnp.maximum(2 * size, 1), factors, size, count + 1, best

    x, small = still.start, by_precision(*_CONVERGED)
    blank = jax.tree.map(lambda s: jnp.zeros(s.shape, s.dtype), jax.eval_shape(factor, x))
    x, factors, size, _, best = lax.while_loop(
        lambda state: (state[2] > small) & (state[3] < _MAX_ITERATIONS),
        iterate,
        (x, blank, jnp.ones(()), 0, jnp.full(2 * n, jnp.inf)),
    )
    x = keeping_its_rule(_root)(residual, data, jnp.where(free, x, still.start), factors)
    p = jnp.where(slack, -mismatch(data, x)[:n], 0)[home] * share
    magnitude, due = jnp.where(held, v_set, x[n:]), weight * x[n + target] - share * limited

    dissent = jnp.where(regulating, jnp.abs(network.v_set - v_set[target]), 0)
    found, v = (size <= small) & jnp.isfinite(x).all(), lax.stop_gradient(magnitude)
    rise = factors.solve(jnp.append(np.zeros(n), 1.0 * ~held))[n:]
    loads = ~held & (per_bus(home, 1.0 * regulating) == 0)
    low = jnp.where(found & ((v < _COLLAPSED) | (loads & (v < _SUSPECT) & (rise < 0))), v, jnp.inf)
    converged = found & ~jnp.isfinite(low).any()
    agreed, worst = ~(dissent.max() > by_precision(1e-9, 1e-6)), jnp.argmax(jnp.abs(best))
    bus = jnp.where(found, jnp.argmin(low), worst % n)
    evidence = (bus, jnp.abs(best[worst]), jnp.argmax(dissent), lax.stop_gradient(due), low.min())
    solved = Solved(magnitude, x[:n], scheduled.real + p, jnp.where(holding, due, scheduled.imag))
    return solved, Verdict(converged & agreed, converged, agreed, *evidence)
