"""The entries of a `Case`. Powers and impedances are per unit on the case's base power."""

from dataclasses import KW_ONLY, dataclass

from ..devices._model import Device


@dataclass(frozen=True)
class Bus:
    """A node, named `bus_<number>`.

    Attributes:
        slack: Whether its generators balance the power flow. Each island has one such bus.
        voltage: The magnitude that the power flow starts from, pu.
        angle: The angle that it starts from, and that a slack bus keeps, rad.
    """

    number: int
    _: KW_ONLY
    slack: bool = False
    voltage: float = 1.0
    angle: float = 0.0

    @property
    def name(self) -> str:
        return f"bus_{self.number}"


@dataclass(frozen=True)
class Generator:
    """Any generating unit, named `gen_<bus>_<id>`.

    Attributes:
        model: Its dynamics, per unit on `rating`. A power flow needs none.
        rating: MVA. Units that regulate one bus share its reactive power in this proportion, and
            on a slack bus its active power too.
        p: Active power; on a slack bus the power flow replaces it.
        q: Reactive power, which counts only if `v_set` is `None`.
        v_set: The voltage that it holds at its bus, pu.
        remote_bus: The bus whose voltage its model sees as `remote_voltage`.
    """

    bus: int
    model: Device | None = None
    _: KW_ONLY
    rating: float = 100.0
    p: float = 0.0
    q: float = 0.0
    v_set: float | None = 1.0
    remote_bus: int | None = None
    id: str = "1"
    in_service: bool = True

    @property
    def name(self) -> str:
        return f"gen_{self.bus}_{self.id}"


@dataclass(frozen=True)
class Load:
    """A demand of `p + j q` in the power flow, named `load_<bus>_<id>`."""

    bus: int
    _: KW_ONLY
    p: float
    q: float = 0.0
    id: str = "1"
    in_service: bool = True

    @property
    def name(self) -> str:
        return f"load_{self.bus}_{self.id}"


@dataclass(frozen=True)
class Shunt:
    """An admittance `g + j b` to ground, named `shunt_<bus>_<id>`. A capacitor has `b > 0`."""

    bus: int
    _: KW_ONLY
    g: float = 0.0
    b: float = 0.0
    id: str = "1"
    in_service: bool = True

    @property
    def name(self) -> str:
        return f"shunt_{self.bus}_{self.id}"


@dataclass(frozen=True)
class Branch:
    """What lines and transformers share: a pi section named `branch_<from>_<to>_<circuit>`."""

    from_bus: int
    to_bus: int
    _: KW_ONLY
    r: float = 0.0
    x: float
    b: float = 0.0
    circuit: str = "1"
    in_service: bool = True

    @property
    def name(self) -> str:
        return f"branch_{self.from_bus}_{self.to_bus}_{self.circuit}"


@dataclass(frozen=True, kw_only=True)
class Line(Branch):
    """A series impedance `r + j x` with the total charging `b`.

    Attributes:
        static: Keep it static even in a system built with `lines="dynamic"`.
    """

    static: bool = False


@dataclass(frozen=True, kw_only=True)
class Transformer(Branch):
    """A static branch behind an ideal `ratio` and phase `shift` (rad) at its first bus."""

    ratio: float = 1.0
    shift: float = 0.0
