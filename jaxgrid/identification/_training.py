"""Gradient descent on windows, for many networks at once under `vmap`."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from ._data import Series, spread_out
from ._network import Network
from ._recipe import Recipe
from ._soap import scale_by_soap

_VALIDATION_WINDOWS, _VALIDATION_BATCH = 1024, 128
_FLOOR = 1e-7  # A channel's squared error counts as no less, so that no channel takes all weight.


class Windows(NamedTuple):
    """Standardised rows, and each member's anchors among them, padded to one length."""

    values: Float[Array, "time channels"]
    varies: Bool[Array, " outputs"]
    anchors: Int[Array, "members windows"]
    counts: Int[Array, " members"]

    @staticmethod
    def of(views: Sequence[Series], history: int, horizon: int, most: int = 2**62) -> "Windows":
        """`views` holds the same rows for each member, with its own masks."""
        anchors = [spread_out(view.anchors(history, horizon), most) for view in views]
        counts, first = [len(found) for found in anchors], views[0]
        return Windows(
            jnp.asarray(first.values, jnp.float32),
            jnp.asarray(first.values[:, first.n_inputs :].any(axis=0)),
            jnp.asarray([np.resize(found, max(counts)) for found in anchors], jnp.int32),
            jnp.asarray(counts, jnp.int32),
        )


_BY_MEMBER = Windows(None, None, 0, 0)  # pyright: ignore[reportArgumentType]


class State(NamedTuple):
    """All that training needs to go on. Each leaf has the members on its first axis.

    Attributes:
        best: The networks at their lowest validation loss.
        losses: The validation loss before training and after each epoch; infinite if not finite.
    """

    networks: Network
    optimiser: Any
    best: Network
    losses: Float[np.ndarray, "members epochs"]


def _squared_errors(
    network: Network, values: Array, anchors: Array, horizon: int, offsets: Any = None
) -> Array:
    """Return each output's mean squared error over the windows, with `offsets` on their outputs."""
    a = network.architecture
    history = values[anchors[:, None] + jnp.arange(1 - a.history, 1, dtype=anchors.dtype)]
    future = values[anchors + jnp.arange(1, horizon + 1, dtype=anchors.dtype)[:, None]]
    if offsets is not None:
        history, future = history + offsets[:, None], future + offsets
    errors = network.in_training(history, future[..., : a.inputs]) - future[..., a.inputs :]
    return jnp.mean(errors**2, axis=(0, 1))


def _loss(squared: Array, varies: Array, balanced: bool) -> Float[Array, ""]:
    return jnp.mean(jnp.log(squared + _FLOOR) if balanced else squared, where=varies)


