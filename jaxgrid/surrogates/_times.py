"""The times at which runs are kept, and how to fill in between them."""

from itertools import pairwise
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

Times = Float[np.ndarray, " times"]

_LEAST_INTERVALS = 80  # The paper caps the steps of its 80 s nominal run at 1 s.
_MOST_ADDED = 1000


def step_grid(step_times: Float[Array, " steps"]) -> Times:
    """Return the solver's accepted times, with long steps divided evenly."""
    steps = np.unique(step_times)
    longest = (steps[-1] - steps[0]) / _LEAST_INTERVALS
    pieces = [
        np.linspace(a, b, int(np.ceil((b - a) / longest - 1e-9)) or 1, endpoint=False)
        for a, b in pairwise(steps)
    ]
    return np.concatenate([*pieces, steps[-1:]])


def refined(ts: Times, steps: Times) -> Times:
    """Return `ts`, and the solver's steps where those are closer together."""
    ts, lengths = np.unique(ts), np.diff(steps, prepend=-np.inf)
    edges = np.concatenate([[-np.inf], ts, [np.inf]])
    after = np.searchsorted(edges, steps)
    behind, ahead = steps - edges[after - 1], edges[after] - steps
    lengths = np.minimum(lengths, np.append(lengths[1:], np.inf))
    added = steps[(lengths < behind + ahead) & (np.minimum(behind, ahead) > lengths / 4)]
    return np.union1d(ts, added[:: -(-len(added) // _MOST_ADDED) or 1])


def parted(ts: Times) -> Times:
    """Return `ts` with each repeat a little later. Simulators repeat the time of an event."""
    distinct, first, which = np.unique(ts, return_index=True, return_inverse=True)
    gaps = np.diff(distinct, append=2 * distinct[-1] - distinct[0])
    return ts + 1e-6 * gaps[which] * (np.arange(len(ts)) - first[which])


def locate(grid: Any, ts: Any, xp: Any = jnp) -> tuple[Int[Array, " t"], Float[Array, " t"]]:
    """Return the interval of the grid that holds each time, and how far along it that is."""
    left = xp.clip(xp.searchsorted(grid, ts) - 1, 0, len(grid) - 2)
    length = grid[left + 1] - grid[left]
    return left, (ts - grid[left]) / xp.where(length > 0, length, 1)


class Stencil(NamedTuple):
    """For each time, four neighbours on a grid and their weights."""

    places: Int[Array, "4 t"]
    weights: Float[Array, "4 t"]

    def __call__(self, series: Float[Any, "rows k"]) -> Float[Any, "rows t"]:
        return sum(series[:, i] * w for i, w in zip(self.places, self.weights, strict=True))


def stencils(grid: Any, ts: Any, xp: Any = jnp) -> dict[str, Stencil]:
    """Return `"linear"` and `"cubic"` interpolation, and the `"doubt"` in the cubic.

    The cubic blends the parabolas through the point before an interval and the point after it,
    and the doubt is half their difference. A far shorter neighbouring interval marks an event, so
    its parabola is not used.
    """
    left, s = locate(grid, ts, xp)
    places = xp.clip(left + np.arange(-1, 3)[:, None], 0, len(grid) - 1)
    before, length, after = xp.diff(grid[places], axis=0)
    usable = [(side > length / 5) & (length > 0) for side in (before, after)]
    a, b = (
        xp.where(ok, side, 1) / xp.where(ok, length, 1)
        for ok, side in zip(usable, (before, after), strict=True)
    )
    zero, bend = xp.zeros_like(s), s * (s - 1)
    line = xp.stack([zero, 1 - s, s, zero])
    early = usable[0] * bend * xp.stack([1 / a, -1 / a - 1, zero + 1, zero]) / (1 + a)
    late = usable[1] * bend * xp.stack([zero, zero + 1, -1 / b - 1, 1 / b]) / (1 + b)
    share = xp.where(usable[0] & usable[1], (1 + b - s) / (1 + a + b), usable[0])
    return {
        "linear": Stencil(places[1:3], line[1:3]),
        "cubic": Stencil(places, line + share * early + (1 - share) * late),
        "doubt": Stencil(places, (early - late) / 2),
    }
