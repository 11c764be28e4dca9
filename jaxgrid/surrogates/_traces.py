"""Trajectories held in few numbers: a Tucker decomposition over runs, outputs and time."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Float, Int

Fill = Callable[[Array], Array]  # Linear, from series on the grid to series at other times.
_Modes = Float[np.ndarray, "modes outputs k"]

_MOST_MODES, _LEAST_MODES, _BYTES = 200, 16, 2**29


class Traces(eqx.Module):
    r"""The series $x_0 + \sum_m w_m U C_m V^T$ for any weights $w$.

    Attributes:
        origin: $x_0$, one of the runs.
        core: $C$.
        outputs: $U$, or `None` for the identity where compressing would save little.
        times: $V^T$, or `None`.
        lost: The root mean square, over the runs, of what compression left out.
    """

    origin: Float[Array, "outputs k"]
    core: Float[Array, "modes a b"]
    outputs: Float[Array, "outputs a"] | None
    times: Float[Array, "b k"] | None
    lost: Float[Array, "outputs k"]

    def change(
        self, weights: Float[Array, " modes"], rows: Int[np.ndarray, " rows"], fill: Fill
    ) -> Float[Array, "rows t"]:
        """Return the sum, without $x_0$."""
        if self.outputs is None:
            whole = np.array_equal(rows, np.arange(len(self.origin)))
            core = self.core if whole else self.core[:, rows]
            mixed = jnp.tensordot(weights, core, 1)
        else:
            mixed = jnp.tensordot(weights, self.core, 1)
            mixed = jnp.dot(self.outputs[rows], mixed)
        if self.times is None:
            return fill(mixed)
        return jnp.dot(mixed, fill(self.times))

    def series(
        self, weights: Float[Array, " modes"], rows: Int[np.ndarray, " rows"], fill: Fill
    ) -> Float[Array, "rows t"]:
        """Return the whole sum."""
        return fill(self.origin[rows]) + self.change(weights, rows, fill)


def _leading(x: np.ndarray, axis: int, budget: float) -> np.ndarray:
    """Return orthonormal columns along an axis, which leave out at most `budget` of the squares."""
    rows = np.moveaxis(x, axis, 0).reshape(x.shape[axis], -1)
    if len(rows) > rows.shape[1]:
        vectors, sizes, _ = np.linalg.svd(rows, full_matrices=False)
        squares = sizes**2
    else:
        squares, vectors = (np.flip(y, -1) for y in np.linalg.eigh(rows @ rows.T))
    beyond = np.cumsum(np.abs(squares[::-1]))
    return vectors[:, : max(1, np.sum(beyond > budget))]


class Store:
    """Trajectories as they arrive, in memory that stops growing: datum i is `mix[i] @ modes`."""

    def __init__(self, origin: Float[np.ndarray, "outputs k"]) -> None:
        self.origin = origin
        self.mix = np.zeros((0, 0))
        self._blocks: list[_Modes] = []
        self._lost = np.zeros_like(origin)
        self._most = int(np.clip(_BYTES // origin.nbytes, _LEAST_MODES, _MOST_MODES))

    @property
    def modes(self) -> _Modes:
        if len(self._blocks) > 1:
            self._blocks = [np.concatenate(self._blocks)]
        return self._blocks[0]

    def add(self, data: _Modes) -> None:
        self._blocks.append(data)
        self.mix = scipy.linalg.block_diag(self.mix, np.eye(len(data)))
        if self.mix.shape[1] >= 2 * self._most:
            self.mix, modes, lost = self._fewer_modes(self.rounding()[:, None], 0)
            self._blocks, self._lost = [modes], self._lost + lost

    def project(self, projection: Callable[[np.ndarray], np.ndarray]) -> None:
        """Replace every series by a linear projection of it, and count the rest as lost."""
        modes, origin = projection(self.modes), projection(self.origin)
        self._lost += np.sum((modes - self.modes) ** 2, axis=0)
        self._lost += len(self.mix) * (origin - self.origin) ** 2
        self._blocks, self.origin = [modes], origin

    def spread(self) -> Float[np.ndarray, " outputs"]:
        """Return the root mean square of each output's data."""
        return np.sqrt(np.einsum("mok,mok->o", self.modes, self.modes) / self._count())

    def rounding(self) -> Float[np.ndarray, " outputs"]:
        """Return for each output a positive size, below which its detail is not worth keeping."""
        size = 1e-7 * self.spread() + 1e-14 * np.abs(self.origin).max(axis=1)
        return np.where(size > 0, size, 1.0)

    def _count(self) -> int:
        return len(self.mix) * self.origin.shape[1]

    def _fewer_modes(self, scale: np.ndarray, budget: float) -> tuple[Any, _Modes, np.ndarray]:
        """Return a new mix, whose columns stay orthonormal, its modes, and the squares lost."""
        basis = _leading(self.modes / scale, 0, budget)[:, : self._most]
        modes = np.tensordot(basis.T, self.modes, 1)
        pairs = zip(self.modes.swapaxes(0, 1), modes.swapaxes(0, 1), strict=True)
        lost = np.array([np.sum((old - basis @ new) ** 2, axis=0) for old, new in pairs])
        return self.mix @ basis, modes, lost

    def whole(self) -> tuple[Float[np.ndarray, "data modes"], Traces]:
        """Return the mix, and the traces as they are held."""
        return self.mix, self._traces(self.modes, None, None, 0)

    def compressed(
        self, allowed: Float[np.ndarray, " outputs"], shares: Float[np.ndarray, " k"]
    ) -> tuple[Float[np.ndarray, "data modes"], Traces]:
        """Return a mix and traces whose RMS error is about `allowed` times each time's share."""
        allowed = np.maximum(allowed, self.rounding())[:, None]
        scale, budget = allowed * shares, self._count() * len(allowed) / 3
        mix, modes, lost = self._fewer_modes(scale, budget)
        scaled = modes / scale
        outputs, times = _leading(scaled, 1, budget), _leading(scaled, 2, budget).T
        core, kept = modes, list[Any]([None, None])
        if outputs.shape[1] <= 0.7 * len(outputs):
            core, kept[0] = outputs.T @ (modes / allowed), outputs * allowed
        if len(times) <= 0.7 * times.shape[1]:
            core, kept[1] = core @ (times / shares).T, times * shares
        for mode, small in zip(modes, core, strict=True):
            again = small if kept[0] is None else kept[0] @ small
            lost += (mode - (again if kept[1] is None else again @ kept[1])) ** 2
        return mix, self._traces(core, kept[0], kept[1], lost)

    def _traces(self, core: Any, outputs: Any, times: Any, lost: Any) -> Traces:
        lost = np.sqrt((self._lost + lost) / len(self.mix))
        return Traces(self.origin, core, outputs, times, lost)  # pyright: ignore[reportArgumentType]
