r"""A surrogate's error, from how it predicts training runs that are left out.

The kernel says how the error varies over the box, as a standard deviation $\sigma(p)$. Run $i$
when left out has an error $\sigma_i z_i$, which is a whole trajectory. The error at $p$ is taken to
be like $\sigma(p) z_i$, and more so for the runs nearby. Adding each of these to the prediction
shows what they do to any metric.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..results import Solution
from ._model import Model, predict, rows_of
from ._rbf import root
from ._times import stencils

Metric: TypeAlias = Callable[[Solution], Any]


def _nearness(model: Model, u: Float[Array, " d"]) -> Float[Array, " runs"]:
    """Return weights that sum to 1, and fall off beyond the nearest few runs of like choices."""
    far = np.where(np.arange(len(u)) < len(model._box), 1, 1e4)
    squared = (u - model._unit(model._centres)) ** 2 @ far
    weights = (1 + squared / jnp.sort(squared)[2]) ** -4
    return weights / weights.sum()


def _quantile(weights: Float[Array, " runs"], per_run: int) -> Float[Array, ""]:
    """Return Student's 97.5% quantile, by its series, for the data that the weights amount to."""
    inverse = jnp.sum(weights**2) / per_run
    return 1.96 + inverse * (2.37 + inverse * (2.82 + inverse * 2.56))


@jax.jit(static_argnums=(3, 4, 5))
def error_bound(
    model: Model,
    values: tuple[Array, ...],
    ts: Array,
    outputs: tuple[str, ...],
    between: str,
    metric: Metric | None,
) -> Any:
    solution, traces = predict(model, values, ts, outputs, between), model._traces
    (series,), (rows, _) = solution._table.blocks, rows_of(model.names, outputs)
    p, fill = jnp.stack(values), model._fill(ts, between)
    u = model._unit(p)
    columns = model._interpolant(u)[: model._residuals.shape[1]]
    mix = model._weights(columns, p)
    # The guide of any extremes passes through no run, so its errors are alike all over the box.
    deviation = root(model._interpolant.variance(u))
    deviation = jnp.where(np.arange(len(columns)) < len(traces.core), deviation, 1)
    weights = _nearness(model, u)

    def holding(series: Array) -> Solution:
        return eqx.tree_at(lambda s: s._table.blocks[0], solution, series)

    def squared(change: Array, weight: Any) -> Any:
        change = model._zeroed(change, p, rows, ts)
        if metric is None:
            return weight * change**2
        pair = metric(holding(series + change)), metric(solution)
        return jax.tree.map(lambda a, b: weight * (jnp.asarray(a, float) - b) ** 2, *pair)

    def add(total: Any, run: tuple[Array, Array]) -> tuple[Any, None]:
        residual, weight = run
        moved = model._weights(columns + deviation * residual, p) - mix
        term = squared(traces.change(moved, rows, fill), weight)
        return jax.tree.map(jnp.add, total, term), None

    # Errors that leaving a run out does not show: of compression, of rounding, and between times.
    rules = stencils(model.grid, model._clipped(ts))
    lost = rules["linear"](traces.lost[rows]) + 1e-15 * jnp.abs(series)
    doubt = jnp.abs(traces.series(mix, rows, rules["doubt"]))
    if between != "cubic":
        doubt += jnp.abs(traces.series(mix, rows, rules["cubic"]) - series)
    per_run = 1 + model.sensitivities * len(model._box)
    # The runs chose a length and a warp for each parameter, which flatters them.
    chosen = (len(u) + len(model._box)) * (model.method != "paper")
    optimism = 1 + 2 * chosen / (per_run * len(weights))
    shares = weights * optimism * _quantile(weights, per_run) ** 2
    total, _ = jax.lax.scan(add, squared(2 * lost + doubt, 1), (model._residuals, shares))
    bound = jax.tree.map(root, total)
    return holding(bound) if metric is None else bound
