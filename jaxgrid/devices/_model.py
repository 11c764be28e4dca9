"""The contract between a model of one unit, or of one part of it, and the grid."""

import abc
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, ClassVar, Generic, Literal, NamedTuple, TypeAlias, TypeVar

import equinox as eqx

from ._phasor import Phasor, Scalar

State = TypeVar("State")
Named: TypeAlias = Mapping[str, Phasor | Scalar]
Role: TypeAlias = Literal["machine", "forming", "source", "following"] | None


def positive(**kwargs: Any) -> Any:
    """Declare a parameter that must be above zero."""
    return eqx.field(metadata={"kind": "positive"}, **kwargs)


def non_negative(**kwargs: Any) -> Any:
    """Declare a parameter that may be zero but not less, such as a time constant."""
    return eqx.field(metadata={"kind": "non_negative"}, **kwargs)


def signed(**kwargs: Any) -> Any:
    """Declare a parameter of either sign, where a bare field would seem to follow a default."""
    return eqx.field(**kwargs)


def limit(**kwargs: Any) -> Any:
    """Declare a limit, which may be infinite."""
    return eqx.field(metadata={"kind": "limit"}, **kwargs)


def steppable(**kwargs: Any) -> Any:
    """Declare a parameter that an event may change during a run."""
    return eqx.field(metadata={"kind": "steppable"}, **kwargs)


def set_point() -> Any:
    """Declare a value that `initialize` finds, and that an event may change."""
    return eqx.field(metadata={"kind": "set_point"}, default=0.0, kw_only=True)


class MissingSignalError(AttributeError):
    """A model read a signal that nothing gives."""


class Signals:
    """What a model sees, by attribute. The outputs of the unit's parts join those below.

    A device with named terminals finds each one's `voltage` and `injection` under its name, as in
    `s.rectifier.voltage`.

    Attributes:
        voltage: The bus voltage, pu, in the network frame.
        remote_voltage: That of the second bus, for a branch or a unit with a `remote_bus`.
        frame_speed: The speed of the network frame, pu. In `initialize`, the steady speed.
        base_speed: The nominal angular frequency, rad/s.
        rating: The unit's base power, MVA: a generator's own, and otherwise the system's.
        injection: The current into the bus, pu of the unit's rating. `initialize` is given it.
    """

    voltage: Phasor
    remote_voltage: Phasor
    frame_speed: Scalar
    base_speed: float
    rating: Scalar
    injection: Phasor

    def __init__(self, **signals: Any) -> None:
        self._signals, self._terminal = signals, ""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise MissingSignalError(name)
        name = self._terminal + name
        if name in self._signals:
            return self._signals[name]
        if f"{name}.voltage" not in self._signals:
            raise MissingSignalError(name)
        terminal = Signals(**self._signals)
        terminal._terminal = f"{name}."
        return terminal

    def _joined(self, more: Named) -> "Signals":
        """Return these signals and some more."""
        return Signals(**{**self._signals, **more})


class Limit(eqx.Module):
    """A signal that must start between two of the model's parameters, given by name or `None`."""

    quantity: str = eqx.field(static=True)
    value: Scalar
    lower: str | None = eqx.field(static=True)
    upper: str | None = eqx.field(static=True)


class Start(NamedTuple, Generic[State]):
    """A steady state.

    Attributes:
        state: The model's state.
        set_points: A value for each field declared with `set_point`.
        signals: What the parts that start later need to know, or have to supply.
        limits: What it needs of the limited signals, so that a limit can be reported or widened.
    """

    state: State
    set_points: Named = MappingProxyType({})
    signals: Named = MappingProxyType({})
    limits: tuple[Limit, ...] = ()


