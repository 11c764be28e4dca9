"""The parts of all units, grouped by type, and the signals that pass between them.

A *bank* is one type of part in one slot, and is evaluated for all its units at once. Compile time
then grows with the number of model types, not with the number of units or of their combinations.
"""

import json
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int

from ...compiling import STORE
from ...devices._model import MissingSignalError
from ...devices._parts import Part
from ...devices._phasor import Phasor
from ._contract import check_contract, check_state
from ._tracing import Leaf, Method, Traced, trace
from ._units import AssembledUnit

Units: TypeAlias = Int[np.ndarray, " units"]
Traces: TypeAlias = dict[str, Traced]
# A leaf of a bank's state, or a leaf of one of the network's signals.
Need: TypeAlias = "tuple[Bank | str, int]"

_METHODS: dict[Method, str] = {"start": "initialize", "early": "outputs", "late": "dynamics"}
STARTING = ("start", "set_point", "handed", "limit")


class Bank:
    """All parts of one type in one slot.

    Attributes:
        units: The positions of their units, and `has` the same as a mask.
        choices: The value of each of the part's choices in each unit.
        leaves: By group, what one part returns.
        limits: The quantity, and the lower and the upper parameter, of each leaf of `limit`.
        fields: For each parameter, its field among the fixed or among the varying values.
        state_fields: For each leaf of the state, its field among the local unknowns.
    """

    def __init__(self, part: Part, members: Mapping[int, tuple[int, ...]], n_units: int) -> None:
        self.part, self.model, self.units = part, part.skeleton, np.array(list(members))
        self.has = np.isin(np.arange(n_units), self.units)
        self.choices = np.array(list(members.values()), np.int32).T
        self.leaves: dict[str, list[Leaf]] = {}
        self.limits: list[tuple[str, str | None, str | None]] = []
        self.fields: list[int] = []
        self.state_fields: list[int] = []

    def positions(self, group: str, name: str) -> list[int]:
        """Return which leaves of a group belong to a name."""
        return [i for i, leaf in enumerate(self.leaves[group]) if leaf.name == name]

    def fields_of(self, state: str) -> list[int]:
        """Return the fields of a state: one for an array, two for a phasor, or none."""
        return [self.state_fields[i] for i in self.positions("start", state)]


