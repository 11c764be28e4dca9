"""A device taken apart: into models without their numbers, and the numbers by path."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from numbers import Real
from typing import Any, NamedTuple

import equinox as eqx
import jax

from ..compiling import is_ours, structure_digest
from ._model import AbstractAssembly, AbstractModel, Device

# These stand directly under their unit's name, whichever part holds them.
_UNIT_LEVEL = ("H", "D", "v_ref", "p_ref", "q_ref")


class Parameter(NamedTuple):
    """A numeric leaf of a model. `kind` is how its field was declared."""

    name: str
    shape: tuple[int, ...]
    kind: str

    @property
    def steppable(self) -> bool:
        """Whether events may change it."""
        return self.kind in ("set_point", "steppable")


class Place(NamedTuple):
    """Where a model stands in its device.

    Attributes:
        slot: The field of the assembly that holds it; empty if it is the whole device.
        rank: Its turn in giving outputs.
        start_rank: Its turn in being initialised.
    """

    slot: str = ""
    rank: int = 0
    start_rank: int = 0


class _Number(NamedTuple):
    shape: tuple[int, ...]


class Part:
    """A model without its numbers, in its place. Equal parts are one object.

    Attributes:
        skeleton: The model with `None` for each parameter.
        choices: The flags in which its units may differ. The skeleton's own values mean nothing.
        modules: The keys of itself and of each Equinox module in it, by the end of their paths.
        digest: The same in every process, or `None` if the model is not the package's own.
    """

    def __init__(self, place: Place, treedef: Any, leaves: tuple[Any, ...]) -> None:
        self.slot, self.rank, self.start_rank = place
        self._treedef, self._leaves = treedef, leaves
        self.skeleton = self.rebuild([None] * len(leaves), {})
        self.choices = tuple(_choices(self.skeleton))
        kinds = {f.name: f.metadata.get("kind", "free") for f in dataclasses.fields(self.skeleton)}
        paths = jax.tree.flatten_with_path(treedef.unflatten(range(len(leaves))))[0]
        self.parameters = tuple(
            Parameter(leaf_name(path), leaf.shape, kinds[path[0].name])
            for (path, _), leaf in zip(paths, leaves, strict=True)
            if isinstance(leaf, _Number)
        )
        self.suffixes = [self.path("", parameter.name) for parameter in self.parameters]
        prefixes = dict.fromkeys(path[:i] for path, _ in paths for i in range(len(path)))
        self.modules = {
            "".join(f".{name}" for name in (self.slot, leaf_name(keys)) if name): keys
            for keys in prefixes
            if (keys or self.slot) and isinstance(inside(self.skeleton, keys), eqx.Module)
        }
        self.digest = structure_digest([place, self.skeleton, self.parameters])

    def rebuild(self, numbers: Iterable[Any], choices: Mapping[str, Any]) -> AbstractModel[Any]:
        rest = iter(numbers)
        model = self._treedef.unflatten(
            next(rest) if isinstance(leaf, _Number) else leaf for leaf in self._leaves
        )
        vars(model).update(choices)
        return model

    def path(self, unit: str, name: str) -> str:
        """Return the path of one of its parameters or states."""
        nested = self.slot and name not in _UNIT_LEVEL
        return f"{unit}.{self.slot}.{name}" if nested else f"{unit}.{name}"


def leaf_name(path: Sequence[Any]) -> str:
    return jax.tree_util.keystr(tuple(path), simple=True, separator=".")


def inside(tree: Any, keys: Sequence[Any]) -> Any:
    """Return the part of a pytree that some keys of a path lead to."""
    for key in keys:
        children = jax.tree.flatten_with_path(tree, is_leaf=lambda x, own=tree: x is not own)[0]
        tree = next(child for (place,), child in children if place == key)
    return tree


def _choices(model: AbstractModel[Any]) -> dict[str, tuple[int, ...]]:
    """Return each flag that only chooses between signals, with the values that it could take.

    A user's subclass has none, since its own methods may test the flag in Python.
    """
    fields = dataclasses.fields(model) if is_ours(type(model)) else ()
    found = {field.name: field.metadata.get("alike", ()) for field in fields}
    return {name: alike for name, alike in found.items() if alike and getattr(model, name) in alike}


_interned = lru_cache(maxsize=4096)(Part)


@lru_cache(maxsize=4096)
def _part(place: Place, treedef: Any, leaves: tuple[Any, ...]) -> tuple[Part, tuple[int, ...]]:
    """Return the part, and the values of its choices."""
    model = treedef.unflatten(range(len(leaves)))
    choices = _choices(model)
    chosen = tuple(int(getattr(model, name)) for name in choices)
    vars(model).update({name: alike[0] for name, alike in choices.items()})
    return _interned(place, jax.tree.structure(model), leaves), chosen


def is_number(x: Any) -> bool:
    if type(x) is float:
        return True
    return x.dtype != bool if eqx.is_array(x) else isinstance(x, Real) and not isinstance(x, bool)


def _models(device: Device) -> Iterator[tuple[Place, Any]]:
    if not isinstance(device, AbstractAssembly):
        yield Place(), device
        return
    for rank, field in enumerate(dataclasses.fields(device)):
        if (model := device._part(field.name)) is not None:
            yield Place(field.name, rank, device.start_order.index(field.name)), model


class Pieces(NamedTuple):
    """A device's parts, the values of each one's choices, and each parameter's value by path."""

    parts: tuple[Part, ...]
    choices: tuple[tuple[int, ...], ...]
    values: dict[str, Any]


def take_apart(unit: str, device: Device) -> Pieces:
    parts, choices, values = [], [], {}
    for place, model in _models(device):
        if not isinstance(model, AbstractModel):
            raise ValueError(
                f"The {place.slot or 'model'} of {unit!r} is {model!r}. Give it an instance of a "
                "model from `jaxgrid.devices`, or of your own `AbstractModel`."
            )
        leaves, treedef = jax.tree.flatten(model)
        numbers, described = [], []
        for i, leaf in enumerate(leaves):
            if is_number(leaf):
                numbers.append(leaf)
                leaf = _Number(getattr(leaf, "shape", ()))
            elif isinstance(leaf, str | complex):
                name = leaf_name(jax.tree.flatten_with_path(model)[0][i][0])
                raise ValueError(
                    f"{unit!r} has {name} = {leaf!r} in its {type(model).__name__}, but a "
                    "parameter must be a real number."
                )
            described.append(leaf)
        part, chosen = _part(place, treedef, tuple(described))
        parts.append(part)
        choices.append(chosen)
        for parameter, suffix, number in zip(part.parameters, part.suffixes, numbers, strict=True):
            if unit + suffix in values:
                raise ValueError(f"Two parts of {unit!r} have a {parameter.name!r}. Rename one.")
            values[unit + suffix] = number
    return Pieces(tuple(parts), tuple(choices), values)
