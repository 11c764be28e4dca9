"""The disturbances that an equivalent is trained on, and what the whole grid does in them."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from ..common import progress
from ..grid.assembly import System
from ..grid.run import BusFault, TripBranch, TripGenerator, islands_of, simulate
from ._cut import Cut
from ._linear import Linearised

STEP = 0.02  # s between samples. Each is in the middle of its step, and events are at the ends.
_TOLERANCE = 1e-5
_FAULT_STEPS = 3, 6  # The shortest and the longest fault.


class Disturbance(NamedTuple):
    """Any of a fault, a generator's trip and a branch's, by name. The fault lasts `steps`."""

    bus: str | None = None
    generator: str | None = None
    branch: str | None = None
    steps: int = 0
    x: float = 1e-4


class Runs(NamedTuple):
    """Deviations from the start, with phasors in the equivalent's frame and real parts first.

    Attributes:
        results: The currents, the slip of the frame, and that of the centre of inertia.
        swings: How far the kept speeds move, and the kept voltages once a fault is cleared.
    """

    voltages: Float[np.ndarray, "times 2*terminals runs"]
    results: Float[np.ndarray, "times 2*terminals+2 runs"]
    swings: Float[np.ndarray, "2 runs"]
    unfaulted: Bool[np.ndarray, "times runs"]


def draw(
    system: System, cut: Cut, count: int, left_out: Collection[str], seed: int
) -> list[Disturbance]:
    """Return faults and trips in turn. Terminals and the largest units come first."""
    rng = np.random.default_rng(seed)

    def names(records: list, first: Collection[str] = ()) -> list[str]:
        found = [r.name for r in records if cut.holds(r) and r.name not in left_out]
        return sorted(rng.permutation(found).tolist(), key=lambda name: name not in first)

    usable = [g for g in cut.grid.generators if cut.holds(g) and g.name not in left_out]
    largest = [g.name for g in sorted(usable, key=lambda g: -abs(g.p))[:3]]
    buses, units = names(cut.grid.buses, cut.names), names(usable, largest)
    layout = system._layout
    branches = [b for b in cut.grid.branches if cut.holds(b) and b.name not in left_out]
    branches = [b for b in branches if not islands_of(layout, [layout.position[b.name]]).any()]
    if not buses:
        raise ValueError("`leave_out` names every kept bus, so there is no fault to train on.")
    drawn = []
    for i in range(count):
        turn, kind = divmod(i, 2)
        steps = int(rng.integers(*_FAULT_STEPS, endpoint=True))
        x = 1e-4 if turn < len(buses) else 10 ** rng.uniform(-3, -1)
        if kind == 0:
            drawn.append(Disturbance(buses[turn % len(buses)], steps=steps, x=x))
        elif turn < len(units):
            drawn.append(Disturbance(generator=units[turn]))
        elif units and (turn % 2 or not branches):
            bus, unit = (str(rng.choice(x)) for x in (buses, units))
            drawn.append(Disturbance(bus, unit, steps=steps, x=10 ** rng.uniform(-2.5, -0.5)))
        elif branches:
            branch = branches[rng.integers(len(branches))]
            bus = f"bus_{branch.from_bus}"
            drawn.append(Disturbance(None if bus in left_out else bus, None, branch.name, steps, x))
        else:
            drawn.append(
                Disturbance(str(rng.choice(buses)), steps=steps, x=10 ** rng.uniform(-2, 0))
            )
    return drawn


def events_of(system: System, d: Disturbance) -> list:
    """Return the same three events for every disturbance, so that one program runs them all."""
    cleared, targets = STEP * d.steps, system._layout.targets

    def aimed(kind: str, name: str | None, at: float) -> tuple[int, float]:
        return (targets[kind][name], at) if name else (next(iter(targets[kind].values())), np.inf)

    return [
        BusFault(*aimed("bus", d.bus, 0.0), cleared, x=d.x),
        TripGenerator(*aimed("generator", d.generator, cleared)),
        TripBranch(*aimed("branch", d.branch, cleared)),
    ]


def record(
    system: System, cut: Cut, linear: Linearised, drawn: list[Disturbance], duration: float
) -> Runs:
    """Run the whole grid. Runs that fail, lose synchronism or move nothing are left out."""
    ts = STEP * (np.arange(round(duration / STEP)) + 0.5)
    parts = ["bus_*.voltage_real", "bus_*.voltage_imag"]
    weights = np.array([linear.leading, linear.inertia / linear.inertia.sum()])
    options = {"start": 0.0, "rtol": _TOLERANCE, "atol": _TOLERANCE, "max_angle": np.pi}
    rows = []
    with progress("Training runs", len(drawn), "run") as bar:
        for d in drawn:
            events, outputs = events_of(system, d), [*parts, *linear.speeds]
            sol = simulate(system, ts, events, outputs=outputs, throw=False, **options)  # pyright: ignore[reportArgumentType]
            bar.update()
            speeds, unfaulted = np.asarray(sol[linear.speeds]), ts > STEP * d.steps
            slips, v = speeds - 1, np.asarray(sol[parts[0]]) + 1j * np.asarray(sol[parts[1]])
            means = weights @ slips
            v = v * np.exp(-1j * linear.base_speed * STEP * (np.cumsum(means[0]) - means[0] / 2))
            sizes = (np.abs(v) - np.abs(linear.voltage)[:, None]) * (np.abs(v) > 1e-3)
            own = np.vstack([(slips * (speeds > 0))[linear.inside], means[1]])
            swings = np.abs(own).max(), np.abs(sizes[cut.kept][:, unfaulted]).max()
            v -= linear.voltage[:, None]
            u, i = v[cut.terminals], cut.inflow @ v
            if sol.ok and swings[1] > 1e-6:
                results = np.vstack([i.real, i.imag, means])
                rows.append((np.vstack([u.real, u.imag]).T, results.T, swings, unfaulted))
    if len(rows) < max(len(drawn) / 2, 2):
        raise ValueError(
            f"Only {len(rows)} of the {len(drawn)} faults and trips that an equivalent trains on "
            "end in synchronism. Check that the whole grid is stable with `jg.modes`."
        )
    return Runs(*(np.stack(x, axis=-1) for x in zip(*rows, strict=True)))
