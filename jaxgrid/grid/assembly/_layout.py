"""Where a system keeps each value and each unknown. Built once for a blueprint, on the host.

Unknowns are the units' states, the angle of the network frame, and then the shared ones: the real
and the imaginary parts of the bus voltages, and the frame's speed less 1.
"""

import math
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np

from ...common import matches
from ...compiling import structure_digest
from ...dae._structure import BlockStructure
from ...devices._parts import Part
from ...devices._phasor import Phasor
from ..case import is_star_point
from ._banks import Bank, Banks
from ._packing import Packing
from ._paths import Positions, Values
from ._ports import Section, Terminals
from ._units import Blueprint


class Layout:
    """The index tables of a blueprint.

    Attributes:
        units: The blueprint's, with like ones side by side and generators first.
        position: Each unit's place in `units`, in the blueprint's order.
        bus: The bus of each unit's first terminal.
        terminals: For each prefix of a terminal, the units that have one and its bus in each.
        local: The fields of the states and of the frame's angle.
        unknown_names: The path of each unknown.
        owner: The unit of each state.
        zeroed: Which states are zero while their unit is out of service.
        limited: For each entry of the regime, its unit's place among the active ones.
        targets: For each kind of target, the index by which an event knows each name.
        loads: Likewise for the loads.
        windings: In a unit's column, the branches that open with it.
        active: The units that have states or several parts, and then the frame.
        passive: The other units, and then a fault at each bus.
    """

    def __init__(self, blueprint: Blueprint) -> None:
        self.blueprint, self.topology = blueprint, blueprint.topology
        self.base_speed = 2 * math.pi * blueprint.frequency
        ranks: dict[tuple[Part, ...], Any] = {}
        for unit in blueprint.units:
            if unit.parts not in ranks:
                ranks[unit.parts] = [part.slot for part in unit.parts], len(ranks)
        self.units = units = sorted(
            blueprint.units, key=lambda unit: (unit.kind != "generator", ranks[unit.parts])
        )
        place = {unit.name: i for i, unit in enumerate(units)}
        self.position = {unit.name: place[unit.name] for unit in blueprint.units}
        generators = [unit.name for unit in blueprint.units if unit.kind == "generator"]
        self.n_buses, self.n_generators = len(self.topology.buses), len(generators)
        self.bus = np.array([unit.terminals[0][1] for unit in units])
        ends: dict[str, list[tuple[int, int]]] = {}
        for i, unit in enumerate(units):
            for prefix, bus in unit.terminals:
                ends.setdefault(prefix, []).append((i, bus))
        self.terminals = {prefix: Terminals(*np.array(ends[prefix]).T) for prefix in sorted(ends)}

        self.banks = Banks(units, self.base_speed, blueprint)
        self.values, self.local = Values(blueprint, units, self.banks), Packing()
        self.banks.online = self.values.online
        for bank in self.banks:
            shapes = [leaf.shape for leaf in bank.leaves["start"]]
            bank.state_fields = [self.local.add(len(bank.units), *shape) for shape in shapes]
        self.n_states = self.frame_angle = self.local.size
        self.local.add(1)
        self.unknown_names, self.owner = self._name_unknowns()
        zeroed = [i for bank in self.banks if bank.model.zero_when_open for i in bank.units]
        self.zeroed = np.isin(self.owner, zeroed)
        self.active, self.passive = self._sections()
        limited = [bank.units for bank in self.banks if bank.leaves["regime"]]
        self.limited = np.searchsorted(self.active.units, np.concatenate([[], *limited]))
        masses = [(bank, leaf) for bank in self.banks for leaf in bank.leaves["mass"]]
        self.has_capacitors = any(not bank.fields_of(leaf.name) for bank, leaf in masses)
        self.structure = BlockStructure(
            (self.active.elements, self.active.targets),
            (self.passive.elements, self.passive.targets),
            2 * self.n_buses + 1,
            pairs=np.arange(2 * self.n_buses).reshape(2, -1).T,
            singular=any(leaf.zero for _, leaf in masses),
        )
        opened = [unit.name for unit in blueprint.units if unit.kind in ("branch", "other")]
        self.targets = {
            "generator": {name: place[name] for name in generators},
            "branch": {name: place[name] for name in opened},
            "bus": {name: len(units) + i for i, name in enumerate(self.topology.buses)},
        }
        self.loads = {
            unit.name: place[unit.name] for unit in blueprint.units if unit.kind == "load"
        }
        self.windings = self._group_windings()

    @cached_property
    def digest(self) -> str | None:
        """The same in every process. A user's model counts by the operations that it traces to."""

        def described(bank: Bank) -> Any:
            model, groups = bank.model, self.banks.traces(bank).values()
            traits = model.rotating, model.internal, model.role, model.zero_when_open, model.tallies
            formulas = [x.digest() for x in dict.fromkeys(group.formula for group in groups)]
            return (
                bank.part.suffixes,
                bank.part.parameters,
                traits,
                bank.leaves,
                bank.limits,
                formulas,
            )

        units = [unit._replace(parts=()) for unit in self.blueprint.units]
        banks = [
            (bank.units.tolist(), bank.part.start_rank, bank.part.digest or described(bank))
            for bank in self.banks
        ]
        return structure_digest([self.blueprint._replace(units=units), banks])

    @cached_property
    def tallies(self) -> Positions:
        """The unknowns that only accumulate, as their models declare."""
        fields = [
            field
            for bank in self.banks
            for leaf, field in zip(bank.leaves["start"], bank.state_fields, strict=True)
            if any(matches(pattern, [leaf.name]) for pattern in bank.model.tallies)
        ]
        return np.concatenate([np.zeros(0, int), *(self.local.indices[f].ravel() for f in fields)])

    def with_role(self, role: str) -> list[Bank]:
        return [bank for bank in self.banks if bank.model.role == role]

    def voltage(self, y: Any) -> Phasor:
        """Return the bus voltages among the unknowns."""
        return Phasor(*y[self.local.size : -1].reshape(2, self.n_buses))

    def _group_windings(self) -> Positions:
        stars: dict[int, list[int]] = {}
        for name, _, far in self.topology.branches:
            if is_star_point(self.topology.buses[far]):
                stars.setdefault(far, []).append(self.position[name])
        windings = np.tile(np.arange(len(self.units)), (3 if stars else 1, 1))
        for legs in stars.values():
            windings[:, legs] = np.resize(legs, (3, 1))
        return windings

    def _name_unknowns(self) -> tuple[list[str], Positions]:
        names, owner = [""] * self.n_states, np.zeros(self.n_states, int)
        for bank in self.banks:
            for leaf, field in zip(bank.leaves["start"], bank.state_fields, strict=True):
                for name, index in leaf.scalars():
                    places, suffix = self.local.indices[field][:, *index], bank.part.path("", name)
                    owner[places] = bank.units
                    for i, place in zip(bank.units.tolist(), places.tolist(), strict=True):
                        names[place] = self.units[i].name + suffix
        voltages = [
            f"{bus}.voltage_{part}" for part in ("real", "imag") for bus in self.topology.buses
        ]
        return [*names, "frame.angle", *voltages, "frame.speed"], owner

    def _sections(self) -> tuple[Section, Section]:
        states: list[list[int]] = [[] for _ in self.units]
        for state, unit in enumerate(self.owner.tolist()):
            states[unit].append(state)
        passive = [
            bank
            for bank in self.banks
            if not (bank.leaves["start"] or bank.leaves["regime"])
            and all(len(self.units[i].parts) == 1 for i in bank.units)
        ]
        active, n = [bank for bank in self.banks if bank not in passive], self.n_buses
        section = partial(Section, self.banks, self.units, self.terminals, states, n)
        frame, faults = np.array([[2 * n]]), np.arange(2 * n).reshape(2, n)
        return section(active, [self.frame_angle], frame), section(passive, [], faults)


@lru_cache(maxsize=64)
def layout_of(blueprint: Blueprint) -> Layout:
    """Return one `Layout` for equal blueprints: JAX's caches tell layouts apart by identity."""
    return Layout(blueprint)