class Banks(Sequence[Bank]):
    """The banks of some units, in the order in which they give their outputs.

    Attributes:
        starting: The same in the order in which they are initialised.
        metered: For each unit that measures a branch, that one's position and the end.
        online: The varying field that tells which units are in service.
    """

    def __init__(self, units: Sequence[AssembledUnit], base_speed: float, structure: Any) -> None:
        """Group and describe the parts. `structure` stands for the units in the store."""
        self._units, self._base_speed, self.online = units, base_speed, 0
        place = {unit.name: i for i, unit in enumerate(units)}
        self.metered = {
            i: (place[u.metered[0]], u.metered[1]) for i, u in enumerate(units) if u.metered
        }
        members: dict[Part, dict[int, tuple[int, ...]]] = {}
        for position, unit in enumerate(units):
            for part, choices in zip(unit.parts, unit.choices, strict=True):
                members.setdefault(part, {})[position] = choices
        banks = [Bank(part, found, len(units)) for part, found in members.items()]
        self._banks = sorted(banks, key=lambda bank: bank.part.rank)
        self.starting = sorted(self._banks, key=lambda bank: bank.part.start_rank)
        self._traces: dict[Any, dict[Bank, Traces]] = {}
        self._needs: dict[Any, frozenset[Need]] = {}
        described = STORE.kept(("banks", structure), self._described) or self._described()
        for bank, (groups, limits) in zip(self, json.loads(described), strict=True):
            bank.leaves = {group: [Leaf(*leaf) for leaf in rows] for group, rows in groups.items()}
            bank.limits = limits

    def __getitem__(self, i: Any) -> Any:
        return self._banks[i]

    def __len__(self) -> int:
        return len(self._banks)

    def _described(self) -> bytes:
        def described(traces: Traces) -> Any:
            limits = [(x.quantity, x.lower, x.upper) for x in traces["limit"].shapes]
            return {"regime": []} | {group: x.leaves for group, x in traces.items()}, limits

        return json.dumps([described(self.traces(bank)) for bank in self]).encode()

    def traces(self, bank: Bank) -> Traces:
        """Return a bank's groups, in the precision that JAX now computes in."""
        if (precision := jnp.result_type(float)) not in self._traces:
            self._traces[precision] = self._trace_all()
        return self._traces[precision][bank]

    def _trace_all(self) -> dict[Bank, Traces]:
        found: dict[Bank, Traces] = {bank: {} for bank in self}
        started, running = _Offer(self._units, True), _Offer(self._units, False)

        def add(bank: Bank, method: Method, offer: _Offer) -> Traces:
            choices = tuple(tuple(np.unique(values).tolist()) for values in bank.choices)
            state = None if method == "start" else found[bank]["start"].shapes
            try:
                given = offer.signals(bank)
                found[bank] |= trace(bank.part, choices, self._base_speed, method, state, given)
            except MissingSignalError as error:
                (signal,) = error.args
                unit = self._units[offer.first_without(signal, bank)].name
                raise ValueError(
                    f"{type(bank.model).__name__}.{_METHODS[method]} of {unit!r} reads the signal "
                    f"{signal!r}, which no part before it gives. Add a part that outputs this "
                    "signal, or choose compatible parts."
                ) from None
            return found[bank]

        for bank in self.starting:
            started.give(bank.has, add(bank, "start", started)["handed"].shapes)
            check_state(bank.part, found[bank]["start"].shapes)
        for bank in self:
            running.give(bank.has, add(bank, "early", running)["output"].shapes)
        for bank in self:
            terminals = {prefix for i in bank.units for prefix, _ in self._units[i].terminals}
            check_contract(bank.part, add(bank, "late", running), terminals)
        for i, unit in enumerate(self._units):
            currents = [f"{prefix}injection" for prefix, _ in unit.terminals]
            if not any(running.reaches(name)[i] for name in currents):
                raise ValueError(
                    f"The model of {unit.name!r} has no output {currents[0]!r}, so it is a part "
                    "and not a whole device. Put it in a `SynchronousGenerator` or an `Inverter`."
                )
        return found

    def givers(
        self, name: str, units: Units, reader: Bank | None, group: str
    ) -> tuple[list[tuple[Bank, Units]], Units]:
        """Return the banks from which some units take a signal, and the units that are left.

        A start and an output see the parts before their own, and other groups see all. The last
        part to give a name counts.
        """
        starts = group in STARTING
        banks, given = (self.starting, "handed") if starts else (self._banks, "output")
        if reader is not None and (starts or group == "output"):
            banks = banks[: banks.index(reader)]
        found = []
        for bank in reversed(banks):
            if bank.positions(given, name) and (has := bank.has[units]).any():
                found.append((bank, units[has]))
                units = units[~has]
        return found[::-1], units

    def needs(self, bank: Bank, group: str, position: int, units: Units) -> frozenset[Need]:
        """Return what one of a bank's results can depend on, in some of its units."""
        leaf = bank.leaves[group][position]
        own = frozenset((bank, i) for i in leaf.states)
        return own.union(*(self.signal_needs(*x, units, bank, group) for x in leaf.signals))

    def signal_needs(
        self, name: str, j: int, units: Units, reader: Bank | None = None, group: str = "rate"
    ) -> frozenset[Need]:
        """Return the same for a leaf of a signal."""
        key = name, j, units.tobytes(), reader if group == "output" else None
        if key not in self._needs:
            givers, rest = self.givers(name, units, reader, group)
            needs = (self.needs(b, "output", b.positions("output", name)[j], u) for b, u in givers)
            self._needs[key] = frozenset([(name, j)] * bool(len(rest))).union(*needs)
        return self._needs[key]


class _Offer:
    """The signals that have been given so far: the units that have each, and its shapes."""

    def __init__(self, units: Sequence[AssembledUnit], starting: bool) -> None:
        self._given: dict[str, list[tuple[np.ndarray, Any]]] = {}
        self._nobody = np.zeros(len(units), bool)
        scalar: Any = jax.ShapeDtypeStruct((), float)
        self.give(~self._nobody, {"frame_speed": scalar, "rating": scalar})
        prefixes = [dict(unit.terminals) for unit in units]
        for prefix in set().union(*prefixes):
            names = [f"{prefix}voltage", *[f"{prefix}injection"] * starting]
            has = np.array([prefix in own for own in prefixes])
            names += [f"{prefix}admittance"] * (prefix in ("near_", "far_"))
            self.give(has, dict.fromkeys(names, Phasor(scalar, scalar)))

    def give(self, has: np.ndarray, signals: Mapping[str, Any]) -> None:
        for name, shapes in signals.items():
            self._given.setdefault(name, []).append((has, shapes))

    def reaches(self, name: str) -> np.ndarray:
        return reduce(np.logical_or, (has for has, _ in self._given.get(name, ())), self._nobody)

    def first_without(self, name: str, bank: Bank) -> int:
        return bank.units[self.reaches(name)[bank.units].argmin()]

    def signals(self, bank: Bank) -> dict[str, Any]:
        """Return the shapes of each signal that all units of a bank have."""
        return {
            name: next(shapes for has, shapes in reversed(givings) if has[bank.units[0]])
            for name, givings in self._given.items()
            if self.reaches(name)[bank.units].all()
        }