@partial(jax.jit, static_argnums=(2, 3))
def validate(networks: Network, windows: Windows, horizon: int, balanced: bool) -> Array:
    """Return each member's mean squared error, or if balanced its geometric mean over outputs."""

    def member(network: Network, w: Windows) -> Array:
        size = min(len(w.anchors), _VALIDATION_BATCH)
        batches = jnp.resize(w.anchors, (-(-len(w.anchors) // size), size))
        squared = jax.lax.map(lambda k: _squared_errors(network, w.values, k, horizon), batches)
        loss = _loss(squared.mean(axis=0), w.varies, balanced)
        loss = jnp.exp(loss) if balanced else loss
        return jnp.where(jnp.isfinite(loss), loss, jnp.inf)

    return jax.vmap(member, (0, _BY_MEMBER))(networks, windows)


def _optimiser(name: str) -> optax.GradientTransformation:
    scaling = scale_by_soap() if name == "soap" else optax.scale_by_adam()
    return optax.chain(optax.clip_by_global_norm(1.0), scaling)


def _trained(network: Network) -> Network:
    return eqx.tree_at(lambda n: n.projection, network, None, is_leaf=lambda x: x is None)


def fresh_optimiser(networks: Network, name: str) -> Any:
    return jax.jit(jax.vmap(_optimiser(name).init))(_trained(networks))


@partial(jax.jit, static_argnames=("horizon", "batch_size", "balanced", "optimizer"))
def descend(
    networks: Network,
    states: Any,
    windows: Windows,
    keys: PRNGKeyArray,
    steps: tuple[Array, Array, Array],
    learning_rate: Array,
    drift: Array,
    *,
    horizon: int,
    batch_size: int,
    balanced: bool,
    optimizer: str,
) -> tuple[Network, Any]:
    """Take the steps from `steps[0]` up to `steps[1]`, of a fit that has `steps[2]`."""
    first, last, total = steps

    def rate(step: Array) -> Array:
        """A warm-up, then a cosine down to 1/200 of the peak."""
        warm = jnp.minimum(100, total // 10 + 1)
        decay = (1 + jnp.cos(jnp.pi * jnp.maximum(step - warm, 0) / (total - warm + 1))) / 2
        share = jnp.minimum((step + 1) / warm, 0.005 + 0.995 * decay)
        return (learning_rate * share).astype(jnp.float32)

    def member(network: Network, state: Any, w: Windows, key: PRNGKeyArray) -> tuple[Network, Any]:
        def loss(weights: Network, key: PRNGKeyArray) -> Array:
            anchor_key, offset_key = jax.random.split(key)
            anchors = w.anchors[
                jax.random.randint(anchor_key, (batch_size,), 0, w.counts, jnp.int32)
            ]
            offsets = None
            if not network.architecture.inputs:
                shape = (batch_size, len(w.varies))
                offsets = drift * w.varies * jax.random.normal(offset_key, shape, jnp.float32)
            whole = eqx.combine(weights, network)
            squared = _squared_errors(whole, w.values, anchors, horizon, offsets)
            return _loss(squared, w.varies, balanced)

        def step(i: Array, carry: tuple[Network, Any]) -> tuple[Network, Any]:
            gradient = jax.grad(loss)(carry[0], jax.random.fold_in(key, i))
            # One window that overflows must not poison the optimiser's moments.
            finite = jnp.isfinite(optax.tree.norm(gradient))
            gradient = jax.tree.map(lambda g: jnp.where(finite, g, 0), gradient)
            direction, state = _optimiser(optimizer).update(gradient, carry[1])
            return jax.tree.map(lambda x, d: x - rate(i) * d, carry[0], direction), state

        weights, state = jax.lax.fori_loop(first, last, step, (_trained(network), state))
        return eqx.combine(weights, network), state

    return jax.vmap(member, (0, 0, _BY_MEMBER, 0))(networks, states, windows, keys)


class Trainer:
    """Trains the networks of several seeds, and keeps each seed's best weights.

    A seed has `recipe.members` networks to keep. Any more are *scouts*: each leaves out one fold
    of the rows and validates on it, so that the others can train on every row.

    Args:
        views: The rows to train and to validate on, for each network of one seed.
        keys: One for each network, seed by seed.
        drift: The standard deviation of a random offset on each output of a training window.
    """

    def __init__(
        self,
        recipe: Recipe,
        views: Sequence[tuple[Series, Series]],
        keys: PRNGKeyArray,
        drift: float,
    ) -> None:
        self._recipe, self._keys, self._size, self._drift = recipe, keys, len(views), drift
        train, validation = zip(*list(views) * (len(keys) // len(views)), strict=True)
        self._train = Windows.of(train, recipe.history, recipe.horizon)
        most = _VALIDATION_WINDOWS // len(views)
        self._validation = Windows.of(validation, recipe.history, recipe._validation_horizon, most)

    def _validate(self, networks: Network) -> Float[np.ndarray, "networks 1"]:
        r = self._recipe
        losses = validate(networks, self._validation, r._validation_horizon, r.balanced)
        return np.asarray(losses)[:, None]

    def start(self, networks: Network) -> State:
        """Until an epoch is kept, the best is each seed's first network, fitted to every row."""
        optimiser = fresh_optimiser(networks, self._recipe.optimizer)
        first = np.arange(len(self._keys)) // self._size * self._size
        best = jax.tree.map(lambda w: np.asarray(w)[first], networks)
        return State(networks, optimiser, best, self._validate(networks))

    def epochs(self, state: State) -> Iterator[State]:
        """Yield the state after each epoch that is left, until no seed improves any more."""
        r = self._recipe
        for epoch in range(state.losses.shape[1] - 1, r.epochs):
            before = seed_losses(state.losses, self._size, r.members)
            running = epoch - before.argmin(axis=1) < r.patience
            if not running.any():
                return
            span = (epoch * r.steps // r.epochs, (epoch + 1) * r.steps // r.epochs, r.steps)
            networks, optimiser = descend(
                state.networks,
                state.optimiser,
                self._train,
                self._keys,
                tuple(map(np.int32, span)),
                np.float32(r.learning_rate),
                np.float32(self._drift),
                horizon=r._horizon_in(epoch),
                batch_size=r.batch_size,
                balanced=r.balanced,
                optimizer=r.optimizer,
            )
            # A seed that has stopped stays stopped, so that it is what it would be alone.
            active = running.repeat(self._size)[:, None]
            latest = np.where(active, self._validate(networks), state.losses[:, -1:])
            losses = np.hstack([state.losses, latest])
            keep = running & _worth_keeping(losses, self._size, r.members)
            best = _where(keep.repeat(self._size), networks, state.best)
            state = State(networks, optimiser, best, losses)
            yield state


def seed_losses(
    losses: Float[np.ndarray, "networks epochs"], size: int, members: int
) -> Float[np.ndarray, "seeds epochs"]:
    """Return the geometric mean over each seed's `size` networks, or its scouts if it has any."""
    finite = np.isfinite(losses.reshape(-1, size, losses.shape[1])[:, :members]).all(axis=1)
    return np.where(finite, np.exp(_judges(losses, size, members).mean(axis=1)), np.inf)


def _judges(losses: np.ndarray, size: int, members: int) -> Float[np.ndarray, "seeds n epochs"]:
    by_seed = np.log(losses.clip(1e-30, 1e30)).reshape(-1, size, losses.shape[1])
    return by_seed[:, members if size > members else 0 :]


def _worth_keeping(losses: np.ndarray, size: int, members: int) -> Bool[np.ndarray, " seeds"]:
    """Return whether each seed's latest epoch is its best.

    The folds of a short record are noisy judges, and too harsh where one holds an event unlike the
    rest. So scouts only veto an epoch: one that is no better than the start, or is two standard
    errors worse than their best.
    """
    pooled = seed_losses(losses, size, members)
    if size == members:
        return pooled[:, -1] < pooled[:, :-1].min(axis=1)
    logs = _judges(losses, size, members)
    excess = logs[..., -1] - logs[np.arange(len(logs)), :, pooled.argmin(axis=1)]
    doubt = 2 * excess.std(axis=1, ddof=1) / np.sqrt(size - members)
    return (pooled[:, -1] < pooled[:, 0]) & (excess.mean(axis=1) <= doubt)


@jax.jit
def _where(chosen: Bool[Array, " members"], new: Network, old: Network) -> Network:
    return jax.tree.map(lambda a, b: jnp.where(chosen[:, None, None], a, b), new, old)
