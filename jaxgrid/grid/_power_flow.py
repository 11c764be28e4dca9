"""AC power flow by Newton's method in polar form, differentiable in all its inputs."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Complex, Float, Int

from ..dae import BlockStructure, Element
from ..devices._network import StaticBranch
from ..devices._phasor import Phasor
from ._blueprint import Topology

if TYPE_CHECKING:
    from ._case import Case

# Given the names of some records, an attribute and its default, returns a value for each record.
Lookup: TypeAlias = Callable[[Sequence[str], str, float], Any]

_MAX_ITERATIONS = 30
_CONVERGED = 1e-9  # The last correction, in rad and pu. The error left is about its square.


def topology_of(case: "Case") -> Topology:
    """Return the topology of what is in service."""
    at = {bus.number: i for i, bus in enumerate(case.buses)}

    def placed(records: Sequence[Any]) -> tuple[tuple[str, int], ...]:
        return tuple((r.name, at[r.bus]) for r in records if r.in_service)

    return Topology(
        tuple(bus.name for bus in case.buses),
        tuple(bus.slack for bus in case.buses),
        placed(case.generators),
        tuple(g.v_set is not None for g in case.generators if g.in_service),
        placed(case.loads),
        placed(case.shunts),
        tuple((b.name, at[b.from_bus], at[b.to_bus]) for b in case.branches if b.in_service),
    )


class Network(NamedTuple):
    """The values that a power flow depends on, with an entry for each record of a `Topology`."""

    guess: Float[Array, "2 buses"]  # magnitudes, then angles
    scheduled: Phasor
    v_set: Float[Array, " generators"]
    rating: Float[Array, " generators"]
    demand: Phasor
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
            column(generators, "v_set", 1.0),
            column(generators, "rating"),
            Phasor(column(topology.loads, "p"), column(topology.loads, "q")),
            Phasor(column(topology.shunts, "g"), column(topology.shunts, "b")),
            StaticBranch(
                column(branches, "r"),
                column(branches, "x"),
                column(branches, "b"),
                column(branches, "ratio", 1.0),
                column(branches, "shift"),
            ),
        )


class Verdict(NamedTuple):
    """Whether a power flow succeeded, and the evidence if not."""

    converged: Bool[Array, ""]
    agreed: Bool[Array, ""]
    worst_bus: Int[Array, ""]
    mismatch: Float[Array, ""]
    dissenter: Int[Array, ""]

    def explain(self, topology: Topology) -> ValueError:
        if not self.agreed:
            name, bus = topology.generators[self.dissenter]
            units = f"{name.rpartition('_')[0]}_*"
            return ValueError(
                f"The units on {topology.buses[bus]!r} have different voltage set-points. Give "
                f"them one `v_set`, as in system.set({{'{units}.v_set': 1.02}})."
            )
        return ValueError(
            f"The power flow did not converge: at best, {self.mismatch:.3g} pu was unbalanced "
            f"at {topology.buses[self.worst_bus]!r}. Check that the network can carry the "
            "dispatch and the loads (in pu, not MW), or give the buses better starting voltages."
        )


class PowerFlow(eqx.Module):
    """A solved power flow, per unit on the system base.

    Attributes:
        buses: The names of the buses, in the case's order.
        generators: The names of the generators in service, in the case's order.
        magnitude: Of each bus voltage.
        angle: Of each bus voltage, rad.
        p: Each generator's active power.
        q: Each generator's reactive power.
        ok: Whether it converged.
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


@lru_cache(maxsize=64)
def _structure(topology: Topology) -> BlockStructure:
    """Unknowns are angles, then magnitudes. Each branch and each bus is an element."""
    n, m = len(topology.buses), len(topology.branches)
    near, far = (np.array([branch[end] for branch in topology.branches], int) for end in (1, 2))
    targets = np.concatenate([near, n + near, far, n + far, np.arange(2 * n)])
    elements = [Element((), range(i, 4 * m, m)) for i in range(m)]
    elements += [Element((), (4 * m + i, 4 * m + n + i)) for i in range(n)]
    return BlockStructure(elements, targets.tolist(), 2 * n)


