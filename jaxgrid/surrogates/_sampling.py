"""Where in the box of parameters to run a study."""

import itertools
import warnings
from collections.abc import Mapping

import jax
import numpy as np
import scipy
from jaxtyping import ArrayLike, Float, Int, PRNGKeyArray

from ..common import unknown

Points = Float[np.ndarray, "points parameters"]
Bounds = Mapping[str, tuple[float, float]]

MAX_POINTS = 5000  # The interpolation is dense: its matrix then takes 200 MB.
_TOO_FLAT = 1e-3  # As a share of the box. Flatter points turn the solver's noise into wild slopes.


def check_count(count: int) -> None:
    if count > MAX_POINTS:
        raise ValueError(f"A surrogate takes {MAX_POINTS} training points at most, not {count}.")


def unit_points(points: Points, bounds: Bounds) -> Points:
    low, high = np.array(list(bounds.values())).T
    return (points - low) / (high - low)


def box_points(unit: Points, bounds: Bounds) -> Points:
    low, high = np.array(list(bounds.values())).T
    return np.clip(low + unit * (high - low), low, high)


def corners_and_hypercube(bounds: Bounds, samples: int, key: PRNGKeyArray) -> Points:
    """Return the corners of the box, then a Latin hypercube of the remaining samples."""
    dimension = len(bounds)
    if not isinstance(samples, int | np.integer) or samples < 2**dimension:
        raise ValueError(
            f"`samples` is {samples!r}, but must be a whole number that covers the {2**dimension} "
            "corners of the box. Raise it, or choose the runs yourself with `points=`."
        )
    check_count(samples)
    inner = samples - 2**dimension
    order_key, offset_key = jax.random.split(key)
    strata = np.argsort(jax.random.uniform(order_key, (inner, dimension)), axis=0)
    hypercube = (strata + np.asarray(jax.random.uniform(offset_key, strata.shape))) / max(inner, 1)
    return np.vstack([list(itertools.product(*bounds.values())), box_points(hypercube, bounds)])


def given_points(points: Mapping[str, ArrayLike] | ArrayLike, bounds: Bounds) -> Points:
    """Return a user's points as rows, given as such or as one column for each parameter."""
    if isinstance(points, Mapping):
        for name in set(points) - set(bounds):
            raise unknown(name, bounds, "parameter")
        shapes = {name: np.shape(points[name]) if name in points else None for name in bounds}
        if None in shapes.values() or len(set(shapes.values())) > 1:
            raise ValueError(f"`points` needs equally many values of each parameter: {shapes}.")
        points = np.stack([np.asarray(points[name]) for name in bounds], axis=-1)
    rows = np.asarray(points, float)
    if rows.ndim != 2 or rows.shape[1] != len(bounds):
        raise ValueError(
            f"`points` has shape {rows.shape}, but needs a row of {list(bounds)} for each run."
        )
    check_count(len(rows))
    for row, column in np.argwhere(~(np.abs(unit_points(rows, bounds) - 0.5) <= 0.5 + 1e-9)):
        name = list(bounds)[column]
        raise ValueError(
            f"Training point {row} has {name} = {rows[row, column]}, outside {bounds[name]}. "
            "Move the point, or widen the study's bounds."
        )
    return rows


def distinct(points: Points, bounds: Bounds, within: float = 1e-9) -> Int[np.ndarray, " kept"]:
    """Return the positions of points that repeat no earlier one, `within` a share of the box."""
    tree = scipy.spatial.KDTree(unit_points(points, bounds))
    repeats = np.unique(tree.query_pairs(within, output_type="ndarray")[:, 1])
    if len(repeats):
        message = f"Training points {repeats.tolist()} repeat earlier ones, and are left out."
        warnings.warn(message, stacklevel=4)
    return np.delete(np.arange(len(points)), repeats)


def check_spread(points: Points, bounds: Bounds) -> None:
    """Raise unless the points vary in every direction, with one to spare for the error."""
    unit = unit_points(points, bounds)
    if len(unit) >= len(bounds) + 2:
        spread = np.linalg.svd(unit - unit.mean(axis=0), compute_uv=False)
        if spread[-1] > _TOO_FLAT * spread[0]:
            return
    raise ValueError(
        f"The {len(points)} training points are too few, or are collinear (they lie on one line "
        f"or plane), so they cannot tell the effects of {list(bounds)} apart. The fit needs "
        f"{len(bounds) + 2} at least. Add points off that line, such as the corners of the box."
    )
