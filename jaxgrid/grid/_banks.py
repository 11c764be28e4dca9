"""Evaluating each type of model once, over all the units that use it.

A *bank* is one type of part in one slot. Compile time then grows with the number of model types,
not with the number of units or of their combinations of machine, exciter and governor.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from .._errors import is_known
from ..dae._indexing import take
from ..devices._model import AbstractModel, MissingSignalError, Signals
from ..devices._phasor import Phasor
from ._blueprint import Part, Unit
from ._dependence import Needs, follow
from ._packing import Packing

Units = Int[np.ndarray, " units"]
Fields = Sequence[Array]


def is_phasor(x: Any) -> bool:
    return isinstance(x, Phasor)


def _real_arrays(tree: Any) -> Any:
    """Return `tree` with complex numbers as phasors, and all numbers as float arrays."""
    tree = jax.tree.map(lambda x: Phasor(x.real, x.imag) if jnp.iscomplexobj(x) else x, tree)
    return jax.tree.map(lambda x: jnp.asarray(x, float), tree)


def _invoke(model: AbstractModel[Any], method: str, x: Any, signals: Signals) -> Any:
    if method == "initialize":
        start = model.initialize(signals)
        return _real_arrays(
            (start.state, dict(start.set_points), dict(start.signals), start.limits)
        )
    if method == "dynamics":
        rates, regime = model._dynamics_and_regime(x, signals)
        return _real_arrays(rates), regime
    result = model.mass() if method == "mass" else getattr(model, method)(x, signals)
    return _real_arrays(dict(result) if isinstance(result, Mapping) else result)


class Router:
    """The signals of all units, passed from the banks that give them to those that read them."""

    def __init__(self, n_units: int) -> None:
        self._n_units = n_units
        self._given: dict[str, list[tuple[Units, Any]]] = {}

    def give(self, units: Units, signals: Mapping[str, Any]) -> None:
        for name, value in signals.items():
            self._given.setdefault(name, []).append((units, value))

    def _sources(self, name: str, units: Units) -> Units:
        """Return which giving of `name` each of `units` last had, or -1."""
        source = np.full(self._n_units, -1)
        for i, (givers, _) in enumerate(self._given.get(name, ())):
            source[givers] = i
        return source[units]

    def lacking(self, name: str, units: Units) -> Units:
        return units[self._sources(name, units) < 0]

    def examples(self, units: Units) -> dict[str, Any]:
        """Return a giving of each signal that all of `units` have."""
        sources = {name: self._sources(name, units) for name in self._given}
        return {name: self._given[name][s[0]][1] for name, s in sources.items() if s.min() >= 0}

    def fetch(self, name: str, units: Units) -> Any:
        """Return a signal with one row for each of `units`."""
        pieces = [self._given[name][i] for i in np.unique(self._sources(name, units))]
        givers = np.concatenate([givers for givers, _ in pieces])
        row = np.zeros(self._n_units, int)
        row[givers] = np.arange(len(givers))
        values = [value for _, value in pieces]
        return jax.tree.map(lambda *x: take(jnp.concatenate(x), row[units]), *values)


class Bank:
    """All parts of one type in one slot, and where their parameters and states are kept.

    Attributes:
        units: The positions of their units.
        fields: For each parameter, its field in the packing of live or of fixed values.
        state: The shapes of one part's state.
        state_fields: For each leaf of the state, its field among the unknowns.
        results: The shapes that each method returns for one part.
    """

    def __init__(
        self, part: Part, units: Units, base_speed: float, fixed: Packing, live: Packing
    ) -> None:
        self.part, self.units, self._base_speed = part, units, base_speed
        self.fields = [
            (live if p.live else fixed).add(len(units), *p.shape) for p in part.parameters
        ]
        self.state: Any = None
        self.constrained = False  # Whether a state is always algebraic, as a source's current is.
        self.state_fields: list[int] = []
        self.results: dict[str, Any] = {}
        self._reads: dict[str, tuple[str, ...]] = {}
        self._programs: dict[str, Any] = {}

    def probe(self, method: str, router: Router, units: Sequence[Unit]) -> Any:
        """Trace a method for one part, to learn what it reads and returns."""

        def run(leaves: Fields, x: Any, given: dict[str, Any]) -> Any:
            signals = Signals(**given, base_speed=self._base_speed)
            model = self.part.rebuild(leaves)
            if method == "mass":
                masses = dict(model.mass())
                self.constrained = any(is_known(m) and not np.any(m) for m in masses.values())
                result = _real_arrays(masses)
            else:
                result = _invoke(model, method, x, signals)
            self._reads[method] = tuple(sorted(signals._read & set(given)))
            return result

        leaves = [jax.ShapeDtypeStruct(p.shape, float) for p in self.part.parameters]
        try:
            given = router.examples(self.units)
            program, result = jax.make_jaxpr(run, return_shape=True)(leaves, self.state, given)
        except MissingSignalError as error:
            (signal,) = error.args
            unit = units[router.lacking(signal, self.units)[0]].name
            raise ValueError(
                f"{type(self.part.skeleton).__name__}.{method} of {unit!r} reads the signal "
                f"{signal!r}, which no part before it gives. Add the part that does, or choose "
                "parts that belong together."
            ) from None
        self.results[method], self._programs[method] = result, (program.jaxpr, given)
        return result

    def dependence(self, method: str, state: Sequence[Needs], signals: Mapping[str, Any]) -> Any:
        """Return what each result of a method needs, given that of each state and signal leaf."""
        jaxpr, given = self._programs[method]
        read = [needs for name in sorted(given) for needs in signals[name]]
        found = follow(jaxpr, [frozenset()] * len(self.fields) + [*state, *read])
        return jax.tree.unflatten(jax.tree.structure(self.results[method]), found)

    def parameters(self, fixed: Fields, live: Fields) -> list[Array]:
        pairs = zip(self.part.parameters, self.fields, strict=True)
        return [(live if parameter.live else fixed)[field] for parameter, field in pairs]

    def states(self, unknowns: Fields) -> Any:
        leaves = [unknowns[field] for field in self.state_fields]
        return jax.tree.unflatten(jax.tree.structure(self.state), leaves)

    def named_state(self) -> dict[str, Any]:
        """Return the state by name, with the number of its field in place of each leaf."""
        numbered = jax.tree.unflatten(jax.tree.structure(self.state), self.state_fields)
        return {} if numbered is None else numbered._asdict()

    def call(self, method: str, fixed: Fields, live: Fields, x: Any, router: Router) -> Any:
        """Apply one of the model's methods to every part."""
        if not jax.tree.leaves(self.results[method]):
            return self.results[method]

        def one(leaves: Fields, x: Any, given: dict[str, Any]) -> Any:
            signals = Signals(**given, base_speed=self._base_speed)
            return _invoke(self.part.rebuild(leaves), method, x, signals)

        given = {name: router.fetch(name, self.units) for name in self._reads[method]}
        mapped: Callable[..., Any] = jax.vmap(one, axis_size=len(self.units))
        return mapped(self.parameters(fixed, live), x, given)


