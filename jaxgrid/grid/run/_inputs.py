"""Series that drive set-points through a run."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from ...common import is_known, numpy_for
from ...compiling import returned
from ...results import check_times
from ..assembly import Layout
from ._changes import Changes
from ._events import varying_position


@returned
class Series(NamedTuple):
    """Rows of varying values, each of which holds from its time until the next.

    Attributes:
        changes: False for a row that is known to repeat the one before, and so needs no break.
    """

    ts: Float[Array, " rows"]
    targets: Int[Array, " series"]
    values: Float[Array, "rows series"]
    changes: Bool[Array, " rows"]


def resolve_inputs(
    layout: Layout, series: Mapping[str, ArrayLike], ts: Any, events: Changes, t0: ArrayLike
) -> Series:
    """Look the paths up, and refuse on the host whatever is known to be wrong."""
    if not isinstance(series, Mapping):
        raise ValueError("Give `inputs` as a dict, such as {'gen_1_1.p_ref': values}.")
    times = check_times(ts)
    if is_known(ts, t0) and np.asarray(ts)[0] < np.asarray(t0):
        raise ValueError(f"The inputs start at {ts[0]} s, before the run does at {t0} s.")
    targets = {path: varying_position(layout, path) for path in series}
    for path, values in series.items():
        if np.shape(values) != times.shape:
            raise ValueError(
                f"The input {path!r} has shape {np.shape(values)}, but needs one value for each of "
                f"{len(times)} times. Give its own times in `input_ts=`."
            )
        if is_known(values) and not np.isfinite(values).all():
            row = np.isfinite(values).argmin()
            raise ValueError(f"The input {path!r} is {np.asarray(values)[row]} in row {row}.")
        stepped = [events.target, *([events.protection.relays.target] if events.protection else [])]
        if any(is_known(x) and targets[path] in np.asarray(x) for x in stepped):
            raise ValueError(f"{path!r} has both an input and a Step. Add the step to the input.")
    xp = numpy_for(dict(series))
    table = xp.stack([xp.asarray(values, float) for values in series.values()], axis=1)
    changes = np.ones(len(times), bool)
    if xp is np:  # A traced value may be differentiated, so it keeps its own interval.
        changes[1:] = (table[1:] != table[:-1]).any(axis=1)
    return Series(times, np.array(list(targets.values())), table, changes)
