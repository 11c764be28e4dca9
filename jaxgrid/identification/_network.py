"""One augmented neural ODE, in standardised signals and with time in samples."""

from typing import Any, Literal, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from ._layers import MLP, TCN, Layer, affine
from ._rollout import rollout
from ._subspace import LinearModel


class Architecture(NamedTuple):
    """What fixes a network's shapes and equations. `Recipe` explains the entries."""

    inputs: int
    outputs: int
    history: int
    encoder: Literal["tcn", "mlp"]
    augmentation: Literal["full", "partial"]
    linear: bool
    states: int
    channels: int
    width: int
    depth: int
    activation: str
    rate: float  # Per sample.


class Network(eqx.Module):
    r"""$z_0 = g(\text{history})$, $\dot z = s f(z, u)$ and $y = h(z, u)$.

    Attributes:
        tcn: Gives the encoder its features; without one, it sees the last row alone.
        projection: The linear state estimator, which gives it more. Training leaves it as it is.
        encoder: From those features to the state, or in partial augmentation its latent part.
        field: $f$.
        decoder: $h$. In partial augmentation there is none: the outputs are the first states.
    """

    architecture: Architecture = eqx.field(static=True)
    tcn: TCN | None
    projection: Layer | None
    encoder: MLP
    field: MLP
    decoder: MLP | None

    @staticmethod
    def draw(a: Architecture, linear: LinearModel | None, key: PRNGKeyArray) -> "Network":
        """Return random networks, which add next to nothing to `linear` if that is given."""
        keys, signals = jax.random.split(key, 4), a.inputs + a.outputs
        partial, direct = a.augmentation == "partial", linear is not None
        small = 1e-3 if direct else 1.0
        tcn = TCN(signals, a.channels, a.history, key=keys[0]) if a.encoder == "tcn" else None
        sizes = [signals, a.channels, a.channels] if tcn is None else [a.channels]
        if linear is not None:
            sizes = [sizes[0] + a.inputs + linear.projection.shape[1], a.width]
        latent = a.states - partial * a.outputs
        encoder = MLP([*sizes, latent], "silu", key=keys[1], direct=direct, last_scale=small)
        hidden = [a.states + a.inputs] + [a.width] * a.depth
        field = MLP(
            [*hidden, a.states], a.activation, key=keys[2], direct=direct, last_scale=small / 100
        )
        decoder = None
        if not partial:
            sizes = [a.states + direct * a.inputs, a.width, a.outputs]
            decoder = MLP(sizes, a.activation, key=keys[3], direct=direct, last_scale=small)
        if linear is None or decoder is None:
            return Network(a, tcn, None, encoder, field, decoder)
        return Network(
            a,
            tcn,
            jnp.asarray(linear.projection, jnp.float32),
            encoder.with_linear_path(jnp.eye(linear.projection.shape[1] + 1, a.states)),
            field.with_linear_path(jnp.asarray(linear.field / a.rate)),
            decoder.with_linear_path(jnp.asarray(linear.output)),
        )

    @staticmethod
    def shapes(a: Architecture, projection: tuple[int, ...] | None) -> "Network":
        """Return a network with shapes in place of its weights."""
        rows = a.states + a.inputs + 1
        shapes = [projection, (rows, a.states), (rows, a.outputs)] if projection else []
        blanks: Any = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes]
        linear = LinearModel(*blanks) if blanks else None
        return jax.eval_shape(lambda linear: Network.draw(a, linear, jax.random.key(0)), linear)

    def encode(self, history: Float[Array, "... history channels"]) -> Float[Array, "... states"]:
        """Return the state at the time of the history's last row."""
        last, n_inputs = history[..., -1, :], self.architecture.inputs
        features = last if self.tcn is None else self.tcn(history)
        if self.projection is not None:
            flat = history.reshape(*history.shape[:-2], -1)[..., 1 - len(self.projection) :]
            estimate = affine(self.projection, flat)
            features = jnp.concatenate([features, last[..., :n_inputs], estimate], axis=-1)
        z = self.encoder(features)
        return jnp.concatenate([last[..., n_inputs:], z], axis=-1) if self.decoder is None else z

    def rate(self, z: Array, u: Array) -> Float[Array, "... states"]:
        return self.architecture.rate * self.field(jnp.concatenate([z, u], axis=-1))

    def decode(self, z: Array, u: Array) -> Float[Array, "... outputs"]:
        if self.decoder is None:
            return z[..., : self.architecture.outputs]
        return self.decoder(jnp.concatenate([z, u], axis=-1) if self.decoder.direct else z)

    def step(self, z: Array, u: Array) -> Float[Array, "... states"]:
        """Advance by one sample, in one classical Runge-Kutta step."""
        a = self.rate(z, u)
        b = self.rate(z + a / 2, u)
        c = self.rate(z + b / 2, u)
        return z + (a + 2 * b + 2 * c + self.rate(z + c, u)) / 6

    def __call__(
        self, history: Float[Array, "... history channels"], inputs: Float[Array, "time ... inputs"]
    ) -> Float[Array, "time ... outputs"]:
        """Return the outputs at the instants of `inputs`, which follow the history."""

        def advance(z: Array, u: Array) -> tuple[Array, Array]:
            z = self.step(z, u)
            return z, z

        _, states = jax.lax.scan(advance, self.encode(history), self._held(history, inputs))
        return self.decode(states, inputs)

    def in_training(
        self,
        history: Float[Array, "batch history channels"],
        inputs: Float[Array, "time batch inputs"],
    ) -> Float[Array, "time batch outputs"]:
        """Return the same as a call, with a faster gradient that reaches the weights only."""
        z0, held = self.encode(history).T, self._held(history, inputs).mT
        states: Any = rollout(self.architecture.rate, self.field, z0, held)
        return self.decode(states.mT, inputs)

    def _held(self, history: Array, inputs: Array) -> Array:
        """Return the input over the interval that ends at each of `inputs`."""
        return jnp.concatenate([history[None, ..., -1, : self.architecture.inputs], inputs])[:-1]
