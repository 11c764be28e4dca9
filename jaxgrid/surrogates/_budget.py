"""What each training run gives besides its values, and how many runs a fit makes by default."""

import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ..results import Solution
from ._space import Space

USUAL_SAMPLES = 20
MOST_WITH_SLOPES = 4000  # Values and slopes together.
MANY_PARAMETERS = 12  # From here on, one reverse gradient is far cheaper than all forward slopes.
_MOST_BY_DEFAULT = 256
_COMPILE = 60.0  # s; about what the sensitivities of a grid take to compile.
_WORTH = 0.5  # What a trajectory of slopes teaches, beside one of values.


def usual_samples(space: Space, multiplied: bool) -> int:
    """Return the runs of a default fit; if `multiplied`, one for each trajectory of slopes too."""
    runs = max(USUAL_SAMPLES, 5 * space.combinations, len(space.bounds) + 2)
    return max(min(runs * (1 + len(space.bounds)), _MOST_BY_DEFAULT), runs) if multiplied else runs


def _seconds(run: Callable[[], Any]) -> float:
    run()  # This call compiles.
    started = time.perf_counter()
    run()
    return time.perf_counter() - started


def slopes_pay(space: Space, plain: Callable[[], Any], with_slopes: Callable[[], Any]) -> bool:
    """Return whether runs with sensitivities teach more in a second than plain ones."""
    few, many, seconds = usual_samples(space, False), usual_samples(space, True), _seconds(plain)
    if (many - few) * seconds < _COMPILE:
        return False
    return _seconds(with_slopes) < (1 + _WORTH * len(space.bounds)) * seconds


def deepest(solution: Solution) -> Array:
    """Return the mean speed of the online machines, or else the first output, at its furthest."""
    kept = np.array([name in solution for name in solution.machines], bool)
    series = solution[solution.names[:1]][0]
    if kept.any():
        speeds = solution[np.array(solution.machines)[kept].tolist()]
        series = jnp.mean(speeds, axis=0, where=solution.online[kept, None])
    return series[jnp.argmax(jnp.abs(jax.lax.stop_gradient(series - series[0])))]
