"""Whether a run is stable, and where in the box the runs stop being so."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from ..results import Solution
from ._design import where_worst
from ._kernel import Sites
from ._kriging import Factored, Kriging
from ._sampling import Points
from ._selection import cross_validated
from ._space import Space
from ._trend import Trend

_FLOOR, _FLOOR_SHARE = 1e-7, 1e-3  # pu, and of the first swing: a smaller swing has died out.
_FEWEST_SAMPLES = 20
_CLEAR = 2.0  # A swing that grows so much is no beat between undamped modes.


class Verdict(NamedTuple):
    """A margin, which is positive for a stable run, and whether the run is clearly unstable."""

    margin: float
    clear: bool


def has_swings(solution: Solution) -> bool:
    """Return whether `decay` can judge a solution."""
    ts, events = np.asarray(solution.ts), np.asarray(solution.event_times)
    last = np.max(events[events < ts[-1]], initial=ts[0])
    kept = np.array([name in solution for name in solution.machines], bool)
    return bool(np.any(kept & np.asarray(solution.online))) and np.sum(ts > last) >= _FEWEST_SAMPLES


def decay(solution: Solution) -> Verdict:
    """Return the rate at which the machines' swings against each other die out, 1/s.

    Three windows cover the time after the last event. The last is compared with both of the others,
    since a growing mode may start out smaller than the rest, and may end in a limit cycle.
    """
    ts, events = np.asarray(solution.ts), np.asarray(solution.event_times)
    pairs = zip(solution.machines, np.asarray(solution.online), strict=True)
    speeds = np.asarray(solution[[name for name, on in pairs if on and name in solution]])
    swings = (speeds - speeds.mean(axis=0) * (len(speeds) > 1)).T
    start = np.max(events[events < ts[-1]], initial=ts[0])
    half, sizes = (ts[-1] - start) / 2, []
    for shift in (0, 0.5, 1):
        s = ((ts - start) / half - shift).clip(0, 1)
        root = (np.sin(np.pi * s) * np.sqrt(np.gradient(ts) / half))[:, None]
        slow = root * np.vander(s, 3)
        sizes.append(np.linalg.norm(root * swings - slow @ np.linalg.lstsq(slow, root * swings)[0]))
    first, middle, last = np.hypot(sizes, (_FLOOR + _FLOOR_SHARE * sizes[0]) * np.array([4, 2, 1]))
    margin = min(np.log(first / last), 2 * np.log(middle / last)) / half
    return Verdict(margin, bool(last > _CLEAR * first))


def judge_of(stable: Any, template: Solution) -> Callable[[Solution], Verdict] | None:
    """Return the judge that the option `stable` of a fit asks for."""

    def judge(solution: Solution) -> Verdict:
        found = np.asarray(stable(solution) if callable(stable) else decay(solution).margin)
        if found.ndim or not np.isfinite(found):
            raise ValueError(
                f"`stable` gave {found}, but must return one finite number for each run."
            )
        margin = float(found) - 0.5 * (found.dtype == bool)
        return Verdict(margin, margin <= 0)

    if stable is False:
        return None
    if stable is None:
        disturbed = np.any(np.asarray(template.event_times) < np.asarray(template.ts)[-1])
        return decay if disturbed and has_swings(template) else None
    if not (callable(stable) or (stable is True and has_swings(template))):
        raise ValueError(
            f"`stable` is {stable!r}. Give a function of a solution that is positive if the run "
            f"is stable. Or give True, which needs the machines' speeds at {_FEWEST_SAMPLES} "
            "times or more after their last event."
        )
    judge(template)
    return judge


_with_doubt = jax.jit(jax.vmap(lambda fitted, u: (fitted(u)[0], fitted.variance(u)), (None, 0)))


class Boundary:
    """Kriging of the runs' margins, squeezed into (-1, 1) so that a violent run counts no more."""

    def __init__(self, space: Space, points: Points, margins: Float[np.ndarray, " runs"]) -> None:
        typical = np.abs(margins[np.isfinite(margins)])
        scale = 2 * np.median(typical) if typical.any() else 1.0
        self._data = np.tanh(margins / (scale or typical.max()))[:, None]
        self._unit = space.unit(points)
        sites = Sites(self._unit, np.ones((len(points), 1), bool))
        self._factored: Factored = cross_validated(space, Trend(space.sizes), sites, self._data)

    def finished(self) -> Kriging:
        return self._factored.through(self._data, self._factored.in_single_precision(self._data))

    def at(self, unit: Points) -> tuple[np.ndarray, np.ndarray]:
        """Return the margins at some points, and their standard deviations."""
        margins, variances = jax.device_get(
            _with_doubt(self._factored.through(self._data, None), unit)
        )
        return margins, np.sqrt(variances * np.mean(self._factored.standardised(self._data) ** 2))

    def along(self, count: int, choices: Points) -> Points:
        """Return up to `count` of the choices, whose side is most in doubt."""
        margins, deviations = self.at(choices)
        doubt = deviations * np.exp(-np.minimum(np.abs(margins) / (deviations + 1e-300), 20))
        ratios = 1e3 * doubt / (doubt.max() + 1e-300)
        return where_worst(self._factored.kernel, self._unit, count, choices, ratios)
