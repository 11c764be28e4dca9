"""Changing a case's records and models by path."""

import dataclasses
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from ...common import is_known, select
from ...devices._model import Device
from ...devices._parts import leaf_name, take_apart
from ._records import Winding

_IDENTITY = ("number", "bus", "id", "from_bus", "to_bus", "circuit", "name")


def _places(record: Any) -> dict[str, tuple[str | None, str]]:
    """Return each path's slot in the model, or `None` for the record itself, and its name there."""
    places: dict[str, tuple[str | None, str]] = {
        f"{record.name}.{field.name}": (None, field.name)
        for field in dataclasses.fields(record)
        if field.name not in _IDENTITY and not isinstance(getattr(record, field.name), Winding)
    }
    for terminal in getattr(record, "terminals", ()):
        places |= {f"{record.name}.{terminal}.{k}": (None, f"{terminal}.{k}") for k in "pq"}
    if getattr(record, "model", None) is not None:
        for part in take_apart(record.name, record.model).parts:
            kept = [p.name for p in part.parameters if p.kind != "set_point"]
            places |= {part.path(record.name, name): (part.slot, name) for name in kept}
    return places


def _number(path: str, value: Any, like: Any) -> Any:
    array = np.asarray(value) if is_known(value) else np.array(None)
    if array.dtype.kind not in "iuf" or array.shape != np.shape(like) or np.isnan(array).any():
        raise ValueError(
            f"The value for {path!r} is {value!r}, but must be real, with the shape "
            f"{np.shape(like)}. Under `jit` or `grad`, use `System.set`."
        )
    return array.astype(float) if array.ndim else float(array)


def _with_parameter(model: Any, slot: str, name: str, path: str, value: Any) -> Device:
    if slot:
        return replace(
            model, **{slot: _with_parameter(getattr(model, slot), "", name, path, value)}
        )
    return jax.tree.map_with_path(
        lambda at, old: _number(path, value, old) if leaf_name(at) == name else old, model
    )


def edited(records: list[Any], params: Mapping[str, Any]) -> list[Any]:
    """Return the records with new values. A pattern sets all that it fits, and later keys win."""
    by_name = {record.name: record for record in records}
    places = {path: place for record in records for path, place in _places(record).items()}
    for pattern, value in params.items():
        for path in select(pattern, places, "field or parameter"):
            unit, (slot, name) = path.partition(".")[0], places[path]
            record = by_name[unit]
            if slot is not None:
                change = {"model": _with_parameter(record.model, slot, name, path, value)}
            elif "." in name:
                terminal, _, key = name.partition(".")
                new = replace(record.terminals[terminal], **{key: _number(path, value, 0.0)})
                change = {"terminals": {**record.terminals, terminal: new}}
            elif isinstance(getattr(record, name), float) and value is not None:
                change = {name: _number(path, value, 0.0)}
            else:
                change = {name: value}
            by_name[unit] = replace(record, **change)
            if path.endswith(".model"):
                places = {k: place for k, place in places.items() if not k.startswith(f"{unit}.")}
                places |= _places(by_name[unit])
    return list(by_name.values())
