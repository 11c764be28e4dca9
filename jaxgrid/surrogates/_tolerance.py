"""How far a surrogate is from the error that was asked for."""

import math
from collections.abc import Mapping
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..common import select
from ..results import Solution
from ._estimate import Metric, error_bound
from ._model import Model
from ._sampling import Points

Tolerance: TypeAlias = float | Mapping[Any, float]
Goals: TypeAlias = dict[str | Metric, float]

_BATCH_VALUES = 2**22


def as_goals(tolerance: Tolerance) -> Goals:
    """Return the limit for each pattern of outputs and for each metric."""
    goals: Any = dict(tolerance) if isinstance(tolerance, Mapping) else {"*": tolerance}
    goals.update({} if goals else {"*": None})
    for what, limit in goals.items():
        number = np.ndim(limit) == 0 and np.asarray(limit).dtype.kind in "iuf"
        if not (number and 0 < limit < math.inf and (isinstance(what, str) or callable(what))):
            raise ValueError(
                f"`tolerance` is {tolerance!r}. Give a positive number, or a dict of them by "
                "output or metric, as in {'bus_*.voltage_magnitude': 1e-4, jg.nadir: 1e-3}."
            )
    return {what: float(limit) for what, limit in goals.items()}


def check_goals(goals: Goals, template: Solution) -> None:
    """Raise now if a goal cannot be judged, rather than after the runs."""
    for what in goals:
        if isinstance(what, str):
            select(what, template.names, "output of this study")
        else:
            jax.eval_shape(what, template)


def label(what: str | Metric) -> str:
    if isinstance(what, str):
        return "the outputs" if what == "*" else repr(what)
    return getattr(what, "__name__", type(what).__name__)


@jax.jit(static_argnums=2)
def largest_errors(model: Model, points: Points, what: str | Metric) -> Float[Array, " points"]:
    """Return at each point the largest bound on these outputs at the default times, or a metric."""
    outputs, metric = ((what,), None) if isinstance(what, str) else (("*",), what)

    def largest(point: Array) -> Array:
        bound = error_bound(model, tuple(point), model.ts, outputs, "cubic", metric)
        leaves = bound._table.blocks if metric is None else jax.tree.leaves(bound)
        return jnp.stack([leaf.max() for leaf in leaves]).max()

    size = max(1, min(256, _BATCH_VALUES // (len(model.names) * len(model.ts))))
    return jax.lax.map(largest, points, batch_size=2 ** int(math.log2(size)))
