"""Which runs to make: to fill the box, along a stability boundary, and to meet a tolerance."""

import warnings

import jax
import numpy as np
import scipy
from jaxtyping import PRNGKeyArray

from ._design import MOST_AT_ONCE, candidates, least_on_average, sobol, spread_out, where_worst
from ._fitted import Fitted, boundary_of
from ._kernel import Kernel
from ._runner import Runner
from ._runs import FEWEST_EACH, Runs
from ._sampling import Points
from ._selection import prior_kernel
from ._space import Space, in_turns
from ._tolerance import Goals, label, largest_errors

_FIRST_SHARE = 0.5  # Of the runs are placed before anything is known.
_ROUNDS = 4  # Of those that follow, if there is a boundary.
_PATIENCE = 4


def _candidates(space: Space, key: PRNGKeyArray) -> Points:
    return in_turns(candidates(len(space.bounds), key), space.sizes)


def _kernel(runs: Runs) -> Kernel:
    if runs.problem() is None:
        return Fitted(runs).factored.kernel
    return prior_kernel(len(runs.space.bounds) + sum(runs.space.sizes))


def explore(runner: Runner, samples: int, first_key: PRNGKeyArray, key: PRNGKeyArray) -> None:
    """Make some runs, learn from them which directions are hard, and make the rest."""
    runs, space = runner.runs, runner.runs.space
    dimension, fewest = len(space.bounds), FEWEST_EACH * space.combinations * bool(space.sizes)
    first = min(samples, max(int(_FIRST_SHARE * samples), dimension + 4, fewest))
    draw = sobol if runner.guided else spread_out
    spread = in_turns(draw(dimension, samples, key), space.sizes)
    at_once = samples > 2 * MOST_AT_ONCE or runner.guided

    def fill(count: int, key: PRNGKeyArray) -> Points:
        tried, choices = space.unit(runs.tried), _candidates(space, key)
        return least_on_average(_kernel(runs), tried, count, choices)

    runner.add(space.rows(spread[:first] if at_once or space.sizes else fill(first, first_key)))
    if runs.unstable:
        _follow_boundary(runner, samples, key)
    elif samples > first:
        runner.add(space.rows(spread[first:] if at_once else fill(samples - first, key)))


def _follow_boundary(runner: Runner, samples: int, key: PRNGKeyArray) -> None:
    """Place half of each round where the side is in doubt, and half on the stable side."""
    runs, space = runner.runs, runner.runs.space
    size = min(-(-(samples - len(runs.tried)) // _ROUNDS), MOST_AT_ONCE)
    kernel = _kernel(runs)
    while (count := min(size, samples - len(runs.tried))) > 0:
        boundary = boundary_of(runs)
        assert boundary is not None
        choices = _candidates(space, jax.random.fold_in(key, len(runs.tried)))
        along, margins = boundary.along(count // 2, choices), boundary.at(choices)[0]
        # With next to no stable side yet, the least unstable points are the best hope.
        wanted = margins >= min(0, np.sort(margins)[-4 * count])
        tried = np.vstack([space.unit(runs.tried), along])
        inside = least_on_average(kernel, tried, count - len(along), choices, wanted)
        runner.add(space.rows(np.vstack([along, inside])))


def refine(runner: Runner, fitted: Fitted, goals: Goals, most: int, key: PRNGKeyArray) -> Fitted:
    """Add runs where the estimate is worst, until it meets the goals or cannot."""
    runs, space, history = runner.runs, runner.runs.space, []
    while True:
        tried = space.unit(runs.tried)
        choices = _candidates(space, jax.random.fold_in(key, len(history)))
        model, points = fitted.model("rbf", None, None), space.rows(choices)
        ratios = np.array([largest_errors(model, points, k) / x for k, x in goals.items()])
        # Next to a run that failed or is unstable, another would most likely be so too.
        ratios *= scipy.spatial.KDTree(tried).query(choices)[1] < len(runs.points)
        if (boundary := boundary_of(runs)) is not None:
            ratios *= boundary.at(choices)[0] > 0
        history.append(ratios.max())
        if history[-1] <= 1:
            return fitted
        stalled = len(history) > _PATIENCE and min(history[-_PATIENCE:]) > 0.8 * min(
            history[:-_PATIENCE]
        )
        if stalled or len(tried) >= most or not np.isfinite(history[-1]):
            break
        count = min(max(4, len(tried) // 4), most - len(tried), MOST_AT_ONCE)
        new = where_worst(fitted.factored.kernel, tried, count, choices, 2 * ratios.max(axis=0))
        runner.add(space.rows(new))
        fitted = Fitted(runs)
    goal, place = np.unravel_index(np.argmax(ratios), ratios.shape)
    what, limit = list(goals.items())[goal]
    where = space.named(np.array([float(f"{x:.4g}") for x in points[place]]))
    advice = "Raise `max_samples`, narrow the bounds or loosen the tolerance."
    if len(tried) < most:
        advice = (
            "More runs have stopped helping, so the study is noisy or jumps there. Tighten its "
            "solver's tolerances, narrow the bounds or loosen the tolerance."
        )
    warnings.warn(
        f"The tolerance of {limit:g} on {label(what)} is not met after {len(tried)} runs: the "
        f"estimated error reaches {limit * history[-1]:.3g} at {where}. {advice}",
        stacklevel=4,
    )
    return fitted
