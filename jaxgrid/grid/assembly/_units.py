"""A case's records as units. To the assembler each is the same: a model with terminals on buses."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from ...devices._loads import StaticLoad
from ...devices._model import Device
from ...devices._network import DynamicLine, StaticBranch, StaticShunt
from ...devices._parts import Part, take_apart
from ..case import Generator, InService, Line, Load, Shunt, Transformer
from ..flow import Topology

Kind: TypeAlias = Literal["generator", "load", "shunt", "branch", "other"]

_LOAD_PARTS = ("p_current", "q_current", "p_impedance", "q_impedance")
_BRANCH_ENDS = ("g_from", "b_from", "g_to", "b_to")


class AssembledUnit(NamedTuple):
    """A unit without its numbers.

    Attributes:
        kind: That of its record, which decides how the power flow and events know it.
        terminals: The prefix of each one's signals, and its position among the buses.
        choices: The values of each part's choices.
        inputs: The values of its record that the power flow reads and its model does not hold.
        metered: A branch whose flow it measures, and at which end. Its buses are the terminals
            `near_` and `far_`.
    """

    name: str
    kind: Kind
    terminals: tuple[tuple[str, int], ...]
    parts: tuple[Part, ...]
    choices: tuple[tuple[int, ...], ...]
    inputs: tuple[str, ...]
    metered: tuple[str, int] | None = None


class Blueprint(NamedTuple):
    """All of a system except its values. Systems with equal blueprints share compiled code.

    Attributes:
        off_nominal: Whether the frequency that it starts at is a parameter.
    """

    topology: Topology
    units: tuple[AssembledUnit, ...]
    base_power: float
    frequency: float
    off_nominal: bool


def _if_any(record: Any, names: tuple[str, ...]) -> tuple[str, ...]:
    return names if any(getattr(record, name) for name in names) else ()


def _inputs(record: Any) -> tuple[str, ...]:
    """Return the attributes of a record that are parameters of the power flow."""
    if isinstance(record, Generator):
        return "p", "q" if record.v_set is None else "v_set", "rating"
    if isinstance(record, Load):
        return "p", "q", *_if_any(record, _LOAD_PARTS)
    if isinstance(record, Shunt):
        return "g", "b"
    tap = ("ratio", "shift") if isinstance(record, Transformer) else ()
    return "r", "x", "b", *tap, *_if_any(record, _BRANCH_ENDS)


def _usual_model(record: Any, values: dict[str, Any], loads: dict, lines: str) -> Device:
    """Return the model of a record that has none. It holds the record's values itself."""
    if isinstance(record, Load):
        return StaticLoad(**values, **loads)
    if isinstance(record, Shunt):
        return StaticShunt(**values)
    if lines == "static" or not isinstance(record, Line) or record.static:
        return StaticBranch(**values)
    if _BRANCH_ENDS[0] in values:
        raise ValueError(
            f"{record.name!r} has an admittance at one end, which a dynamic line lacks. Give "
            "it `static=True`, or move the admittance to a `Shunt`."
        )
    return DynamicLine(**values)


def _prefixes(name: str, model: Device, count: int) -> list[str]:
    """Return what the signals of each of a record's `count` buses start with."""
    names = getattr(model, "terminals", ())
    if isinstance(names, str):
        raise ValueError(f"Write the `terminals` of {type(model).__name__} as ({names!r},).")
    if len(names) > count:
        raise ValueError(
            f"The model of {name!r} has the terminals {list(names)}, but the record has {count} "
            f"bus{'es' * (count > 1)}. Put it in a `jg.Unit`."
        )
    return [f"{terminal}." for terminal in names] + ["", "remote_"][len(names) : count]


def _described(grid: InService) -> Iterator[tuple[Any, Kind, list[int], dict[str, Any]]]:
    """Yield each record with its kind, its buses and its inputs."""
    kinds: list[tuple[Kind, Sequence[Any], tuple[str, ...]]] = [
        ("generator", grid.generators, ("bus", "remote_bus")),
        ("load", grid.loads, ("bus",)),
        ("shunt", grid.shunts, ("bus",)),
        ("branch", grid.branches, ("from_bus", "to_bus")),
    ]
    for kind, records, ends in kinds:
        for record in records:
            buses = [bus for end in ends if (bus := getattr(record, end)) is not None]
            yield record, kind, buses, {key: getattr(record, key) for key in _inputs(record)}
    for unit in grid.units:
        terminals = {name: unit.terminals[name] for name in unit.model.terminals}  # pyright: ignore[reportOptionalMemberAccess]
        inputs = {f"{name}.{k}": getattr(t, k) for name, t in terminals.items() for k in "pq"}
        held = {name: t.v_set for name, t in terminals.items() if t.v_set is not None}
        inputs |= {f"{name}.source.v_set": v_set for name, v_set in held.items()}
        inputs |= {f"tie_{i}.{k}": getattr(t, k) for i, t in enumerate(unit.ties) for k in "rxb"}
        yield unit, "other", [t.bus for t in terminals.values()], inputs


def _metered(g: Generator, grid: InService, lines: str) -> tuple[Any, int]:
    """Return a generator's metered branch, and 1 if it is measured at its second bus."""
    for b in grid.branches:
        names = b.name, f"branch_{b.to_bus}_{b.from_bus}_{b.circuit}"
        static = lines == "static" or not isinstance(b, Line) or b.static
        if g.metered_branch in names and b.model is None and static:
            return b, names.index(g.metered_branch)
    raise ValueError(
        f"{g.name}.metered_branch is {g.metered_branch!r}, which is no static branch in service "
        "without a model of its own. Name a branch that is static, is in service and has no "
        "`model`."
    )


def units_of(
    grid: InService, loads: dict[str, Any], lines: str
) -> tuple[tuple[AssembledUnit, ...], dict[str, Any]]:
    """Return the units, and their numbers by path. `loads` holds the fields of a `StaticLoad`."""
    at = {bus.number: i for i, bus in enumerate(grid.buses)}
    units, numbers = [], {}
    for record, kind, buses, inputs in _described(grid):
        name, model = record.name, record.model
        if buses[-1] not in at:
            raise ValueError(f"{name}.remote_bus is {buses[-1]}, which is out of service.")
        if model is None:
            model, inputs = _usual_model(record, inputs, loads, lines), {}
        parts, choices, values = take_apart(name, model)
        for key, value in inputs.items():
            if (path := f"{name}.{key}") in values:
                holder = next(part for part in parts if f".{key}" in part.suffixes)
                raise ValueError(
                    f"{path!r} would name both a power-flow input and a parameter of "
                    f"{type(holder.skeleton).__name__}. Rename the parameter."
                )
            values[path] = value
        prefixes = _prefixes(name, model, len(buses))
        terminals = tuple(zip(prefixes, (at[bus] for bus in buses), strict=True))
        metered = None
        if getattr(record, "metered_branch", None) is not None:
            branch, end = _metered(record, grid, lines)
            ends = (branch.from_bus, branch.to_bus)[:: 1 - 2 * end]
            terminals += ("near_", at[ends[0]]), ("far_", at[ends[1]])
            metered = branch.name, end
        units.append(AssembledUnit(name, kind, terminals, parts, choices, tuple(inputs), metered))
        numbers.update(values)
    return tuple(units), numbers
