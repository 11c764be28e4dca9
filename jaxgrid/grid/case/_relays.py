"""The relays of a `Case`, as a `.dyr` file describes them."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal, TypeAlias

from ._records import Load

Measured: TypeAlias = Literal["frequency", "voltage"]
SCOPES = ("bus", "owner", "zone", "area", "all")  # The narrowest first.


def _check(relay: object, on: str, times: Iterable[float], levels: Iterable[float]) -> None:
    if on not in ("frequency", "voltage"):
        raise ValueError(f"{relay} watches {on!r}. Give it 'frequency' or 'voltage'.")
    if not all(time >= 0 for time in times) or any(map(math.isnan, levels)):
        raise ValueError(f"{relay} needs thresholds that are numbers, and times of zero or more.")


@dataclass(frozen=True)
class LoadRelay:
    """Stages of load shedding: LDSHBL, LVSHBL and their variants for larger scopes.

    Each load gets at most one frequency relay and one voltage relay. If several cover it, the one
    with the narrowest scope applies.

    Attributes:
        number: The number of the loads' bus, owner, zone or area, as `scope` says.
        on: A bus's `"frequency"`, Hz, or its `"voltage"`, pu.
        stages: The threshold, the pick-up time and the fraction of the load to shed, for each
            stage. A threshold of zero switches its stage off.
        id: The id of the loads, or `"*"` for any.
        breaker: The breaker time, from the end of the pick-up time to the shedding, s.
        bus: The bus that is measured, if that is not each load's own.
    """

    number: int
    _: KW_ONLY
    on: Measured
    stages: Sequence[tuple[float, float, float]]
    scope: Literal["bus", "owner", "zone", "area", "all"] = "bus"
    id: str = "*"
    breaker: float = 0.0
    bus: int | None = None

    def __post_init__(self) -> None:
        stages = tuple((float(a), float(b), float(c)) for a, b, c in self.stages)
        object.__setattr__(self, "stages", stages)
        _check(self, self.on, [self.breaker, *(s[1] for s in stages)], (s[0] for s in stages))
        if self.scope not in SCOPES:
            raise ValueError(f"`scope` is {self.scope!r}, but must be one of {SCOPES}.")
        if not all(0 <= share <= 1 for _, _, share in stages):
            raise ValueError(f"{self} has a share that is not from 0 to 1.")

    @property
    def key(self) -> tuple[str, str, int, str]:
        """The relay's identity, which must be unique in a case."""
        return self.on, self.scope, self.number * (self.scope != "all"), self.id.upper()


@dataclass(frozen=True)
class GeneratorRelay:
    """One step of a ride-through curve: VTGTPAT, VTGDCAT, FRQTPAT or FRQDCAT.

    Attributes:
        bus: The generator's bus number, and `id` its id.
        on: The `"frequency"`, Hz, or the `"voltage"`, pu, of the bus `measured`.
        low: The relay picks up below this value, or above `high`.
        delay: The pick-up time, s. The trip follows after the further time `breaker`.
        whole_bus: Whether it disconnects everything at the generator's bus.
        number: Its instance number in a `.dyr` file.
    """

    bus: int
    _: KW_ONLY
    on: Measured
    measured: int
    low: float = 0.0
    high: float = math.inf
    delay: float = 0.0
    breaker: float = 0.0
    id: str = "1"
    whole_bus: bool = False
    number: int = 0

    def __post_init__(self) -> None:
        _check(self, self.on, (self.delay, self.breaker), (self.low, self.high))
        if self.low >= self.high:
            raise ValueError(f"{self} would always be picked up. Give it a `low` below its `high`.")

    @property
    def generator(self) -> str:
        return f"gen_{self.bus}_{self.id}"


def keys_for(load: Load, on: str) -> Iterator[tuple[str, str, int, str]]:
    """Yield the keys of the relays that would cover a load, the narrowest first."""
    for scope in SCOPES:
        for name in (load.id.upper(), "*"):
            yield on, scope, getattr(load, scope, 0), name


def covering(relays: Sequence[object], loads: Sequence[Load]) -> list[tuple[Load, LoadRelay]]:
    """Return each load with each of its relays."""
    found: dict[object, LoadRelay] = {}
    for relay in relays:
        if isinstance(relay, LoadRelay) and found.setdefault(relay.key, relay) is not relay:
            raise ValueError(f"{relay} covers the same loads as {found[relay.key]}. Remove one.")
    return [
        (load, found[key])
        for load in (loads if found else ())
        for on in ("frequency", "voltage")
        for key in [key for key in keys_for(load, on) if key in found][:1]
    ]
