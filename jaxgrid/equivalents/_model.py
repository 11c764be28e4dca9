"""The learned unit that stands for a part of a grid."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..common import restored
from ..devices._model import AbstractModel, Named, Role, Signals, Start, set_point
from ..devices._phasor import Phasor, Scalar
from ..hybrid._range import out_of_range


class Weights(eqx.Module):
    r"""$f(v) = L v + W (A v \odot \tanh(B v))$, whose second term is quadratic near zero."""

    linear: Float[Array, "results arguments"]
    hidden: Float[Array, "2*width arguments"]
    mixing: Float[Array, "results width"]

    def __call__(self, v: Float[Array, " arguments *runs"]) -> Float[Array, " results *runs"]:
        with jax.default_matmul_precision("highest"):
            values, gates = jnp.split(self.hidden @ v, 2)
            return self.linear @ v + self.mixing @ (values * jnp.tanh(gates))


class EquivalentState(NamedTuple):
    angle: Scalar  # rad
    z: Float[Array, " states"]
    time_out_of_range: Scalar  # s


class NeuralEquivalent(AbstractModel[EquivalentState]):
    r"""The model of the unit that `jg.equivalent` makes. Per unit on the system base.

    It works in a frame at the angle $\delta$, which follows the machines near its terminals. With
    the terminals' voltages $V$ and currents $I$, and their values $v_0$ and $i_0$ at the start:

    $$(\dot z, i, \dot\delta / \omega_b, w) = f(z, V e^{-j\delta} - v_0), \qquad
    I = (i_0 + i) e^{j\delta}.$$

    $f(0) = 0$, so it starts in steady state from any power flow. $w$ is the deviation in the speed
    of the centre of inertia of the machines that it replaces.

    Attributes:
        network: $f$.
        H: The kinetic energy of the replaced machines divided by the system base, s. It is used
            only as this unit's weight in the network's reference frame.
        trained_at: The terminals' voltages in training, with the real parts first.
        ranges: The largest $|V e^{-j\delta} - v_0|$ of each terminal in training, and $|z|$.
        buses: The names of its terminals.
        holds_frame: Whether it replaces an infinite bus, and so keeps $\delta$ constant.
    """

    network: Weights
    H: Scalar = eqx.field(metadata={"kind": "non_negative"})
    trained_at: Float[Array, " 2*terminals"] = eqx.field()
    ranges: Float[Array, " terminals+1"] = eqx.field()
    buses: tuple[str, ...] = eqx.field(static=True)
    holds_frame: bool = eqx.field(static=True)
    starting: Float[Array, " 4*terminals"] = eqx.field(metadata={"kind": "set_point"})
    starting_speed: Scalar = set_point()

    rotating: ClassVar = ("angle",)
    tallies: ClassVar = ("time_out_of_range",)
    internal: ClassVar = ("z", "angle")

    @property
    def terminals(self) -> tuple[str, ...]:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.buses

    @property
    def role(self) -> Role:  # pyright: ignore[reportIncompatibleVariableOverride]
        return "source" if self.holds_frame else "machine"

    def _at_terminals(self, s: Signals, name: str) -> Phasor:
        each = [getattr(getattr(s, bus), name) for bus in self.buses]
        return jax.tree.map(lambda *x: jnp.stack(x), *each)

    def initialize(self, s: Signals) -> Start[EquivalentState]:
        v, i = self._at_terminals(s, "voltage"), self._at_terminals(s, "injection")
        angle = jax.tree.map(jnp.sum, v * Phasor(*jnp.split(self.trained_at, 2)).conj()).angle()
        back = Phasor.unit(-angle)
        starting = jnp.concatenate(jax.tree.leaves([v * back, i * back]))
        z = jnp.zeros(self.network.linear.shape[1] - 2 * len(self.buses))
        found = {"starting": starting, "starting_speed": s.frame_speed}
        return Start(EquivalentState(angle, z, 0.0), found)

    def _evaluated(self, x: EquivalentState, s: Signals) -> list[Array]:
        """Return the deviations in voltage, and then the results of the network."""
        seen = self._at_terminals(s, "voltage") * Phasor.unit(-x.angle)
        u = jnp.concatenate(jax.tree.leaves(seen)) - self.starting[: 2 * len(self.buses)]
        results = self.network(jnp.concatenate([x.z, u]))
        return [u, *jax.lax.split(results, [len(x.z), len(u), 1, 1])]

    def outputs(self, x: EquivalentState, s: Signals) -> Named:
        _, _, i, _, slip = self._evaluated(x, s)
        i = Phasor(*jnp.split(self.starting[len(i) :] + i, 2)) * Phasor.unit(x.angle)
        pairs = zip(self.buses, *map(jnp.unstack, jax.tree.leaves(i)), strict=True)
        currents = {f"{bus}.injection": Phasor(real, imag) for bus, real, imag in pairs}
        speed = 1.0 if self.holds_frame else self.starting_speed + slip[0]
        return currents | {"rotor_angle": x.angle, "speed": speed}

    def dynamics(self, x: EquivalentState, s: Signals) -> EquivalentState:
        u, rate, _, turning, _ = self._evaluated(x, s)
        slip = self.starting_speed - s.frame_speed + turning[0] * (not self.holds_frame)
        sizes = jnp.append(abs(Phasor(*jnp.split(u, 2))), jnp.sqrt(jnp.sum(x.z**2) + 1e-30))
        return EquivalentState(s.base_speed * slip, rate, out_of_range(sizes / self.ranges))


def read_equivalent(header: Mapping[str, Any], arrays: Any) -> NeuralEquivalent:
    buses, blank = tuple(header["buses"]), np.zeros
    m, (results, width) = len(buses), arrays["network.mixing"].shape
    parts: Any = blank((results, results - 2)), blank((2 * width, results - 2))
    sizes: Any = blank((results, width)), blank(()), blank(2 * m), blank(m + 1), blank(4 * m)
    model = NeuralEquivalent(
        Weights(parts[0], parts[1], sizes[0]),
        sizes[1],
        sizes[2],
        sizes[3],
        buses,
        bool(header["holds_frame"]),
        sizes[4],
        starting_speed=sizes[1],
    )
    return restored(model, arrays)
