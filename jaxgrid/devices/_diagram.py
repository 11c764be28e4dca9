"""Models that are written as one block diagram."""

import abc
import copy
import dataclasses
from collections import defaultdict, namedtuple
from collections.abc import Mapping
from functools import cache
from typing import Any, ClassVar

import equinox as eqx
from jaxtyping import Array, Int

from ._blocks import Blocks
from ._model import AbstractModel, Named, Signals, Start
from ._phasor import Phasor, Scalar


def flag(*allowed: int, **kwargs: Any) -> Any:
    """Declare a whole number that chooses a model's structure."""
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


class AbstractDiagram(AbstractModel[Any]):
    """A model whose states, masses and limits all follow from `diagram`.

    Attributes:
        record: Its fields in the order of a `.dyr` record.
    """

    record: ClassVar[str]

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

    @abc.abstractmethod
    def rest(self, s: Signals) -> Start[dict[str, Scalar]]:
        """Return the set-points, and the steady states that `diagram` reads before it drives."""

    def _pass(self, x: Any, s: Signals) -> tuple[Blocks, Named]:
        b = Blocks(self, x._asdict(), at_rest=False)
        return b, self.diagram(b, s)

    def initialize(self, s: Signals) -> Start[Any]:
        start, settled = self.rest(s), copy.copy(self)
        for name, value in start.set_points.items():
            object.__setattr__(settled, name, value)
        b = Blocks(settled, dict(start.state), at_rest=True)
        signals = {**settled.diagram(b, s._joined(start.signals)), **start.signals}
        state = _as_state({name: b.values[name] for name in b.rates})
        return Start(state, start.set_points, signals, (*start.limits, *b.limits))

    def outputs(self, x: Any, s: Signals) -> Named:
        return self._pass(x, s)[1]

    def dynamics(self, x: Any, s: Signals) -> Any:
        return _as_state(self._pass(x, s)[0].rates)

    def _dynamics_and_regime(self, x: Any, s: Signals) -> tuple[Any, Int[Array, ""] | None]:
        b, _ = self._pass(x, s)
        return _as_state(b.rates), b.regime

    def mass(self) -> Mapping[str, Scalar]:
        b = Blocks(self, defaultdict(lambda: 1.0), at_rest=False)
        self.diagram(b, _AnySignals())
        return b.masses
