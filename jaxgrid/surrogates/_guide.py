r"""A regression of some metrics over many parameters, on their values and their reverse gradients.

With $x$ the parameters from -1 to 1, a metric under the choices $c$ is

$$a_c^T (x, 1) + (z_c^T x)\, b_c^T x + g_c(z_c^T x) + s_c \Big(\sum_j h_j(x_j) + q(V x)\Big).$$

The gradients give the directions: $z_c$ is their median, and $V$ holds those in which they vary
most. All choices share the quadratic $q$ and the sums of smooth steps $h_j$, up to a factor $s_c$.
A unit that runs out of headroom is such a step. Each group of weights is shrunk by the greatest
evidence. Errors follow Student's distribution, since a run near instability has a huge gradient.
"""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

_DIRECTIONS, _OWN_STEPS, _ROUNDS = 20, 5, 8
_MOST_ENTRIES, _MOST_WEIGHTS = 2**27, 5000  # Of the regression's matrix, which then takes 1 GB.


def _knots(runs: int, parameters: int) -> int:
    return int(np.clip(min(runs // 10, 1000 // parameters), 3, 33))


def _sizes(parameters: int, combinations: int, knots: int) -> list[int]:
    """Return the size of each group of weights. The first three are not shared."""
    directions = min(parameters, _DIRECTIONS)
    own = [combinations * size for size in (1 + parameters, parameters, _OWN_STEPS)]
    return [*own, directions * (directions + 1) // 2, *[knots] * parameters]


def can_guide(runs: int, parameters: int, combinations: int) -> bool:
    weights = sum(_sizes(parameters, combinations, _knots(runs, parameters)))
    return weights <= _MOST_WEIGHTS and runs * (1 + parameters) * weights <= _MOST_ENTRIES


def _steps(x: Array, knots: Any) -> Array:
    return jnp.tanh((x[..., None] - knots) * (len(knots) - 1) / 2).ravel()


def _features(
    u: Array, own: Array, leading: Array, shared: Array, knots: Array
) -> tuple[Array, Array]:
    """Return those of each combination, and those that all share."""
    x = 2 * u - 1
    z, along = own @ leading @ x, shared @ x
    separate = jnp.append(x, 1), z * x, _steps(z, np.linspace(-1, 1, _OWN_STEPS, dtype=x.dtype))
    squares = jnp.outer(along, along)[np.triu_indices(len(along))]
    return (
        jnp.concatenate([jnp.outer(own, part).ravel() for part in separate]),
        jnp.concatenate([squares, _steps(x, knots)]),
    )


@jax.jit
def _rows(points: Array, own: Array, *rest: Array) -> Any:
    """Return both kinds of features of each run's value and of its gradient."""

    def one(u: Array, own: Array) -> Any:
        slopes = jax.jacfwd(_features)(u, own, *rest)
        return jax.tree.map(lambda x, dx: jnp.vstack([x, dx.T]), _features(u, own, *rest), slopes)

    return jax.vmap(one)(points, own)


def _fit_one(points: np.ndarray, own: np.ndarray, data: np.ndarray, knots: np.ndarray) -> Any:
    """Return the fields of a `Guide` for one metric, given its values and gradients."""
    which, known = own.argmax(axis=1), np.isfinite(data)
    data = np.where(known, data, 0)
    usual = np.array([np.median(data[which == c], axis=0) for c in range(own.shape[1])])
    centres = usual[:, 0]
    data[:, 0] -= centres[which]
    unit = data[:, 0].std() + 1e-300
    data, usual = data / unit, usual[:, 1:] / unit
    apart, lengths = data[:, 1:] - usual[which], np.linalg.norm(usual, axis=1) + 1e-12
    most = 3 * np.median(np.abs(apart), axis=0)
    shared = np.linalg.eigh(np.atleast_2d(np.cov(apart.clip(-most, most).T)))[1].T[::-1][
        :_DIRECTIONS
    ]
    leading, scales = usual / lengths[:, None], lengths / lengths.mean()
    separate, common = jax.device_get(_rows(points, own, leading, shared, knots))
    sizes = _sizes(points.shape[1], own.shape[1], len(knots))
    groups = np.repeat(range(len(sizes)), sizes)
    stiffness, trust = np.append(1e-4, np.full(len(sizes) - 1, 1e3)), 1e2 * known

    def centred(x: np.ndarray) -> np.ndarray:
        """Leave out of the gradients what each combination's linear term can give."""
        w = trust[:, 1:]
        return x[:, 1:] - (own.T @ (w * x[:, 1:]) / (own.T @ w + 1e-300))[which]

    for left in range(_ROUNDS, 0, -1):
        matrix = np.dstack([separate, common * scales[which, None, None]])
        weighted = (matrix * np.sqrt(trust)[..., None]).reshape(data.size, -1)
        covariance = np.linalg.inv(weighted.T @ weighted + np.diag(stiffness[groups]))
        weights = covariance @ np.tensordot(trust * data, matrix, 2)
        errors = matrix @ weights - data
        if left == 1:
            # Each run is left out whole, with its gradient.
            blocks = weighted.reshape(matrix.shape)
            leverage = (weighted @ covariance).reshape(matrix.shape) @ blocks.mT
            root = np.sqrt(trust)
            rest = np.eye(data.shape[1]) * (1 + 1e-9) - leverage
            without = np.linalg.solve(rest, (root * errors)[..., None])[:, 0, 0] / (
                root[:, 0] + 1e-300
            )
            return weights, leading, shared, scales, centres, unit, errors[:, 0] - without
        used = np.bincount(groups, 1 - stiffness[groups] * np.diag(covariance))
        best = used / (np.bincount(groups, weights**2) + 1e-300)
        stiffness[1:] = best.clip(1e-4, 1e12)[1:]
        spread = 1.5 * np.median(np.abs(errors), axis=0) + 1e-4
        trust = known * 5 / (4 * spread**2 + errors**2)
        part = centred(common @ weights[separate.shape[-1] :])
        pull, size = (
            own.T @ np.sum(trust[:, 1:] * part * x, axis=1) for x in (centred(errors), part)
        )
        scales = scales - pull / (size + 1)
    raise AssertionError


class Guide(eqx.Module):
    """The metrics, less their `centres` and over their `units`.

    Attributes:
        moved: How far each run's fitted metrics are from those of a fit that lacks the run.
    """

    weights: Float[Array, "metrics weights"]
    leading: Float[Array, "metrics combinations parameters"]
    shared: Float[Array, "metrics directions parameters"]
    scales: Float[Array, "metrics combinations"]
    centres: Float[Array, "metrics combinations"]
    units: Float[Array, " metrics"]
    moved: Float[Array, "runs metrics"]
    knots: Float[Array, " knots"]

    @staticmethod
    def fit(
        points: Float[np.ndarray, "runs parameters"],
        own: Float[np.ndarray, "runs combinations"],
        data: Float[np.ndarray, "runs metrics 1+parameters"],
    ) -> "Guide":
        knots: Any = np.linspace(-1, 1, _knots(*points.shape))
        found = [_fit_one(points, own, x, knots) for x in data.swapaxes(0, 1)]
        *fields, moved = (np.array(x) for x in zip(*found, strict=True))
        return Guide(*fields, moved.T, knots)  # pyright: ignore[reportCallIssue, reportArgumentType]

    @staticmethod
    def shapes(runs: int, parameters: int, combinations: int) -> dict[str, tuple[Any, ...]]:
        """Return the shape of each field, with a name for the number of metrics."""
        knots = _knots(runs, parameters)
        return {
            "weights": ("metrics", sum(_sizes(parameters, combinations, knots))),
            "leading": ("metrics", combinations, parameters),
            "shared": ("metrics", min(parameters, _DIRECTIONS), parameters),
            "scales": ("metrics", combinations),
            "centres": ("metrics", combinations),
            "units": ("metrics",),
            "moved": (runs, "metrics"),
            "knots": (knots,),
        }

    @property
    def metrics(self) -> int:
        return len(self.weights)

    def __call__(self, u: Float[Array, " parameters"], own: Array) -> Float[Array, " metrics"]:
        def one(weights: Array, leading: Array, shared: Array, scales: Array) -> Array:
            separate, common = _features(u, own, leading, shared, self.knots)
            return jnp.concatenate([separate, (own @ scales) * common]) @ weights

        return jax.vmap(one)(self.weights, self.leading, self.shared, self.scales)
