"""Where a system keeps each value and each unknown. Built once for a blueprint, on the host.

Values are `[fixed, live]`; only live ones change during a run. Unknowns are the units' states,
the angle of the network frame, and then the shared ones: the real and the imaginary parts of the
bus voltages, and the frame's speed less 1.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Int

from ..dae._structure import BlockStructure
from ._banks import Bank, is_phasor, make_banks
from ._blueprint import Blueprint, Part, leaf_name
from ._live import is_star_point
from ._packing import Packing
from ._ports import Section

Positions = Int[np.ndarray, "..."]

GENERATOR_INPUTS = {"p": "free", "q": "free", "v_set": "positive", "rating": "positive"}


class Slot(NamedTuple):
    """A parameter's positions among the values, and how it was declared."""

    place: Positions
    kind: str


def scalar_names(tree: Any) -> Iterator[tuple[str, int, tuple[int, ...]]]:
    """Yield the name of each real number in a tree of shapes, its leaf, and its index there."""
    leaf = 0
    for path, node in jax.tree.flatten_with_path(tree, is_leaf=is_phasor)[0]:
        parts = {"_real": node.real, "_imag": node.imag} if is_phasor(node) else {"": node}
        for suffix, part in parts.items():
            for index in np.ndindex(part.shape):
                yield leaf_name(path) + "".join(f"_{i}" for i in index) + suffix, leaf, index
            leaf += 1