def make_banks(
    units: Sequence[Unit], base_speed: float, fixed: Packing, live: Packing, unknowns: Packing
) -> list[Bank]:
    """Group the parts of `units`, check that they fit together, and give them their fields."""
    members: dict[Part, list[int]] = {}
    for position, unit in enumerate(units):
        for part in unit.parts:
            members.setdefault(part, []).append(position)
    banks = [
        Bank(part, np.array(found), base_speed, fixed, live) for part, found in members.items()
    ]
    banks.sort(key=lambda bank: bank.part.rank)

    scalar: Any = jax.ShapeDtypeStruct((), float)
    phasor, everyone = Phasor(scalar, scalar), np.arange(len(units))
    generators = everyone[[u.kind == "generator" for u in units]]
    starting, running = Router(len(units)), Router(len(units))
    for router in (starting, running):
        router.give(everyone, {"voltage": phasor, "frame_speed": scalar})
        router.give(everyone[[u.remote is not None for u in units]], {"remote_voltage": phasor})
        router.give(generators, {"rating": scalar})
    starting.give(generators, {"injection": phasor})

    for bank in sorted(banks, key=lambda bank: bank.part.start_rank):
        bank.state, _, signals, _ = bank.probe("initialize", starting, units)
        starting.give(bank.units, signals)
    for bank in banks:
        leaves = jax.tree.leaves(bank.state)
        bank.state_fields = [unknowns.add(len(bank.units), *leaf.shape) for leaf in leaves]
        running.give(bank.units, bank.probe("outputs", running, units))
    for bank in banks:
        for method in ("dynamics", "mass", "bounds"):
            bank.probe(method, running, units)
        _check_contract(bank)
    for position in running.lacking("injection", everyone):
        raise ValueError(
            f"The model of {units[position].name!r} has no output 'injection', so it is a part "
            "and not a whole device. Put it in a `SynchronousGenerator` or an `Inverter`."
        )
    return banks


def _check_contract(bank: Bank) -> None:
    model, results = bank.part.skeleton, bank.results
    name = type(model).__name__
    if bank.state is not None and not hasattr(bank.state, "_fields"):
        raise ValueError(f"The state of {name} must be a NamedTuple, or None.")
    if jax.tree.map(jnp.shape, results["dynamics"][0]) != jax.tree.map(jnp.shape, bank.state):
        raise ValueError(f"{name}.dynamics must return the same type and shapes as its state.")
    declared = {p.name for p in bank.part.parameters if p.kind == "set_point"}
    if set(results["initialize"][1]) != declared:
        raise ValueError(
            f"{name}.initialize gives the set-points {sorted(results['initialize'][1])}, but the "
            f"class declares {sorted(declared)} with `set_point()`."
        )
    fixed = {None, *(p.name for p in bank.part.parameters if not p.live)}
    for limit in results["initialize"][3]:
        for end in {limit.lower, limit.upper} - fixed:
            raise ValueError(f"A `Limit` of {name} names {end!r}, which is no fixed parameter.")
    states = bank.named_state()
    for where, names in [(m, results[m]) for m in ("mass", "bounds")] + [
        ("rotating", model.rotating)
    ]:
        for state in set(names) - set(states):
            raise ValueError(f"{name}.{where} names {state!r}, but its states are {list(states)}.")
    needs = {"machine": {"speed", "rotor_angle", "H"}, "forming": {"frequency"}}
    has = set(results["outputs"]) | {p.name for p in bank.part.parameters}
    for missing in needs.get(model.role or "", set()) - has:
        raise ValueError(f"{name} has the role {model.role!r}, which needs {missing!r}.")
