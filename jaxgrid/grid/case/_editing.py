"""Changing a case's records and models by path."""

import dataclasses
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import numpy as np

from ...common import is_known, matches, numpy_for, select
from ...devices._model import AbstractAssembly, Device
from ...devices._parts import inside, leaf_name, take_apart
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


def _number(path: str, value: Any, like: Any, may_be_traced: bool = True) -> Any:
    if not is_known(value) and not may_be_traced:
        raise ValueError(
            f"{path!r} is a parameter of a model, and is traced. Under `jit` or `grad`, build the "
            "case first and use `System.set`."
        )
    array = numpy_for(value).asarray(value)
    known = isinstance(array, np.ndarray)
    if (
        array.dtype.kind not in "iuf"
        or array.shape != np.shape(like)
        or (known and np.isnan(array).any())
    ):
        raise ValueError(
            f"The value for {path!r} is {value!r}, but must be real, with the shape "
            f"{np.shape(like)}."
        )
    return float(array) if known and not array.ndim else array.astype(float)


def _module_places(record: Any) -> dict[str, tuple[Any, ...]]:
    """Return the keys that lead to each module in a record's model."""
    parts = (
        ()
        if getattr(record, "model", None) is None
        else take_apart(record.name, record.model).parts
    )
    return {
        record.name + suffix: (*[jax.tree_util.GetAttrKey(part.slot)] * bool(part.slot), *keys)
        for part in parts
        for suffix, keys in part.modules.items()
    }


def _with_module(model: Any, keys: tuple[Any, ...], module: Any) -> Device:
    if len(keys) == 1 and isinstance(model, AbstractAssembly):
        return replace(model, **{keys[0].name: module})
    return eqx.tree_at(lambda model: inside(model, keys), model, module)


def _with_parameter(model: Any, slot: str, name: str, path: str, value: Any) -> Device:
    if slot:
        return replace(
            model, **{slot: _with_parameter(getattr(model, slot), "", name, path, value)}
        )
    return jax.tree.map_with_path(
        lambda at, old: _number(path, value, old, False) if leaf_name(at) == name else old, model
    )


def edited(records: list[Any], params: Mapping[str, Any]) -> list[Any]:
    """Return the records with new values. A pattern sets all that it fits, and later keys win."""
    by_name = {record.name: record for record in records}
    places = {path: place for record in records for path, place in _places(record).items()}
    for pattern, value in params.items():
        if isinstance(value, eqx.Module) and not matches(pattern, places):
            modules = {k: x for r in by_name.values() for k, x in _module_places(r).items()}
            for path in select(pattern, modules, "module"):
                record = by_name[path.partition(".")[0]]
                model = _with_module(record.model, modules[path], value)
                by_name[record.name] = replace(record, model=model)
            places = {k: place for r in by_name.values() for k, place in _places(r).items()}
            continue
        for path in select(pattern, places, "field or parameter"):
            unit, (slot, name) = path.partition(".")[0], places[path]
            record = by_name[unit]
            if slot is not None:
                change = {"model": _with_parameter(record.model, slot, name, path, value)}
            elif "." in name:
                terminal, _, key = name.partition(".")
                new = replace(record.terminals[terminal], **{key: _number(path, value, 0.0)})
                change = {"terminals": {**record.terminals, terminal: new}}
            elif value is not None and (
                isinstance(getattr(record, name), float) or not is_known(value)
            ):
                change = {name: _number(path, value, 0.0)}
            else:
                change = {name: value}
            by_name[unit] = replace(record, **change)
            if path.endswith(".model"):
                for old in _places(record).keys() - _places(replace(record, model=None)).keys():
                    del places[old]
                places |= _places(by_name[unit])
    return list(by_name.values())


def traced_fields(record: Any) -> dict[str, Any]:
    """Return the fields of a record that hold traced values."""
    return {key: x for key, x in vars(record).items() if isinstance(x, jax.core.Tracer)}  # pyright: ignore[reportAttributeAccessIssue]
