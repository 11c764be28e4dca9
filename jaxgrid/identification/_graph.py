r"""A neural ODE on the graph of an AC network.

A node's state $s$ is its outputs and any latent states. It also has a hidden phase $\theta$, and
shows its neighbours the phasor $V = (1 + c^T s) e^{j(\phi + \epsilon \theta)}$. Every edge passes
the same message, a current $y (V - V')$ with an admittance of its own. With $S$ the power of a
node's currents,

$$\dot s = f(s, u, S) + L\,(s, u, S, 1), \qquad \dot\theta = k^T (s, u, 1).$$

All nodes share the network $f$, $c$ and $\epsilon$. Each has its own $L$, $k$ and $\phi$.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Float

from ..common import unknown
from ..devices._phasor import Phasor
from ._data import Channels, Series
from ._equations import SHRUNK


@dataclass(frozen=True)
class Graph:
    """Which channels of a record belong to each node, and which nodes are joined.

    Attributes:
        nodes: The names of each node's inputs and outputs. All nodes must list the same kinds of
            output in the same order, such as a voltage and then a frequency, and their inputs
            likewise.
        edges: The pairs of connected nodes. If there are unmeasured buses between the nodes,
            connect every pair.
    """

    nodes: Mapping[str, Sequence[str]]
    edges: Iterable[tuple[str, str]]

    def __post_init__(self) -> None:
        nodes = {str(k): (v,) if isinstance(v, str) else tuple(v) for k, v in self.nodes.items()}
        edges = tuple(tuple(map(str, edge)) for edge in self.edges)
        for edge in edges:
            for name in set(edge) - set(nodes):
                raise unknown(name, nodes, "node")
            if len(edge) != 2 or edge[0] == edge[1]:
                raise ValueError(f"The edge {edge} must join two different nodes.")
        if len({frozenset(edge) for edge in edges}) < len(edges):
            raise ValueError("Two edges join the same nodes. Give each pair once.")
        for name in sorted(set(nodes) - {name for edge in edges for name in edge}):
            raise ValueError(f"No edge reaches the node {name!r}. Join it, or leave it out.")
        if not edges:
            raise ValueError("A graph needs two nodes and an edge at least.")
        object.__setattr__(self, "nodes", nodes)
        object.__setattr__(self, "edges", edges)


class Wiring(NamedTuple):
    """A graph as positions, with the scales of its signals.

    Attributes:
        columns: Each node's outputs and then its inputs among the channels, or -1.
        means: Of each of those channels. Like channels share one of `scales`.
        pace: The outputs' RMS angular frequency, rad/s.
    """

    nodes: tuple[str, ...]
    edges: tuple[tuple[int, ...], ...]
    columns: tuple[tuple[int, ...], ...]
    means: tuple[tuple[float, ...], ...]
    scales: tuple[float, ...]
    outputs: int
    latent: int
    pace: float

    @staticmethod
    def of(graph: Graph, channels: Channels, latent: int, pace: float) -> "Wiring":
        if not isinstance(graph, Graph):
            raise ValueError("`graph` must be a `jg.identification.Graph(nodes, edges)`.")
        names, count = [*channels.input_names, *channels.output_names], channels.n_inputs
        listed = [name for own in graph.nodes.values() for name in own]
        for name in set(listed) - set(names):
            raise unknown(name, names, "channel of the record")
        for name in names:
            if listed.count(name) != 1:
                raise ValueError(f"{listed.count(name)} nodes list {name!r}. Give it to one node.")
        places = [[names.index(name) for name in own] for own in graph.nodes.values()]
        outputs = [[i for i in own if i >= count] for own in places]
        if len(sizes := {len(own) for own in outputs}) > 1:
            raise ValueError(f"The nodes have {sorted(sizes)} outputs, but all need as many.")
        rows = [
            first + [i for i in own if i < count]
            for first, own in zip(outputs, places, strict=True)
        ]
        columns = np.array([row + [-1] * (max(map(len, rows)) - len(row)) for row in rows])
        means, spreads = (np.append(x, 0)[columns] for x in (channels.mean, channels.spread))
        scales, nodes = np.sqrt(np.mean(spreads**2, axis=0)), tuple(graph.nodes)
        return Wiring.frozen(
            nodes,
            [[*map(nodes.index, edge)] for edge in graph.edges],
            columns.tolist(),
            means.tolist(),
            np.where(scales > 0, scales, 1).tolist(),
            sizes.pop(),
            latent,
            pace,
        )

    @staticmethod
    def frozen(*values: Any) -> "Wiring":
        def hashable(x: Any) -> Any:
            return tuple(map(hashable, x)) if isinstance(x, list | tuple) else x

        return Wiring(*hashable(values))

    @property
    def incidence(self) -> Float[np.ndarray, "edges nodes"]:
        return np.subtract(*np.eye(len(self.nodes))[np.transpose(self.edges)])

    def standardised(self, row: Any, xp: Any = jnp) -> Float[Array, "... nodes channels"]:
        """Return each node's outputs and inputs, given all channels."""
        columns = np.array(self.columns, np.int32)
        found = (row[..., columns] - np.array(self.means)) / np.array(self.scales)
        return xp.where(columns >= 0, found, 0).astype(row.dtype)


