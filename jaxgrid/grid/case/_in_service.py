"""The part of a case that is in service, with each three-winding transformer as a star."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Int
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ._records import (
    Branch,
    Bus,
    Generator,
    Load,
    Shunt,
    ThreeWindingTransformer,
    Transformer,
    Unit,
)


class _Labelled:
    """A record that stands for a part of another, and is named after that."""

    label: str

    @property
    def name(self) -> str:
        return self.label


@dataclass(frozen=True)
class _StarPoint(_Labelled, Bus):
    pass


@dataclass(frozen=True, kw_only=True)
class _Leg(_Labelled, Transformer):
    label: str


@dataclass(frozen=True, kw_only=True)
class _Demand(_Labelled, Load):
    label: str


@dataclass(frozen=True, kw_only=True)
class _Source(_Labelled, Generator):
    label: str


def island_labels(n_buses: int, ends: Sequence[tuple[int, int]]) -> Int[np.ndarray, " buses"]:
    """Return a number for each bus, which is the same for those that branches join."""
    pairs = np.array(ends, int).reshape(-1, 2)
    graph = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(n_buses, n_buses))
    return connected_components(graph, False)[1]


class InService(NamedTuple):
    """Records in service, in the case's order. Star points follow the case's own buses."""

    buses: list[Bus]
    generators: list[Generator]
    loads: list[Load]
    shunts: list[Shunt]
    branches: list[Branch]
    units: list[Unit]

    def for_flow(self) -> "InService":
        """Return what a power flow solves: each unit as loads, generators and branches."""
        ends = [(f"{u.name}.{k}", t) for u in self.units for k, t in u.terminals.items()]
        sources = [
            _Source(t.bus, v_set=t.v_set, label=f"{name}.source")
            for name, t in ends
            if t.v_set is not None
        ]
        ties = [
            _Leg(t.from_bus, t.to_bus, r=t.r, x=t.x, b=t.b, label=f"{u.name}.tie_{i}")
            for u in self.units
            for i, t in enumerate(u.ties)
        ]
        return self._replace(
            generators=[*self.generators, *sources],
            loads=[*self.loads, *(_Demand(t.bus, p=t.p, q=t.q, label=name) for name, t in ends)],
            branches=[*self.branches, *ties],
            units=[],
        )

    def islands(self) -> list[list[Bus]]:
        position = {bus.number: i for i, bus in enumerate(self.buses)}
        ends = [(position[b.from_bus], position[b.to_bus]) for b in self.for_flow().branches]
        islands: dict[int, list[Bus]] = {}
        for bus, island in zip(self.buses, island_labels(len(position), ends), strict=True):
            islands.setdefault(island, []).append(bus)
        return list(islands.values())


def _legs(t: ThreeWindingTransformer, star: int) -> list[Branch]:
    buses = [str(winding.bus) for winding in t.windings]
    return [
        _Leg(
            w.bus,
            star,
            r=w.r,
            x=w.x,
            ratio=w.ratio,
            shift=w.shift,
            ratings=w.ratings,
            g_from=0 if i else t.g,
            b_from=0 if i else t.b,
            label="_".join(["branch", *buses[i:], *buses[:i], t.circuit]),
        )
        for i, w in enumerate(t.windings)
        if w.in_service
    ]


def is_star_point(bus: str) -> bool:
    return bus.count("_") > 1


def in_service(
    buses: Sequence[Bus],
    generators: Sequence[Generator],
    loads: Sequence[Load],
    shunts: Sequence[Shunt],
    branches: Sequence[Branch | ThreeWindingTransformer],
    units: Sequence[Unit] = (),
) -> InService:
    star, buses = max(bus.number for bus in buses), [bus for bus in buses if bus.in_service]
    energised, closed = {bus.number for bus in buses}, []
    for branch in branches:
        if not branch.in_service:
            continue
        if isinstance(branch, ThreeWindingTransformer):
            star += 1
            if legs := [leg for leg in _legs(branch, star) if leg.from_bus in energised]:
                label = branch.name.replace("branch", "bus", 1)
                buses.append(
                    _StarPoint(star, voltage=branch.voltage, angle=branch.angle, label=label)
                )
                closed += legs
        elif branch.from_bus in energised and branch.to_bus in energised:
            closed.append(branch)
    return InService(
        buses,
        [g for g in generators if g.in_service and g.bus in energised],
        [d for d in loads if d.in_service and d.bus in energised],
        [s for s in shunts if s.in_service and s.bus in energised],
        closed,
        [u for u in units if u.in_service and {t.bus for t in u.terminals.values()} <= energised],
    )


def regulated_bus(generator: Generator) -> int:
    return generator.bus if generator.regulated_bus is None else generator.regulated_bus
