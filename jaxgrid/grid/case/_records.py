"""The entries of a `Case`. Powers and impedances are per unit on the case's base power."""

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field

from ...devices._model import Device
from ._settings import DCLine, Regulation, SourceImpedance


@dataclass(frozen=True)
class Bus:
    """A node, named `bus_<number>`.

    Attributes:
        slack: Whether its generators balance the power flow. Each island needs such a bus.
        voltage: The magnitude that the power flow starts from, pu.
        angle: The angle that the power flow starts from, rad. A slack bus keeps it.
        base_kv: Its nominal voltage, kV, or zero if unknown. Nothing is computed from it.
        label: Its name in the file that it came from.
        in_service: If false, whatever is connected to it is out of service too.
        area: Its area number. Use it, `zone` or `owner` to select the bus and its generators.
    """

    number: int
    _: KW_ONLY
    slack: bool = False
    voltage: float = 1.0
    angle: float = 0.0
    base_kv: float = 0.0
    label: str = ""
    in_service: bool = True
    area: int = field(default=1, compare=False)
    zone: int = field(default=1, compare=False)
    owner: int = field(default=1, compare=False)

    @property
    def name(self) -> str:
        return f"bus_{self.number}"


@dataclass(frozen=True)
class Generator:
    """Any generating unit, named `gen_<bus>_<id>`.

    Attributes:
        model: Its dynamics, per unit on `rating`. A power flow needs none.
        rating: Its MVA base.
        p: Active power; on a slack bus the power flow replaces it.
        q: Reactive power, which is used only if `v_set` is `None`.
        v_set: Its voltage set-point, pu.
        regulated_bus: The bus whose voltage it regulates, if that is not its own bus.
        q_weight: When units at several buses regulate one voltage, the buses share the reactive
            power in proportion to their weights. A bus's weight is the mean `q_weight` of its
            units.
        q_min: Its lower reactive limit, and `q_max` the upper. `reactive_limits=True` enforces
            them.
        remote_bus: The bus whose voltage its model sees as `remote_voltage`.
        metered_branch: A static branch whose flow its plant controller measures. The name starts
            with the bus at which that is measured, as in `"branch_8_7_1"` for the end at bus 8.
        p_min: Its lower active-power limit, and `p_max` the upper. `Case.shift_generation` respects
            them.
        source: The impedances in its `.raw` record, which `jg.write_raw` writes back.
    """

    bus: int
    model: Device | None = None
    _: KW_ONLY
    rating: float = 100.0
    p: float = 0.0
    q: float = 0.0
    v_set: float | None = 1.0
    regulated_bus: int | None = None
    q_weight: float = 1.0
    q_min: float = -math.inf
    q_max: float = math.inf
    remote_bus: int | None = None
    id: str = "1"
    in_service: bool = True
    metered_branch: str | None = None
    p_min: float = field(default=-math.inf, compare=False)
    p_max: float = field(default=math.inf, compare=False)
    source: SourceImpedance | None = field(default=None, compare=False, repr=False)

    @property
    def name(self) -> str:
        return f"gen_{self.bus}_{self.id}"


@dataclass(frozen=True)
class Load:
    """A demand, named `load_<bus>_<id>`.

    In the power flow it draws `p + p_current V + p_impedance V^2`, and likewise with `q`.

    Attributes:
        model: Its dynamics, per unit on the system base, in place of those that `build` gives it.
        area: Its area number. A `LoadRelay` can select loads by `area`, `zone` or `owner`.
    """

    bus: int
    _: KW_ONLY
    p: float
    q: float = 0.0
    p_current: float = 0.0
    q_current: float = 0.0
    p_impedance: float = 0.0
    q_impedance: float = 0.0
    id: str = "1"
    in_service: bool = True
    model: Device | None = None
    area: int = field(default=1, compare=False)
    zone: int = field(default=1, compare=False)
    owner: int = field(default=1, compare=False)

    @property
    def name(self) -> str:
        return f"load_{self.bus}_{self.id}"


@dataclass(frozen=True)
class Shunt:
    """An admittance `g + j b` to ground, named `shunt_<bus>_<id>`. A capacitor has `b > 0`.

    Attributes:
        model: Its dynamics, per unit on the system base, in place of a constant admittance.
        regulation: How a power flow with `switched_shunts=True` moves `b`.
    """

    bus: int
    _: KW_ONLY
    g: float = 0.0
    b: float = 0.0
    id: str = "1"
    in_service: bool = True
    model: Device | None = None
    regulation: Regulation | None = field(default=None, compare=False)

    @property
    def name(self) -> str:
        return f"shunt_{self.bus}_{self.id}"


