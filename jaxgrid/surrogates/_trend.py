"""The terms that a kernel's interpolant adds to: a level for each combination of choices."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Float

from ._guide import Guide
from ._sampling import Points
from ._space import in_turns


class Trend(eqx.Module):
    """With a `guide`, each combination also has a term in proportion to each of its metrics."""

    sizes: tuple[int, ...] = eqx.field(static=True, default=())
    guide: Guide | None = None

    def _own(self, u: Float[Array, " d"]) -> Float[Array, " combinations"]:
        own = jnp.ones(1, u.dtype)
        for marks in jnp.split(u, len(u) - np.cumsum([0, *self.sizes[::-1]])[::-1])[1:-1]:
            own = jnp.outer(own, marks).ravel()
        return own

    def __call__(self, u: Float[Array, " d"]) -> Float[Array, " terms"]:
        own = self._own(u)
        if self.guide is None:
            return own
        metrics = self.guide(u[: len(u) - sum(self.sizes)], own)
        return jnp.append(own, jnp.outer(metrics, own))

    def at_each(self, points: Any) -> Float[np.ndarray, "points terms"]:
        return np.asarray(_at_each(self, points)) if self.count > 1 else np.ones((len(points), 1))

    @property
    def count(self) -> int:
        return math.prod(self.sizes) * (1 if self.guide is None else 1 + self.guide.metrics)

    def left_out(self, points: Any) -> Float[np.ndarray, "runs terms"] | None:
        """Return how far each run's terms are from those of a guide that lacks that run."""
        if self.guide is None:
            return None
        own = Trend(self.sizes).at_each(points)
        moved = np.pad(self.guide.moved, ((0, 0), (1, 0)))
        return (moved[..., None] * own[:, None]).reshape(len(own), -1)

    def probes(self, coordinates: int, power: int, seed: int) -> Points:
        """Return `2 ** power` points that fill the box evenly."""
        sobol = scipy.stats.qmc.Sobol(coordinates - sum(self.sizes), rng=seed)
        return in_turns(sobol.random_base2(power), self.sizes)


_at_each = jax.jit(jax.vmap(Trend.__call__, (None, 0)))