def _frequencies(wiring: Wiring, signals: np.ndarray, dt: float) -> Float[np.ndarray, "nodes _"]:
    """Return the mix of each node's signals that is most like a frequency.

    Nodes that stay in step have one frequency in the long run, so the integrals of the right mixes
    differ least beside their sum.
    """
    _, nodes, width = signals.shape
    kept = np.exp(-0.1 * wiring.pace * dt)
    slow = scipy.signal.lfilter([wiring.pace * dt], [1, -kept], signals, axis=0)
    flat = np.reshape(slow, (len(signals), -1))
    moments = flat.T @ flat / len(flat)
    own = moments * np.kron(np.eye(nodes), np.ones((width, width)))
    ridge = 1e-6 * np.trace(own) / len(own) * np.eye(len(own))
    mix = scipy.linalg.eigh(moments, own + ridge)[1][:, -1].reshape(nodes, width)
    phases = np.einsum("tnc,nc->tn", slow, mix)
    apart = np.std(phases - phases.mean(axis=1, keepdims=True))
    return mix / max(apart, 0.01 * np.std(phases))


class NodeDynamics(eqx.Module):
    """The weights besides those of the shared network, in standardised signals.

    Attributes:
        own: $L$.
        turning: $k$.
        admittance: That of all edges, to which each adds its own of `edges`.
        opened: The edges that are open. Small swings do not show what such an edge carried at
            rest, so the powers that its ends have lost are four more states, which stay constant.
    """

    wiring: Wiring = eqx.field(static=True)
    own: Float[Array, "nodes states signals+3"] = eqx.field(metadata=SHRUNK)
    turning: Float[Array, "nodes signals+1"] = eqx.field(metadata=SHRUNK)
    edges: Float[Array, "2 edges"] = eqx.field(metadata=SHRUNK)
    admittance: Float[Array, "2 1"]
    amplitude: Float[Array, " states"]
    phases: Float[Array, " nodes"]
    spread: Float[Array, ""]
    opened: tuple[int, ...] = eqx.field(static=True, default=())

    @staticmethod
    def blank(wiring: Wiring) -> "NodeDynamics":
        nodes, edges, states = len(wiring.nodes), len(wiring.edges), wiring.outputs + wiring.latent
        signals = len(wiring.scales) + wiring.latent
        shapes = (nodes, states, signals + 3), (nodes, signals + 1), (2, edges), (2, 1), states
        arrays: Any = [np.zeros(shape) for shape in (*shapes, nodes)]
        arrays.append(np.array(0.1))
        return NodeDynamics(wiring, *arrays)

    @staticmethod
    def start(wiring: Wiring, series: Series, channels: Channels) -> "NodeDynamics":
        """Return damped nodes that inductive edges pull into step."""
        rows = series.values[series.usable] * channels.spread + channels.mean
        mix = _frequencies(wiring, np.asarray(wiring.standardised(rows, np)), channels.dt)
        new: Any = NodeDynamics.blank(wiring)
        outputs, states = wiring.outputs, wiring.outputs + wiring.latent
        new.turning[:, :outputs], new.turning[:, states:-1] = np.split(mix, [outputs], axis=1)
        new.own[:, :, :states] = -np.eye(states)
        for i in range(wiring.latent):  # Lags of the outputs, each slower than the last.
            lag = np.eye(states)[i % outputs] - np.eye(states)[outputs + i]
            new.own[:, outputs + i, :states] = lag / 2.0 ** (1 + i // outputs)
        felt = mix[:, :outputs]
        new.own[:, :outputs, -3] = -felt / (np.sum(felt**2, axis=1, keepdims=True) + 1e-3)
        new.admittance[1] = -len(wiring.nodes) / (2 * len(wiring.edges))
        return new

    def without(self, edges: Iterable[tuple[str, str]]) -> "NodeDynamics":
        opened = list(self.opened)
        pairs = [{self.wiring.nodes[i] for i in edge} for edge in self.wiring.edges]
        for edge in edges:
            if isinstance(edge, str) or set(edge) not in pairs:
                raise ValueError(f"The graph has no edge {edge!r}. Give a pair of joined nodes.")
            opened.append(pairs.index(set(edge)))
        return replace(self, opened=tuple(dict.fromkeys(opened)))

    def _split(self, x: Array) -> tuple[Float[Array, "nodes states+1"], Array]:
        own, lost = jnp.split(x, [len(x) - 4 * len(self.opened)])
        return own.reshape(len(self.wiring.nodes), -1), lost

    def _powers(self, s: Array, theta: Array) -> Float[Array, "nodes 2"]:
        w = self.wiring
        levels = (np.array(w.means) / w.scales)[:, : w.outputs]
        levels = np.pad(levels - levels.mean(axis=0), ((0, 0), (0, w.latent))).astype(s.dtype)
        size = 1 + self.spread * (s + levels) @ self.amplitude
        voltage = Phasor.unit(self.phases + self.spread * theta) * size
        incidence: Any = w.incidence.astype(s.dtype)
        incidence[[*self.opened]] = 0
        across = Phasor(incidence @ voltage.real, incidence @ voltage.imag)
        flows = Phasor(*(self.admittance + self.edges)) * across
        power = voltage * Phasor(flows.real @ incidence, -flows.imag @ incidence)
        return jnp.stack([power.real, power.imag], axis=1) / self.spread

    def guess(self, u: Array, y: Array) -> Array:
        w = self.wiring
        outputs = w.standardised(jnp.concatenate([u, y]))[:, : w.outputs]
        states = jnp.pad(outputs, ((0, 0), (0, w.latent + 1))).ravel()
        return jnp.pad(states, (0, 4 * len(self.opened)))

    def dynamics(self, x: Array, u: Array, network: Callable[..., Array]) -> Array:
        w = self.wiring
        x, lost = self._split(x)
        s, theta, one = x[:, :-1], x[:, -1], jnp.ones_like(x[:, :1])
        inputs = w.standardised(jnp.pad(u, (0, len(w.nodes) * w.outputs)))[:, w.outputs :]
        # Counted from that at rest, the power does not move the equilibrium as the weights change.
        rest = self._powers(jnp.zeros_like(s), jnp.zeros_like(theta))
        if self.opened:
            rest = rest.at[np.array(w.edges, np.int32)[[*self.opened]].ravel()].add(
                lost.reshape(-1, 2)
            )
        signals = jnp.hstack([s, inputs, self._powers(s, theta) - rest])
        rates = jnp.sum(self.own * jnp.hstack([signals, one])[:, None], axis=-1)
        turns = jnp.sum(self.turning * jnp.hstack([s, inputs, one]), axis=-1)
        rates += network(signals, s.shape[1])
        return jnp.append(w.pace * jnp.column_stack([rates, turns - turns.mean()]), 0 * lost)

    def outputs(self, x: Array, u: Array) -> Array:
        w = self.wiring
        means, scales = (np.array(v, x.dtype)[..., : w.outputs] for v in (w.means, w.scales))
        values = self._split(x)[0][:, : w.outputs] * scales + means
        order = np.argsort(np.array(w.columns)[:, : w.outputs], axis=None).astype(np.int32)
        return values.ravel()[order]