@dataclass(frozen=True)
class Branch:
    """What lines and transformers share: a pi section named `branch_<from>_<to>_<circuit>`.

    Attributes:
        g_from: With `b_from`, an admittance to ground at the first bus that is switched with the
            branch, such as a line reactor or a magnetising branch. Likewise `g_to` and `b_to`.
        model: Its dynamics, per unit on the system base, with a terminal at each of its buses.
        ratings: MVA, as RATEA, RATEB and so on. Zero is none.
    """

    from_bus: int
    to_bus: int
    _: KW_ONLY
    r: float = 0.0
    x: float
    b: float = 0.0
    g_from: float = 0.0
    b_from: float = 0.0
    g_to: float = 0.0
    b_to: float = 0.0
    circuit: str = "1"
    in_service: bool = True
    model: Device | None = None
    ratings: tuple[float, ...] = field(default=(), compare=False)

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
    """A static branch behind an ideal `ratio` and phase `shift` (rad) at its first bus.

    Attributes:
        regulation: How a power flow with `taps=True` adjusts the ratio or the phase shift.
    """

    ratio: float = 1.0
    shift: float = 0.0
    regulation: Regulation | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Winding:
    """One leg of a star: from `bus`, an ideal `ratio` and `shift` (rad), and then `r + j x`."""

    bus: int
    _: KW_ONLY
    r: float = 0.0
    x: float
    ratio: float = 1.0
    shift: float = 0.0
    in_service: bool = True
    ratings: tuple[float, ...] = field(default=(), compare=False)


@dataclass(frozen=True)
class ThreeWindingTransformer:
    """Three windings that meet at a star point, named `branch_<first>_<second>_<third>_<circuit>`.

    In results the star point is `bus_<first>_<second>_<third>_<circuit>`, and each winding is a
    branch whose name lists the buses in turn from its own.

    Attributes:
        g: The real part of the magnetising admittance `g + j b`, at the first winding's bus.
        voltage: The star point's voltage magnitude at the start of the power flow, and `angle` its
            angle.
    """

    first: Winding
    second: Winding
    third: Winding
    _: KW_ONLY
    g: float = 0.0
    b: float = 0.0
    voltage: float = 1.0
    angle: float = 0.0
    circuit: str = "1"
    in_service: bool = True

    @property
    def windings(self) -> tuple[Winding, Winding, Winding]:
        return self.first, self.second, self.third

    @property
    def name(self) -> str:
        return f"branch_{self.first.bus}_{self.second.bus}_{self.third.bus}_{self.circuit}"


@dataclass(frozen=True)
class Terminal:
    """Where a `Unit` meets a bus, and the powers `p` and `q` that it draws in the power flow.

    Attributes:
        v_set: A set-point, pu, to which it regulates the bus's voltage, as a generator does. On a
            slack bus it then balances the active power too.
    """

    bus: int
    _: KW_ONLY
    p: float = 0.0
    q: float = 0.0
    v_set: float | None = None


@dataclass(frozen=True)
class Unit:
    """Any other equipment, such as a DC link. Its buses form one AC island only through `ties`.

    Attributes:
        name: The start of its paths, as in `link.T` and `link.rectifier.p`.
        model: Its dynamics, per unit on the system base. A power flow needs none.
        terminals: One for each name in the model's `terminals`.
        ties: Lines between its terminals' buses that represent its internal connections in the
            power flow. Their currents count towards the `injection` that the model starts from.
        line: For an HVDC link from a `.raw` file, its record.
    """

    name: str
    model: Device | None
    terminals: Mapping[str, Terminal] = field(hash=False)
    _: KW_ONLY
    in_service: bool = True
    ties: tuple[Line, ...] = ()
    line: DCLine | None = field(default=None, compare=False, repr=False)


def buses_of(record: object, measured: bool = False) -> list[int]:
    """Return the buses that a record is connected to, and perhaps those that it measures."""
    if isinstance(record, Unit):
        return [terminal.bus for terminal in record.terminals.values()]
    if isinstance(record, ThreeWindingTransformer):
        return [winding.bus for winding in record.windings]
    keys = "number", "bus", "from_bus", "to_bus", *["remote_bus"] * measured
    metered = getattr(record, "metered_branch", None) if measured else None
    ends = [int(number) for number in metered.split("_")[1:3]] if metered else []
    return [bus for key in keys if (bus := getattr(record, key, None)) is not None] + ends
