"""A system's parameters as the Equinox modules that its models held them in."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from ...common import is_known, matches, select
from ...devices._parts import Part, inside, is_number, leaf_name
from ._layout import Layout


@lru_cache(maxsize=64)
def module_paths(layout: Layout) -> dict[str, tuple[str, Part, tuple[int, ...], Any]]:
    """Return for each module's path its unit, its part, that one's choices, and its keys there."""
    return {
        unit.name + suffix: (unit.name, part, choices, keys)
        for unit in layout.blueprint.units
        for part, choices in zip(unit.parts, unit.choices, strict=True)
        for suffix, keys in part.modules.items()
    }


def _filled(layout: Layout, path: str, number: Any) -> Any:
    """Return the module at a path, with `number(path)` for each of its part's parameters."""
    unit, part, choices, keys = module_paths(layout)[path]
    numbers = (number(unit + suffix) for suffix in part.suffixes)
    return inside(part.rebuild(numbers, dict(zip(part.choices, choices, strict=True))), keys)


def module_at(layout: Layout, path: str, parameters: Any, others: np.ndarray) -> Any:
    """Return a module. Its set-points are the placeholders that its model was given."""
    values, count = layout.values, parameters.shape[-1]
    parameters = np.asarray(parameters) if is_known(parameters) else parameters

    def number(path: str) -> Any:
        place = values.among_parameters(path)
        if values.slots[path].kind == "set_point":
            return jnp.asarray(others[place - count])
        return jnp.asarray(parameters[..., place])

    return _filled(layout, path, number)


def _numbers_in(layout: Layout, path: str, module: Any) -> Iterator[tuple[str, Any]]:
    """Yield the path and the value of each parameter. What is no number may have been left out."""
    (ours, tree), (theirs, other) = (
        jax.tree.flatten_with_path(x, is_leaf=lambda x: x is None)
        for x in (_filled(layout, path, str), module)
    )
    advice = "Only its numbers can change. For another, use `case.set` and build again."
    if tree != other:
        raise ValueError(
            f"The {type(module).__name__} for {path!r} differs from the one there in its class, "
            f"its layers or a static field. {advice}"
        )
    for (keys, own), (_, leaf) in zip(ours, theirs, strict=True):
        if isinstance(own, str):
            if layout.values.slots[own].kind != "set_point":
                yield own, leaf
        elif leaf is not None and (is_number(leaf) or not eqx.tree_equal(own, leaf)):
            raise ValueError(f"The module for {path!r} has another `{leaf_name(keys)}`. {advice}")


def numbers_of(layout: Layout, params: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield the items, with the parameters of each module in its place."""
    for pattern, value in params.items():
        if isinstance(value, eqx.Module):
            for path in select(pattern, module_paths(layout), "module"):
                yield from _numbers_in(layout, path, value)
        elif pattern in module_paths(layout) and not matches(pattern, layout.values.slots):
            raise ValueError(
                f"{pattern!r} is a module. Set it to a module like the one that `get` returns, or "
                "set its values by their own paths."
            )
        else:
            yield pattern, value