def solve_power_flow(topology: Topology, network: Network) -> tuple[PowerFlow, Verdict]:
    """Solve it. The derivatives are those of the solution, not of the iteration."""
    n, m, structure = len(topology.buses), len(topology.branches), _structure(topology)
    regulating, slack = np.array(topology.regulating), np.array(topology.slack)
    home = np.array([bus for _, bus in topology.generators])
    regulated = np.isin(np.arange(n), home[regulating])
    free = ~np.concatenate([slack, regulated])

    def per_bus(records: Sequence[tuple[str, int]], values: Any) -> Any:
        buses = np.array([bus for _, bus in records], int)
        return jax.tree.map(lambda x: jnp.zeros(n).at[buses].add(x), values)

    weight = jnp.where(regulating, network.rating, 0)
    share = weight / jnp.where(regulated, per_bus(topology.generators, weight), 1)[home]
    v_set = per_bus(topology.generators, share * network.v_set)
    scheduled = Phasor(
        jnp.where(regulating & slack[home], 0, network.scheduled.real),
        jnp.where(regulating, 0, network.scheduled.imag),
    )
    net = per_bus(topology.generators, scheduled) - per_bus(topology.loads, network.demand)
    data = (network.branches, net, per_bus(topology.shunts, network.admittance))

    def surplus(data: Any, local: Array, ports: Array) -> tuple[Array, Array]:
        """Return the power that each element puts into its buses."""
        branches, net, admittance = data
        a1, m1, a2, m2, _, magnitude = lax.split(ports, [m, m, m, m, n, n])
        near, far = Phasor.unit(a1) * m1, Phasor.unit(a2) * m2
        _, into_near, into_far = branches.currents(near, far)
        powers = (
            near * into_near.conj(),
            far * into_far.conj(),
            net - admittance.conj() * magnitude**2,
        )
        return local, jnp.concatenate(jax.tree.leaves(powers))

    def mismatch(data: Any, x: Array) -> Array:
        return structure.assemble(eqx.Partial(surplus, data), x)

    still = lax.stop_gradient(data)

    def factor(x: Array) -> Any:
        held = jnp.asarray(~free, float)
        return structure.factor(
            eqx.Partial(surplus, still), x, held, jnp.asarray(free), jnp.ones(2 * n)
        )

    def iterate(state: Any) -> Any:
        x, _, _, count, best = state
        factors, error = factor(x), jnp.where(free, mismatch(still, x), 0)
        best = jnp.where(jnp.abs(error).max() < jnp.abs(best).max(), error, best)
        change = factors.solve(error)
        size = jnp.abs(change).max()
        # A bounded step keeps a poor start from jumping to the low-voltage solution.
        return x + change / jnp.maximum(2 * size, 1), factors, size, count + 1, best

    start = jnp.concatenate([network.guess[1], jnp.where(regulated, v_set, network.guess[0])])
    x = lax.stop_gradient(start)
    blank = jax.tree.map(lambda s: jnp.zeros(s.shape, s.dtype), jax.eval_shape(factor, x))
    x, factors, size, _, best = lax.while_loop(
        lambda state: (state[2] > _CONVERGED) & (state[3] < _MAX_ITERATIONS),
        iterate,
        (x, blank, jnp.ones(()), 0, jnp.full(2 * n, jnp.inf)),
    )
    # One more Newton step from the solution is the implicit function theorem.
    x = jnp.where(free, x, start)
    x = x + factors.solve(jnp.where(free, mismatch(data, x), 0))
    p, q = jnp.where(free, 0, -mismatch(data, x)).reshape(2, n)[:, home] * share

    dissent = jnp.where(regulating, jnp.abs(network.v_set - v_set[home]), 0)
    converged, agreed = (size <= _CONVERGED) & (x[n:].min() > 0), ~(dissent.max() > 1e-9)
    worst = jnp.argmax(jnp.abs(best))
    verdict = Verdict(converged, agreed, worst % n, jnp.abs(best[worst]), jnp.argmax(dissent))
    names = tuple(name for name, _ in topology.generators)
    flow = PowerFlow(
        topology.buses,
        names,
        x[n:],
        x[:n],
        scheduled.real + p,
        scheduled.imag + q,
        converged & agreed,
    )
    return flow, verdict
