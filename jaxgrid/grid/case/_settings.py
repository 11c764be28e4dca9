"""What records hold besides their own numbers: a regulator's settings, and a DC line's data."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple


class SourceImpedance(NamedTuple):
    """ZR, ZX, RT, XT and GTAP of a PSS/E generator record, pu of its rating."""

    r: float = 0.0
    x: float | None = None
    rt: float = 0.0
    xt: float = 0.0
    ratio: float = 1.0


@dataclass(frozen=True, kw_only=True)
class Regulation:
    """How a tap changer or a switched shunt keeps a quantity within a band, in a power flow.

    Attributes:
        holds: The `"voltage"` of `bus`, or the `"reactive"` or the `"active"` power that flows into
            a transformer at its first bus. A transformer regulates active power with its phase
            shift, and the other two with its ratio.
        low: The lower end of the band, and `high` the upper, pu.
        positions: The values that the ratio, the shift or the susceptance can take, in ascending
            order.
        continuous: Whether it can also take any value between them.
        first_side: Whether `bus` is on the side of a transformer's first bus, so that its voltage
            rises with the ratio.
    """

    holds: Literal["voltage", "reactive", "active"] = "voltage"
    bus: int | None = None
    low: float
    high: float
    positions: tuple[float, ...]
    continuous: bool = False
    first_side: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "positions", tuple(map(float, self.positions)))
        if self.holds not in ("voltage", "reactive", "active") or not self.low <= self.high:
            raise ValueError(
                "A Regulation holds 'voltage', 'reactive' or 'active' between `low` and a `high` "
                f"that is no less. This has {self.holds!r}, {self.low} and {self.high}."
            )
        if len(self.positions) < 2 or not all(a < b for a, b in pairwise(self.positions)):
            raise ValueError(
                "The `positions` of a Regulation must be two or more values in ascending order."
            )


class Converter(NamedTuple):
    """One end of a two-terminal line, with the names of its `.raw` record. kV, ohms and degrees."""

    NB: int
    ANMX: float
    ANMN: float
    RC: float
    XC: float
    EBAS: float
    TR: float
    TAP: float
    TMX: float
    TMN: float
    STP: float

    def resistance(self, sense: int) -> float:
        """Return the drop in DC voltage per kA. `sense` is 1 for a rectifier, else -1."""
        return self.NB * (3 * self.XC / math.pi + 2 * sense * self.RC)

    def reactive_share(self, sense: int, v: float, vd: float, current: float) -> tuple[float, bool]:
        """Return its reactive power per active power, and whether its angle is within its limits.

        If not, the angle is taken at the limit, as a tap changer would bring it there.
        """
        no_load = self.NB * 3 * math.sqrt(2) / math.pi * v * self.EBAS * self.TR / self.TAP
        needed = vd + self.resistance(sense) * current
        free = math.degrees(math.acos(min(needed / no_load, 1)))
        # Files round their taps, so an angle a little outside is kept.
        within = min(self.ANMN, self.ANMX) - 1 <= free <= max(self.ANMN, self.ANMX) + 1 and free > 0
        angle = math.radians(free if within else sorted([self.ANMN, free, self.ANMX])[1])
        drop = self.NB * 6 * self.XC / math.pi * current * math.cos(angle) / needed
        end = math.acos(max(math.cos(angle) - drop, -1))
        if end - angle < 1e-6:
            return math.tan(angle), within
        top = 2 * (end - angle) + math.sin(2 * angle) - math.sin(2 * end)
        return top / (math.cos(2 * angle) - math.cos(2 * end)), within


class DCLine(NamedTuple):
    """A two-terminal line, with the names of its `.raw` record. MW, amperes, kV and ohms."""

    name: str
    MDC: int
    RDC: float
    SETVL: float
    VSCHD: float
    VCMOD: float
    RCOMP: float
    DELTI: float
    rectifier: Converter
    inverter: Converter

    def operating_point(self) -> tuple[float, float, float]:
        """Return the current, kA, and the DC voltage at the rectifier and at the inverter."""
        current, power = abs(self.SETVL) / 1000, abs(self.SETVL)
        if self.MDC != 2:
            slope = self.RDC * (self.SETVL > 0) - self.RCOMP
            current = 2 * power / (self.VSCHD + math.sqrt(self.VSCHD**2 + 4 * slope * power))
        inverter = self.VSCHD - self.RCOMP * current
        return current, inverter + self.RDC * current, inverter
