"""AC power flow by Newton's method in polar form, differentiable in all its inputs."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Complex, Float, Int

from .._display import Text
from .._errors import StartError, by_precision, is_known
from .._rules import keeping_its_rule
from ..dae._blocks import factor_border
from ..dae._problem import AbstractFactors, Matrix
from ..dae._structure import BlockStructure, Element
from ..devices._network import StaticBranch
from ..devices._phasor import Phasor
from ._blueprint import Topology
from ._summaries import flow_summary

# Given the names of some records, an attribute and its default, returns a value for each record.
Lookup: TypeAlias = Callable[[Sequence[str], str, float], Any]

_MAX_ITERATIONS = 30
# The last correction, in rad and pu, by precision. The error left is about its square.
_CONVERGED = 1e-9, 1e-3
# Below these voltages, pu, a bus is on the lower half of its PV curve if more reactive power would
# lower it further; and in any case.
_SUSPECT, _COLLAPSED = 0.85, 0.05


class Network(NamedTuple):
    """The values that a power flow depends on, with an entry for each record of a `Topology`.

    Attributes:
        holding: Whether each generator holds its voltage, rather than its scheduled `q`.
        demand: The loads' parts of constant power, current and impedance.
    """

    guess: Float[Array, "2 buses"]  # magnitudes, then angles
    scheduled: Phasor
    holding: Bool[np.ndarray, " generators"]
    v_set: Float[Array, " generators"]
    rating: Float[Array, " generators"]
    demand: tuple[Phasor, ...]
    admittance: Phasor
    branches: StaticBranch

    @staticmethod
    def gather(topology: Topology, guess: Any, lookup: Lookup) -> "Network":
        def column(records: Sequence[tuple[Any, ...]], key: str, default: float = 0.0) -> Any:
            return lookup([record[0] for record in records], key, default)

        generators, branches = topology.generators, topology.branches
        return Network(
            guess,
            Phasor(column(generators, "p"), column(generators, "q")),
            np.array(topology.regulating),
            column(generators, "v_set", 1.0),
            column(generators, "rating"),
            tuple(
                Phasor(column(topology.loads, f"p{part}"), column(topology.loads, f"q{part}"))
                for part in ("", "_current", "_impedance")
            ),
            Phasor(column(topology.shunts, "g"), column(topology.shunts, "b")),
            StaticBranch(
                column(branches, "r"),
                column(branches, "x"),
                column(branches, "b"),
                column(branches, "ratio", 1.0),
                *(column(branches, key) for key in ("shift", "g_from", "b_from", "g_to", "b_to")),
            ),
        )


class Verdict(NamedTuple):
    """Whether a power flow succeeded, and the evidence if not.

    Attributes:
        converged: Whether it reached a solution, and not the low-voltage one.
        low: The least voltage that shows the solution to be the low-voltage one, or infinity.
        due: The reactive power that each generator's share would give it, were it holding.
    """

    converged: Bool[Array, ""]
    agreed: Bool[Array, ""]
    worst_bus: Int[Array, ""]
    mismatch: Float[Array, ""]
    dissenter: Int[Array, ""]
    due: Float[Array, " generators"]
    low: Float[Array, ""]

    def explain(self, topology: Topology) -> ValueError:
        if not self.agreed:
            name, bus = topology.generators[self.dissenter][0], topology.regulated[self.dissenter]
            units = f"{name.rpartition('_')[0]}_*"
            return StartError(
                f"The units that regulate {topology.buses[bus]!r} have different voltage "
                f"set-points. Give them one `v_set`, as in system.set({{'{units}.v_set': 1.02}})."
            )
        if np.isfinite(self.low):
            return StartError(
                f"The power flow reached only the low-voltage solution, with "
                f"{topology.buses[self.worst_bus]!r} at {self.low:.3f} pu. Give the buses better "
                "starting voltages, or build the case anew after a large change of a phase shift."
            )
        return StartError(
            f"The power flow did not converge: at best, {self.mismatch:.3g} pu was unbalanced "
            f"at {topology.buses[self.worst_bus]!r}. Check that the network can carry the "
            "dispatch and the loads (in pu, not MW), or give the buses better starting voltages."
        )


class PowerFlow(eqx.Module):
    """A solved power flow, per unit on the system base.

    Attributes:
        buses: The names of the buses, in the case's order and then any star points.
        generators: The names of the generators in service, in the case's order.
        magnitude: Of each bus voltage; zero if the bus is out of service.
        angle: Of each bus voltage, rad.
        p: Each generator's active power.
        q: Each generator's reactive power.
        ok: Whether it converged, and not to the low-voltage solution.
    """

    buses: tuple[str, ...] = eqx.field(static=True)
    generators: tuple[str, ...] = eqx.field(static=True)
    magnitude: Float[Array, " buses"]
    angle: Float[Array, " buses"]
    p: Float[Array, " generators"]
    q: Float[Array, " generators"]
    ok: Bool[Array, ""]

    @property
    def voltage(self) -> Complex[Array, " buses"]:
        """The complex bus voltages."""
        return self.magnitude * jnp.exp(1j * self.angle)

    def summary(self) -> str:
        """Return a few lines on the generation, the extreme voltages and the largest units."""
        return Text(flow_summary(self))

    def __repr__(self) -> str:
        size = f"PowerFlow({len(self.buses)} buses, {len(self.generators)} generators"
        if not is_known(self) or np.ndim(self.ok):
            return size + ")"
        if not self.ok:
            return size + ", not converged)"
        v = np.where(self.magnitude > 0, self.magnitude, np.nan)
        low, high = (
            f"{v[i]:.4f} pu at {self.buses[i]}" for i in (np.nanargmin(v), np.nanargmax(v))
        )
        return f"{size} give {np.sum(self.p):.4g} pu, voltages from {low} to {high})"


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
    n, regulating = len(topology.buses), np.array(topology.regulating)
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


def solve_power_flow(topology: Topology, network: Network) -> tuple[PowerFlow, Verdict]:
    """Solve it. The derivatives are those of the solution, not of the iteration.

    Where a magnitude is held, the unknown in its place is the reactive power that holds it.
    """
    n, m, g = len(topology.buses), len(topology.branches), len(topology.generators)
    structure = _structure(topology)
    near_bus, far_bus = np.array([b[1:] for b in topology.branches], int).reshape(-1, 2).T
    regulating, slack = np.array(topology.regulating), np.array(topology.slack)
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
    loads = ~held & ~np.isin(np.arange(n), home[regulating])
    low = jnp.where(found & ((v < _COLLAPSED) | (loads & (v < _SUSPECT) & (rise < 0))), v, jnp.inf)
    converged = found & ~jnp.isfinite(low).any()
    agreed, worst = ~(dissent.max() > by_precision(1e-9, 1e-6)), jnp.argmax(jnp.abs(best))
    bus = jnp.where(found, jnp.argmin(low), worst % n)
    evidence = (bus, jnp.abs(best[worst]), jnp.argmax(dissent), lax.stop_gradient(due), low.min())
    flow = PowerFlow(
        topology.buses,
        tuple(name for name, _ in topology.generators),
        magnitude,
        x[:n],
        scheduled.real + p,
        jnp.where(holding, due, scheduled.imag),
        converged & agreed,
    )
    return flow, Verdict(converged, agreed, *evidence)
