"""A case and a power flow in a few readable lines."""

from collections import Counter
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import numpy as np

from .._errors import is_known
from ..devices._model import AbstractAssembly
from ._live import live_grid

if TYPE_CHECKING:
    from ._case import Case
    from ._power_flow import PowerFlow

_SHOWN = 3


def _model_names(model: Any) -> list[str]:
    if not isinstance(model, AbstractAssembly):
        return [type(model).__name__]
    parts = [getattr(model, field.name) for field in fields(model) if field.name != "shaft"]
    return [type(part).__name__ for part in parts if part is not None]


def case_summary(case: "Case") -> str:
    grid, base = live_grid(case), case.base_power
    lines = [f"{base:g} MVA base, {case.frequency:g} Hz, {len(grid.islands())} island(s)"]
    for kind in ("buses", "branches", "generators", "loads", "shunts"):
        records = getattr(case, kind)
        out = sum(not record.in_service for record in records)
        lines.append(f"{kind}: {len(records)}" + f" ({out} out of service)" * (out > 0))
    p = base * sum(d.p + d.p_current + d.p_impedance for d in grid.loads)
    q = base * sum(d.q + d.q_current + d.q_impedance for d in grid.loads)
    rating = sum(g.rating for g in grid.generators)
    lines.append(f"demand at 1 pu: {p:,.1f} MW, {q:,.1f} Mvar; capacity: {rating:,.1f} MVA")
    models = Counter(
        n for g in grid.generators if g.model is not None for n in _model_names(g.model)
    )
    if models:
        lines.append("models: " + ", ".join(f"{n} {name}" for name, n in models.most_common()))
    if bare := [g.p for g in grid.generators if g.model is None]:
        lines.append(f"without a dynamic model: {len(bare)} generators, {base * sum(bare):,.1f} MW")
    if lacking := (*case.unsupported, *case.unsupported_models):
        lines.append("unsupported: " + "; ".join(lacking))
    return "\n".join(lines)


def flow_summary(flow: "PowerFlow") -> str:
    if not is_known(flow) or np.ndim(flow.ok) or not flow.ok:
        return repr(flow)
    v, angle, p, q = map(np.asarray, (flow.magnitude, flow.angle, flow.p, flow.q))
    rising = np.flatnonzero(v > 0)[np.argsort(v[v > 0], kind="stable")]

    def listed(names: tuple[str, ...], values: np.ndarray, order: np.ndarray) -> str:
        return ", ".join(f"{names[i]} {values[i]:.4f}" for i in order[:_SHOWN])

    return "\n".join(
        [
            f"converged: {len(rising)} buses, {len(p)} generators",
            f"generation, pu: {p.sum():.4f} active, {q.sum():.4f} reactive",
            f"lowest voltages, pu: {listed(flow.buses, v, rising)}",
            f"highest voltages, pu: {listed(flow.buses, v, rising[::-1])}",
            f"angles, degrees: {np.degrees(angle[rising].min()):.2f} to "
            f"{np.degrees(angle[rising].max()):.2f}",
            f"largest units, pu: {listed(flow.generators, p, np.argsort(-p, kind='stable'))}",
        ]
    )
