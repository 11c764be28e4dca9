"""Train an equivalent in a loop with the kept grid, so that the errors which count are those there.

The kept grid is not simulated again. Its linear model gives how far its voltages and speeds would
depart from a recorded run, when the equivalent's currents depart from the recorded ones.
"""

from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy
from jaxtyping import Array, Float

from ..common import progress
from ..identification._soap import scale_by_soap
from ._linear import Matrix
from ._model import Weights
from ._runs import STEP, Runs

_RATE, _DECAY, _CHECKS = 3e-3, 1e-4, 20
_SIZE = 2e-3  # The root mean square of each saved state. The solver then treats it as a speed.
_HELD_OUT = 7  # One run in so many chooses the best weights. It is odd, since kinds alternate.


class Loop(NamedTuple):
    """The closed loop. Its columns are the states of both sides, and then what is added to results.

    Attributes:
        advance: To the states one step later.
        seen: To the arguments of the network.
        errors: To the kept speeds, the centre of inertia's, and the kept voltages.
    """

    advance: Any
    seen: Any
    errors: Any


class _Batch(NamedTuple):
    """The runs with the linear model alone, and what turns their errors into shares of a swing."""

    seen: Float[Array, "times arguments runs"]
    errors: Float[Array, "times outputs runs"]
    weights: Float[Array, "times outputs runs"]


def _closed(rest: Matrix, own: Matrix, ports: int, speeds: int) -> tuple[Matrix, Matrix, Matrix]:
    """Return the rates, arguments and errors for the states, added results and recorded signals."""
    n, k = rest.shape[1] - ports, own.shape[1] - ports - 1
    sizes = [n, k, len(rest), ports, ports + 2]
    z, x, added, voltages, recorded = np.split(np.eye(sum(sizes)), np.cumsum(sizes)[:-1])
    gap = rest[n:, :n] @ z + added[n:] - recorded  # It still lacks the voltages' share.
    to_voltage = own[k : k + ports]
    u = np.linalg.solve(
        np.eye(ports) - to_voltage[:, k:] @ rest[n:-1, n:],
        voltages + to_voltage @ np.vstack([x, gap[:-1]]),
    )
    gap = gap + rest[n:, n:] @ u
    kept = own @ np.vstack([x, gap[:-1]])
    rates = np.vstack([rest[:n] @ np.vstack([z, u]) + added[:n], kept[:k]])
    return rates, np.vstack([z, u]), np.insert(kept[k + ports :], speeds, gap[-1], axis=0)


def _stepped(rates: Matrix, span: float) -> Matrix:
    """Return the states after a time in which the other columns are constant."""
    square = np.pad(rates, ((0, rates.shape[1] - len(rates)), (0, 0)))
    return scipy.linalg.expm(span * square)[: len(rates)]


def _respond(network: Any, loop: Loop, batch: _Batch) -> tuple[Array, Array]:
    """Return the arguments and the weighted errors. The network's results are extrapolated."""

    def step(carry: tuple[Array, Array], linear: Array) -> tuple[Any, Any]:
        x, before = carry
        seen = linear + loop.seen @ jnp.vstack([x, before])
        added = network(seen)
        later = loop.advance @ jnp.vstack([x, 1.5 * added - 0.5 * before])
        return (later, added), (seen, jnp.vstack([x, added]))

    (n, columns), runs = loop.advance.shape, batch.seen.shape[-1]
    zeros = (jnp.zeros((rows, runs), batch.seen.dtype) for rows in (n, columns - n))
    seen, history = jax.lax.scan(step, tuple(zeros), batch.seen)[1]
    return seen, (batch.errors + loop.errors @ history) * batch.weights


def _loss(network: Any, loop: Loop, batch: _Batch) -> Array:
    """The mean over runs of a norm that leans towards the largest error."""
    squares = _respond(network, loop, batch)[1] ** 2
    return jnp.mean((jnp.mean(squares**2, axis=(0, 1)) + 1e-16) ** 0.25)


@partial(jax.jit, static_argnums=0)
def _descend(optimiser: Any, carry: Any, loop: Loop, batch: _Batch, steps: int) -> Any:
    def step(_: Any, carry: Any) -> Any:
        network, state = carry
        gradient = jax.grad(_loss)(network, loop, batch)
        gradient = jax.tree.map(lambda g: jnp.nan_to_num(g, posinf=0, neginf=0), gradient)
        updates, state = optimiser.update(gradient, state, network)
        return eqx.apply_updates(network, updates), state

    return jax.lax.fori_loop(0, steps, step, carry)


class Fitted(NamedTuple):
    """The network, the ranges of its arguments, and what is known of its quality.

    Attributes:
        error: The median over held-out runs of the largest error, as a share of the swing.
        growth: The largest real part of the closed loop's eigenvalues, 1/s.
    """

    network: Weights
    ranges: Float[np.ndarray, " terminals+1"]
    error: float
    growth: float


