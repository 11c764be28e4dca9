"""Models that are written as one block diagram, and their records in a `.dyr` file."""

import abc
import copy
import dataclasses
from collections import defaultdict, namedtuple
from collections.abc import Mapping
from functools import cache
from types import MappingProxyType
from typing import Any, ClassVar, Self

import equinox as eqx

from ..common import unknown
from ._blocks import Blocks
from ._model import AbstractModel, Named, Signals, Start
from ._phasor import Phasor, Scalar


def flag(*allowed: int, **kwargs: Any) -> Any:
    """Declare a whole number that chooses a model's structure, with the values that it may have."""
    return eqx.field(static=True, metadata={"allowed": allowed}, **kwargs)


@cache
def _state_type(names: tuple[str, ...]) -> Any:
    return namedtuple("DiagramState", names)


def _as_state(values: Mapping[str, Scalar]) -> Any:
    return _state_type(tuple(values))(**values)


class _AnySignals(Signals):
    """Stand-ins, for a pass that only asks what the parameters decide."""

    def __getattr__(self, name: str) -> Any:
        return Phasor(1.0, 0.0) if name in ("voltage", "remote_voltage", "injection") else 1.0


class _FieldOrder:
    """The names of a class's positional fields."""

    def __get__(self, _: Any, kind: Any) -> str:
        return " ".join(field.name for field in dataclasses.fields(kind) if not field.kw_only)


class AbstractDiagram(AbstractModel[Any]):
    """A model whose states, masses and limits all follow from `diagram`.

    With a `slot`, `jg.read` and `jg.write_dyr` take it as a record under its class's name.

    Attributes:
        slot: The field of a `SynchronousGenerator` or a `ConverterPlant` that it fills. The record
            of a `"machine"` also holds its shaft's `H` and `D`. A model of a whole device has the
            slot `"generator"`, `"load"` or `"hvdc"`.
        record: The names of the record's values; by default, its positional fields in order. The
            last ones may be left out if their fields have defaults. A value with no field is
            skipped, but a `bus` other than the unit's own sets the flag `remote`.
        unused: What to write for values with no field, where that is not zero. Those given as text
            may be any text in a file.
        unsupported: For each form that the model lacks, the names of the record's values that
            select that form when they are not zero.
        locks: Groups of limits that freeze a signal if all are zero. `jg.read` warns of them.
        example: A record's values that are typical of the model, for `typical`.
    """

    slot: ClassVar[str | None] = None
    record: ClassVar[Any] = _FieldOrder()
    unused: ClassVar[Mapping[str, float | str]] = MappingProxyType({})
    unsupported: ClassVar[Mapping[str, str]] = MappingProxyType({})
    locks: ClassVar[tuple[str, ...]] = ()
    example: ClassVar[str | None] = None

    @classmethod
    def typical(cls, **changes: Any) -> Self:
        """Return the model with typical values, and any changes. They describe no real plant."""
        if cls.example is None:
            raise ValueError(
                f"{cls.__name__} has no typical values. Call `{cls.__name__}(...)` with a value "
                "for each parameter."
            )
        given = dict(zip(cls.record.split(), map(float, cls.example.split()), strict=True))
        fields = {f.name: f for f in dataclasses.fields(cls)}
        for name in changes.keys() - fields:
            raise unknown(name, fields, f"parameter of {cls.__name__}")
        whole = {name for name, field in fields.items() if field.metadata.get("static")}
        values = {k: int(x) if k in whole else x for k, x in given.items() if k in fields}
        return cls(**values | changes)

    @staticmethod
    def _departure(values: Mapping[str, float]) -> str | None:
        """Return which of a record's values act otherwise than in PSS/E, for `jg.read` to warn."""
        return None

    def __check_init__(self) -> None:
        for field in dataclasses.fields(self):
            allowed, value = field.metadata.get("allowed"), getattr(self, field.name)
            if allowed and value not in allowed:
                raise ValueError(
                    f"{field.name} of {type(self).__name__} is {value}, but must be one of "
                    f"{', '.join(map(str, allowed))}."
                )

    @abc.abstractmethod
    def diagram(self, b: Blocks, s: Signals) -> Named:
        """Pass the signals through the blocks, and return the outputs."""

    def rest(self, s: Signals) -> Start[dict[str, Scalar]]:
        """Return the set-points, and the starting values of states.

        A state needs one only if `diagram` reads it before a block gives it an equation.
        """
        return Start({})

    def _pass(self, x: Any, s: Signals) -> dict[str, Any]:
        b = Blocks(self, x._asdict(), at_rest=False)
        outputs = self.diagram(b, s)
        return {"output": outputs, "rate": _as_state(b.rates), "mass": b.masses, "regime": b.regime}

    def _overrides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(AbstractDiagram, method)

    def _early(self, x: Any, s: Signals) -> dict[str, Any]:
        if self._overrides("outputs"):
            return super()._early(x, s)
        return self._pass(x, s)

    def _late(self, x: Any, s: Signals) -> dict[str, Any]:
        found = self._pass(x, s) if self._overrides("outputs") else {}
        found.pop("output", None)
        if self._overrides("dynamics"):
            found["rate"] = self.dynamics(x, s)
        if self._overrides("mass"):
            found["mass"] = self.mass()
        return found | {"bound": self.bounds(x, s)}

    def initialize(self, s: Signals) -> Start[Any]:
        start, settled = self.rest(s), copy.copy(self)
        for name, value in start.set_points.items():
            object.__setattr__(settled, name, value)
        b = Blocks(settled, dict(start.state), at_rest=True)
        signals = {**settled.diagram(b, s._joined(start.signals)), **start.signals}
        if undriven := sorted(b._read - set(b.rates)):
            raise ValueError(
                f"{type(self).__name__} reads the state {undriven[0]!r}, which has no equation. "
                "Give it one with `b.drive` or a block."
            )
        state = _as_state({name: b._value(name) for name in b.rates})
        return Start(state, start.set_points, signals, (*start.limits, *b.limits))

    def outputs(self, x: Any, s: Signals) -> Named:
        return self._pass(x, s)["output"]

    def dynamics(self, x: Any, s: Signals) -> Any:
        return self._pass(x, s)["rate"]

    def mass(self) -> Mapping[str, Scalar]:
        b = Blocks(self, defaultdict(lambda: 1.0), at_rest=False)
        self.diagram(b, _AnySignals())
        return b.masses