class Layout:
    """The index tables of a blueprint.

    Attributes:
        units: The blueprint's, with like ones side by side and generators first.
        position: Each unit's place in `units`, in the blueprint's order.
        parameters: The slot of each path.
        unknown_names: The path of each unknown.
        owner: The unit of each state.
        limited: For each entry of the regime, its unit's place among the active ones.
        remotes: The units that have a second bus.
        targets: For each kind of target, the index by which an event knows each name.
        windings: In a unit's column, the branches that open with it.
        active: The units that have states or several parts, and then the frame.
        passive: The other units, and then a fault at each bus.
    """

    def __init__(self, blueprint: Blueprint) -> None:
        self.blueprint, self.topology = blueprint, blueprint.topology
        self.base_speed = 2 * math.pi * blueprint.frequency
        first_seen: dict[tuple[Part, ...], int] = {}
        for unit in blueprint.units:
            first_seen.setdefault(unit.parts, len(first_seen))
        self.units = units = sorted(
            blueprint.units,
            key=lambda u: (u.kind != "generator", [p.slot for p in u.parts], first_seen[u.parts]),
        )
        place = {unit.name: i for i, unit in enumerate(units)}
        self.position = {unit.name: place[unit.name] for unit in blueprint.units}
        self.n_buses, self.n_generators = len(self.topology.buses), len(self.topology.generators)
        self.bus = np.array([unit.bus for unit in units])
        self.remotes = np.array([i for i, u in enumerate(units) if u.remote is not None], int)
        self.remote_bus = np.array([units[i].remote for i in self.remotes], int)

        self.fixed, self.live, self.local = Packing(), Packing(), Packing()
        self.input_fields = {name: self.fixed.add(self.n_generators) for name in GENERATOR_INPUTS}
        self.guess = self.fixed.indices[self.fixed.add(2, self.n_buses)]
        self.initial_speed = self.fixed.indices[self.fixed.add()]
        self.may_widen = self.fixed.indices[self.fixed.add()]
        self.online_field = self.live.add(len(units))
        self.first_online = int(self.live.indices[self.online_field][0])
        self.fault_field = self.live.add(2, self.n_buses)
        self.banks = make_banks(units, self.base_speed, self.fixed, self.live, self.local)
        self.starting_banks = sorted(self.banks, key=lambda bank: bank.part.start_rank)
        self.n_states = self.frame_angle = self.local.size
        self.local.add(1)
        self.n_values = self.fixed.size + self.live.size
        self.parameters = self._name_parameters()
        self.unknown_names, self.owner = self._name_unknowns()
        self.active, self.passive = self._sections()
        limited = [bank.units for bank in self.banks if bank.results["dynamics"][1] is not None]
        self.limited = np.searchsorted(self.active.units, np.concatenate([[], *limited]))
        self.structure = BlockStructure(
            (self.active.elements, self.active.targets),
            (self.passive.elements, self.passive.targets),
            2 * self.n_buses + 1,
            pairs=np.arange(2 * self.n_buses).reshape(2, -1).T,
            singular=any(bank.constrained for bank in self.banks),
        )
        self.targets = {
            "generator": {name: place[name] for name, _ in self.topology.generators},
            "branch": {name: place[name] for name, _, _ in self.topology.branches},
            "bus": {name: len(units) + i for i, name in enumerate(self.topology.buses)},
        }
        self.windings = self._group_windings()

    def with_role(self, role: str) -> list[Bank]:
        return [bank for bank in self.banks if bank.part.skeleton.role == role]

    def slots(self, bank: Bank, name: str) -> Positions:
        """Return the positions among the values of one of a bank's parameters."""
        for parameter, field in zip(bank.part.parameters, bank.fields, strict=True):
            if parameter.name == name:
                if parameter.live:
                    return self.fixed.size + self.live.indices[field]
                return self.fixed.indices[field]
        raise KeyError(name)

    def _group_windings(self) -> Positions:
        stars: dict[int, list[int]] = {}
        for name, _, far in self.topology.branches:
            if is_star_point(self.topology.buses[far]):
                stars.setdefault(far, []).append(self.position[name])
        windings = np.tile(np.arange(len(self.units)), (3 if stars else 1, 1))
        for legs in stars.values():
            windings[:, legs] = np.resize(legs, (3, 1))
        return windings

    def _name_parameters(self) -> dict[str, Slot]:
        by_unit: list[dict[str, Slot]] = [{} for _ in self.units]
        for (name, _), regulating in zip(
            self.topology.generators, self.topology.regulating, strict=True
        ):
            i = self.position[name]
            for key, kind in GENERATOR_INPUTS.items():
                if key != ("q" if regulating else "v_set"):
                    index = self.fixed.indices[self.input_fields[key]][i]
                    by_unit[i][f"{name}.{key}"] = Slot(index, kind)
        for bank in self.banks:
            for parameter in bank.part.parameters:
                for i, index in zip(bank.units, self.slots(bank, parameter.name), strict=True):
                    path = bank.part.path(self.units[i].name, parameter.name)
                    if path in by_unit[i]:
                        raise ValueError(
                            f"{path!r} would name both a power-flow input and a parameter of "
                            f"{type(bank.part.skeleton).__name__}. Rename the parameter."
                        )
                    by_unit[i][path] = Slot(index, parameter.kind)
        return {path: slot for i in self.position.values() for path, slot in by_unit[i].items()}

    def _name_unknowns(self) -> tuple[list[str], Positions]:
        names, owner = [""] * self.n_states, np.zeros(self.n_states, int)
        for bank in self.banks:
            for name, leaf, index in scalar_names(bank.state):
                places = self.local.indices[bank.state_fields[leaf]][:, *index]
                owner[places] = bank.units
                for i, place in zip(bank.units, places, strict=True):
                    names[place] = bank.part.path(self.units[i].name, name)
        voltages = [
            f"{bus}.voltage_{part}" for part in ("real", "imag") for bus in self.topology.buses
        ]
        return [*names, "frame.angle", *voltages, "frame.speed"], owner

    def _sections(self) -> tuple[Section, Section]:
        states: list[list[int]] = [[] for _ in self.units]
        for state, unit in enumerate(self.owner):
            states[unit].append(state)
        passive = [
            bank
            for bank in self.banks
            if bank.state is None and all(len(self.units[i].parts) == 1 for i in bank.units)
        ]
        active, n = [bank for bank in self.banks if bank not in passive], self.n_buses
        frame, faults = (
            ([self.frame_angle], np.array([[2 * n]])),
            ([], np.arange(2 * n).reshape(2, n)),
        )
        return Section(active, self.units, states, n, frame), Section(
            passive, self.units, states, n, faults
        )


@lru_cache(maxsize=64)
def layout_of(blueprint: Blueprint) -> Layout:
    """Return one `Layout` for equal blueprints: JAX's caches tell layouts apart by identity."""
    return Layout(blueprint)
