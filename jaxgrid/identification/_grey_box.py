"""A model of known equations and learned parts, as users hold it."""

from dataclasses import replace
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ._data import Channels
from ._equations import Equations
from ._graph import NodeDynamics
from ._predictor import AbstractPredictor

_ITERATIONS, _TAILS = 8, 4.0
_LOST = 100.0  # What an edge may have carried at rest, in the sizes of the powers' swings.
_SHARES = np.array([0, 0.03, 0.2, 0.6, 1])  # Of a Gauss-Newton step; the best is taken.


class Estimator(NamedTuple):
    """What the training says of states and errors.

    Attributes:
        mean: Of the states, whose covariance is `root @ root.T`.
        noise: The size of each output's error.
    """

    mean: Float[Array, " states"]
    root: Float[Array, "states states"]
    noise: Float[Array, " outputs"]

    @staticmethod
    def of(states: Float[np.ndarray, "rows states"], noise: Any) -> "Estimator":
        mean, covariance = states.mean(axis=0), 2 * np.atleast_2d(np.cov(states.T))
        floor = 1e-5 * np.diag(covariance) + 1e-12 * mean**2 + 1e-30
        root: Any = np.linalg.cholesky(covariance + np.diag(floor))
        return Estimator(mean, root, noise)

    def state_after(self, equations: Equations, us: Array, ys: Array) -> Float[Array, " states"]:
        """Return the state one row after a history, from the likeliest state at its first row.

        The states' distribution has heavy tails, so a history far from it can overrule it.
        """

        def errors(z: Array) -> Array:
            return ((equations.run(self.mean + self.root @ z, us)[1] - ys) / self.noise).ravel()

        def best(choices: Array, weight: Array) -> Array:
            costs = jax.vmap(lambda z: jnp.sum(errors(z) ** 2) + weight * z @ z)(
                jax.lax.stop_gradient(choices)
            )
            return choices[jnp.argmin(jnp.where(jnp.isnan(costs), jnp.inf, costs))]

        def improve(state: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], None]:
            z, weight = state
            J, e = jax.jacfwd(lambda z: (errors(z),) * 2, has_aux=True)(z)
            matrix = jnp.dot(J.T, J)
            matrix += jnp.diag(weight + jnp.finfo(z.dtype).eps * jnp.diag(matrix))
            step = jnp.linalg.solve(matrix, jnp.dot(e, J) + weight * z)
            step = jnp.where(jnp.isfinite(step).all(), step, 0)
            z = best(z - _SHARES.astype(z.dtype)[:, None] * step, weight)
            return (z, jnp.minimum((_TAILS + len(z)) / (_TAILS + z @ z), 1)), None

        guess = equations.guess(us[0], ys[0]) - self.mean
        guess = jax.scipy.linalg.solve_triangular(self.root, guess, lower=True)
        one = jnp.ones((), guess.dtype)
        start = best(jnp.stack([0 * guess, guess]), 0 * one)
        (z, _), _ = jax.lax.scan(improve, (start, one), length=_ITERATIONS)
        return equations.run(self.mean + self.root @ z, us)[0]


class GreyBox(AbstractPredictor):
    """Known equations with fitted parameters, and neural networks for the unknown terms.

    Make one with `jg.identify(..., known=)`. A prediction starts from the state that best explains
    its history.
    """

    _channels: Channels
    _equations: Equations
    _estimator: Estimator
    _history: int = eqx.field(static=True)

    @property
    def history(self) -> int:
        return self._history

    @property
    def known(self) -> Any:
        """Your module, with its fitted parameters."""
        return self._equations.known

    def _predict(self, history: Array, inputs: Array) -> Array:
        return _predicted(self, history, inputs)

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({self._channels.describe()}, history of {self.history}, "
            f"{len(self._estimator.mean)} states)"
        )


class GraphODE(GreyBox):
    """A neural ODE on a graph. Make one with `jg.identify(..., graph=)`."""

    def without(self, *edges: tuple[str, str]) -> "GraphODE":
        """Return the model of the same network with these edges open, such as `("a", "b")`.

        To predict with it, give a history that was recorded after the edges opened.
        """
        old: NodeDynamics = self._equations.known
        new, (mean, root, noise) = old.without(edges), self._estimator
        more = 4 * (len(new.opened) - len(old.opened))
        root = jax.scipy.linalg.block_diag(root, _LOST * np.eye(more))
        estimator = Estimator(jnp.pad(mean, (0, more)), root, noise)
        return replace(self, _equations=replace(self._equations, known=new), _estimator=estimator)


@eqx.filter_jit
def _predicted(model: GreyBox, history: Array, inputs: Array) -> Array:
    def cast(x: Any) -> Any:
        return x.astype(history.dtype) if eqx.is_inexact_array(x) else x

    model = jax.tree.map(cast, model)
    channels, count = model._channels, inputs.shape[1]
    us, ys = jnp.split(history * channels.spread + channels.mean, [count], axis=1)
    inputs = cast(inputs) * channels.spread[:count] + channels.mean[:count]
    x = model._estimator.state_after(model._equations, us, ys)
    return channels.standardise(model._equations.run(x, inputs)[1], slice(count, None))