class AbstractModel(eqx.Module, Generic[State]):
    """`mass * dx/dt = dynamics(x, s)` for one unit, or for one part of one.

    The fields are the parameters. The state is a `NamedTuple` of scalars, arrays and phasors, or
    `None`. A model that gives the output `injection` is a whole device.

    Attributes:
        terminals: The names of a device's connections, whose outputs are then such as
            `"rectifier.injection"`. A terminal with no injection only measures. Without names, a
            device has `voltage` and `injection`, and at any second bus `remote_voltage` and
            `remote_injection`.
        zero_when_open: Whether the states are zero while the unit is out of service, as a line's
            current is. Otherwise they keep their values.
        rotating: The states measured in the network frame: its angles and its phasors.
        tallies: The states that only accumulate or remember, such as a charge or a timer, by
            name or pattern. They need not start at rest, and have no mode. A run warns if one
            named `time_out_of_range` has grown.
        internal: The outputs and states that only serve the equations, and are left out of results.
        role: How the unit sets the network frame. A `"machine"` has the parameter `H` and the
            outputs `speed` and `rotor_angle`; a `"forming"` inverter has the output `frequency`;
            a `"source"` holds the frame at nominal speed. A `"following"` generator cannot hold a
            voltage, and trips once its island has no other kind of generator.
        evidence: What the model has been checked against, in a sentence or two, or `None`. It is
            not inherited, because a subclass may change the equations. For a built-in model it
            starts with "PSS/E trace", "PSCAD trace", "ANDES trace", "Separate implementation",
            "Closed form" or "None", and then a colon.
    """

    terminals: ClassVar[tuple[str, ...]] = ()
    zero_when_open: ClassVar[bool] = False
    rotating: ClassVar[tuple[str, ...]] = ()
    tallies: ClassVar[tuple[str, ...]] = ()
    internal: ClassVar[tuple[str, ...]] = ()
    role: ClassVar[Role] = None
    evidence: ClassVar[str | None] = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "evidence" not in vars(cls):
            cls.evidence = None

    @abc.abstractmethod
    def initialize(self, s: Signals) -> Start[State]:
        """Return the state and the set-points that hold the signals steady."""

    @abc.abstractmethod
    def outputs(self, x: State, s: Signals) -> Named:
        """Return named signals. `s` holds the outputs of the parts before this one."""

    def dynamics(self, x: State, s: Signals) -> State:
        """Return each state's mass times its derivative. `s` holds the outputs of all parts."""
        if x is not None:
            raise NotImplementedError(f"{type(self).__name__} has a state, so it needs `dynamics`.")
        return x

    def _early(self, x: State, s: Signals) -> dict[str, Any]:
        """Return, by group, the results that follow from the outputs of the parts before it."""
        return {"output": self.outputs(x, s)}

    def _late(self, x: State, s: Signals) -> dict[str, Any]:
        """Return the other results, given the outputs of all parts."""
        return {"rate": self.dynamics(x, s), "mass": self.mass(), "bound": self.bounds(x, s)}

    def mass(self) -> Mapping[str, Scalar]:
        """Return the masses that are not 1. A mass of zero makes the state algebraic.

        The mass of a terminal's voltage is a capacitor, given as its nominal susceptance.
        """
        return {}

    def bounds(self, x: State, s: Signals) -> Mapping[str, tuple[Scalar, Scalar]]:
        """Return the non-windup bounds of states, for the solver to enforce."""
        return {}


class AbstractAssembly(eqx.Module):
    """A device whose fields are its parts, in the order in which their outputs are evaluated.

    Attributes:
        start_order: The same fields in the order in which they are initialised.
        terminals: As for a model. All its parts see them.
    """

    terminals: ClassVar[tuple[str, ...]] = ()
    start_order: ClassVar[tuple[str, ...]]

    def stand_in(self, slot: str) -> AbstractModel[Any] | None:
        """Return the part that takes the place of a field which is `None`, if any does."""
        return None

    def _part(self, slot: str) -> Any:
        """Return the model that runs in a slot, if any does."""
        model = getattr(self, slot)
        return self.stand_in(slot) if model is None else model


Device: TypeAlias = AbstractModel[Any] | AbstractAssembly
