"""A case in a few readable lines."""

from collections import Counter
from dataclasses import fields
from typing import Any

from ...devices._model import AbstractAssembly


def _model_names(model: Any) -> list[str]:
    if not isinstance(model, AbstractAssembly):
        return [type(model).__name__]
    parts = [getattr(model, field.name) for field in fields(model) if field.name != "shaft"]
    return [type(part).__name__ for part in parts if part is not None]


def case_summary(case: Any) -> str:
    grid, base = case._in_service(), case.base_power
    lines = [f"{base:g} MVA base, {case.frequency:g} Hz, {len(grid.islands())} island(s)"]
    for kind in (
        "buses",
        "branches",
        "generators",
        "loads",
        "shunts",
        *["units"] * bool(case.units),
    ):
        records = getattr(case, kind)
        out = sum(not record.in_service for record in records)
        lines.append(f"{kind}: {len(records)}" + f" ({out} out of service)" * (out > 0))
    p = base * sum(d.p + d.p_current + d.p_impedance for d in grid.loads)
    q = base * sum(d.q + d.q_current + d.q_impedance for d in grid.loads)
    rating = sum(g.rating for g in grid.generators)
    lines.append(f"demand at 1 pu: {p:,.1f} MW, {q:,.1f} Mvar; capacity: {rating:,.1f} MVA")
    modelled = [record.model for records in grid[1:] for record in records]
    models = Counter(n for model in modelled if model is not None for n in _model_names(model))
    if models:
        lines.append("models: " + ", ".join(f"{n} {name}" for name, n in models.most_common()))
    if case.relays:
        lines.append(f"relays: {len(case.relays)}")
    if bare := [g.p for g in grid.generators if g.model is None]:
        lines.append(f"without a dynamic model: {len(bare)} generators, {base * sum(bare):,.1f} MW")
    if lacking := (*case.unsupported, *case.unsupported_models):
        lines.append("unsupported: " + "; ".join(lacking))
    return "\n".join(lines)
