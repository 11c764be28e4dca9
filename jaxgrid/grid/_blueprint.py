"""All of a system except its values. Systems with equal blueprints share compiled code."""

import dataclasses
from collections.abc import Sequence
from numbers import Real
from typing import Any, Literal, NamedTuple

import equinox as eqx
import jax
import numpy as np

from ..devices._model import AbstractAssembly, AbstractModel, Device

# These stand directly under their unit's name, whichever part holds them.
_UNIT_LEVEL = ("H", "D", "v_ref", "p_ref", "q_ref")


class Parameter(NamedTuple):
    """A numeric leaf of a model. `kind` is how its field was declared."""

    name: str
    shape: tuple[int, ...]
    kind: str

    @property
    def live(self) -> bool:
        """Whether events may change it."""
        return self.kind in ("set_point", "steppable")


class Part(NamedTuple):
    """A model without its numbers, and its place in its device.

    Attributes:
        slot: The field of the assembly that holds it; empty if it is the whole device.
        rank: Its turn in giving outputs.
        start_rank: Its turn in being initialised.
        skeleton: The model with `None` for each parameter.
    """

    slot: str
    rank: int
    start_rank: int
    skeleton: AbstractModel[Any]
    treedef: Any
    parameters: tuple[Parameter, ...]

    def rebuild(self, leaves: Sequence[Any]) -> AbstractModel[Any]:
        return eqx.combine(jax.tree.unflatten(self.treedef, leaves), self.skeleton)

    def path(self, unit: str, name: str) -> str:
        """Return the path of one of its parameters or states."""
        return (
            f"{unit}.{self.slot}.{name}"
            if self.slot and name not in _UNIT_LEVEL
            else f"{unit}.{name}"
        )


class Unit(NamedTuple):
    """A device in service. `bus` and `remote` are positions among the buses."""

    name: str
    kind: Literal["generator", "load", "shunt", "branch"]
    bus: int
    remote: int | None
    parts: tuple[Part, ...]


class Topology(NamedTuple):
    """What a power flow needs besides values: names, and each record's position among the buses.

    Attributes:
        regulated: The bus that each generator regulates, if it is `regulating`.
    """

    buses: tuple[str, ...]
    slack: tuple[bool, ...]
    generators: tuple[tuple[str, int], ...]
    regulating: tuple[bool, ...]
    regulated: tuple[int, ...]
    q_weights: tuple[float, ...]
    by_dispatch: bool
    loads: tuple[tuple[str, int], ...]
    shunts: tuple[tuple[str, int], ...]
    branches: tuple[tuple[str, int, int], ...]


class Blueprint(NamedTuple):
    topology: Topology
    units: tuple[Unit, ...]
    base_power: float
    frequency: float


def _is_number(x: Any) -> bool:
    return x.dtype != bool if eqx.is_array(x) else isinstance(x, Real) and not isinstance(x, bool)


def leaf_name(path: Sequence[Any]) -> str:
    return jax.tree_util.keystr(tuple(path), simple=True, separator=".")


def take_apart(unit: str, device: Device) -> tuple[tuple[Part, ...], dict[str, Any]]:
    """Return a device's parts, and the value of each parameter by path."""
    if isinstance(device, AbstractAssembly):
        slots = [field.name for field in dataclasses.fields(device)]
        filled = [
            device.stand_in(s) if getattr(device, s) is None else getattr(device, s) for s in slots
        ]
        models = [
            (slot, rank, device.start_order.index(slot), model)
            for rank, (slot, model) in enumerate(zip(slots, filled, strict=True))
            if model is not None
        ]
    else:
        models = [("", 0, 0, device)]
    parts, values = [], {}
    for slot, rank, start_rank, model in models:
        if not isinstance(model, AbstractModel):
            raise ValueError(
                f"The {slot or 'model'} of {unit!r} is {model!r}. Give it an instance of a model "
                "from `jaxgrid.devices`, or of your own `AbstractModel`."
            )
        kinds = {f.name: f.metadata.get("kind", "free") for f in dataclasses.fields(model)}
        numbers, skeleton = eqx.partition(model, _is_number)
        for path, leaf in jax.tree.flatten_with_path(skeleton)[0]:
            if isinstance(leaf, str | complex):
                raise ValueError(
                    f"{unit!r} has {leaf_name(path)} = {leaf!r} in its {type(model).__name__}, "
                    "but a parameter must be a real number."
                )
        leaves, treedef = jax.tree.flatten_with_path(numbers)
        parameters = tuple(
            Parameter(leaf_name(path), np.shape(leaf), kinds[path[0].name]) for path, leaf in leaves
        )
        part = Part(slot, rank, start_rank, skeleton, treedef, parameters)
        parts.append(part)
        for parameter, (_, leaf) in zip(parameters, leaves, strict=True):
            name = part.path(unit, parameter.name)
            if name in values:
                raise ValueError(f"Two parts of {unit!r} have a {parameter.name!r}. Rename one.")
            values[name] = leaf
    return tuple(parts), values