def train(
    rest: Matrix, own: Matrix, runs: Runs, speeds: int, width: int, steps: int, seed: int
) -> Fitted:
    """Return the linear model `rest` with a learned correction. `speeds` counts the kept ones."""
    ports, n = runs.voltages.shape[1], rest.shape[1] - runs.voltages.shape[1]
    rates, seen, errors = _closed(rest, own, ports, speeds)
    k, used = len(rates), len(rates) + len(rest)
    half, x, history = _stepped(rates, STEP / 2), np.zeros((k, runs.swings.shape[1])), []
    for signals in np.concatenate([runs.voltages, runs.results], axis=1):
        forcing = np.vstack([np.zeros((len(rest), x.shape[1])), signals])
        history.append(np.vstack([half @ np.vstack([x, forcing]), forcing]))
        x = half @ history[-1]
    swings = np.maximum(runs.swings, 0.25 * np.median(runs.swings, axis=1, keepdims=True) + 1e-9)
    is_speed = (np.arange(len(errors)) <= speeds)[:, None]
    weights = np.where(is_speed, 1 / swings[0], runs.unfaulted[:, None] / swings[1])

    # Arguments have a root mean square of 1, and a unit of any result does about equal harm.
    arguments, advance = seen @ history, _stepped(rates[:, :used], STEP)
    scale = np.sqrt(np.mean(arguments**2, axis=(0, 2))) + 1e-12
    x, harm = np.zeros((k, len(rest))), np.zeros(len(rest))
    for t in STEP * np.arange(len(history)):
        both = np.vstack([x, np.eye(len(rest)) * np.exp(-t) * np.cos(3 * t)])
        harm += np.mean((errors[:, :used] @ both * np.median(weights[-1], 1)[:, None]) ** 2, 0)
        x = advance @ both
    reach = 0.01 / np.sqrt(harm / len(history) + 1e-30) * (harm > 0)
    columns = np.append(np.ones(k), reach)
    loop = Loop(
        advance * columns, seen[:, :used] * columns / scale[:, None], errors[:, :used] * columns
    )
    past: Any = errors @ history
    whole = _Batch(arguments / scale[:, None], past, weights)
    loop, whole = jax.tree.map(lambda x: np.asarray(x, np.float32), (loop, whole))
    held = np.arange(weights.shape[-1])[::-1] % _HELD_OUT == 0
    fitting, checking = (jax.tree.map(lambda x, at=at: x[..., at], whole) for at in (~held, held))

    hidden = np.random.default_rng(seed).normal(size=(2 * width, len(scale))) / len(scale) ** 0.5
    blank = np.zeros_like(rest), 0.3 * hidden, np.zeros((len(rest), width))
    best = Weights(*(jnp.asarray(x, np.float32) for x in blank))
    if steps:
        best = _minimised(best, loop, fitting, checking, steps)
    arguments, shares = map(np.asarray, jax.jit(_respond)(best, loop, whole))

    rows, per = np.ones(len(rest)), np.append(np.full(n, 1 / _SIZE), 1 / scale[n:])
    rows[:n], slopes = _SIZE / scale[:n], rest + reach[:, None] * np.asarray(best.linear) / scale
    network: Any = (
        rows[:, None] * slopes * scale * per,
        np.asarray(best.hidden, float) * per,
        (rows * reach)[:, None] * np.asarray(best.mixing, float),
    )
    u = np.hypot(*np.split(runs.voltages, 2, axis=1)).max(axis=(0, 2))
    ranges = np.append(u, _SIZE * np.linalg.norm(arguments[:, :n], axis=1).max()) + 1e-9
    error = np.median(np.abs(shares[..., held]).max(axis=(0, 1)))
    growth = np.linalg.eigvals(_closed(slopes, own, ports, speeds)[0][:, :k]).real.max(initial=-1)
    return Fitted(Weights(*network), ranges, float(error), float(growth))


def _minimised(
    network: Weights, loop: Loop, fitting: _Batch, checking: _Batch, steps: int
) -> Weights:
    """Return the weights that do best on the held-out runs."""
    rate = optax.warmup_cosine_decay_schedule(0, _RATE, steps // 20, steps + 1)
    optimiser = optax.chain(
        optax.clip_by_global_norm(1.0),
        scale_by_soap(),
        optax.add_decayed_weights(_DECAY / _RATE),
        optax.scale_by_learning_rate(lambda count: jnp.asarray(rate(count), np.float32)),
    )
    params: Any = network
    carry, judge = (network, optimiser.init(params)), jax.jit(_loss)
    best, least = network, judge(network, loop, checking)
    with progress("Training", steps, "step") as bar:
        for count in np.diff(np.linspace(0, steps, _CHECKS + 1).astype(int)).tolist():
            carry = _descend(optimiser, carry, loop, fitting, count)
            if (loss := judge(carry[0], loop, checking)) < least:
                best, least = carry[0], loss
            bar.update(count)
    return best
