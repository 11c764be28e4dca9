"""Public grids, whole: read, started, left alone, faulted and tripped, with a gradient.

python benchmarks/public_grids.py FOLDER [NAME ...]

Each subfolder holds case.raw and case.dyr. The result is a table in Markdown.
"""

import argparse
import warnings
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxgrid as jg

OPTIONS: Any = {"unmodelled": "load", "limits": "widen", "reactive_limits": True}
TS, CLEAR, STEP = np.linspace(0, 20, 401), 0.05, 2e-3
OUTPUTS = ["gen_*.speed", "bus_*.voltage_magnitude"]
COLUMNS = "Grid", "Buses", "From stored, pu", "Drift", "Fault: steps", "Trip: steps", "Nadir, Hz"


def disturbances(case: jg.Case) -> tuple[str, str]:
    """Return the bus of the largest load, and the largest unit that is not on a slack bus."""
    grid, slack = case._in_service(), {bus.number for bus in case.buses if bus.slack}
    units = [g for g in grid.generators if g.model is not None and g.bus not in slack]
    machines = [g for g in units if isinstance(g.model, jg.devices.SynchronousGenerator)]
    return f"bus_{max(grid.loads, key=lambda d: d.p).bus}", max(machines, key=lambda g: g.p).name


def run(system: jg.System, bus: str, unit: str, fault: Any, trip: Any, **more: Any) -> jg.Solution:
    events = [jg.BusFault(bus, fault, fault + CLEAR), jg.TripGenerator(unit, trip)]
    more |= {"outputs": OUTPUTS, "max_angle": 2 * np.pi, "throw": False}
    return jg.simulate(system, more.pop("ts", TS), events, **more)


def gradient_error(system: jg.System, bus: str, unit: str) -> float:
    """Of the speeds' squared swing over 2 s after the fault, in a scale on all inertias."""
    inertias = {k: x for k, x in system.get("gen_*.H").items() if not k.startswith(f"{unit}.")}

    def swing(scale: Any, **more: Any) -> Any:
        scaled = system.set({path: scale * x for path, x in inertias.items()})
        sol = run(scaled, bus, unit, 0.0, np.inf, ts=TS / 10, **more)
        return ((sol["gen_*.speed"] - 1) ** 2).sum()

    ends = [swing(np.float64(1 + sign * STEP), rtol=1e-8, atol=1e-8) for sign in (1, -1)]
    return abs(float(jax.grad(swing)(1.0) * 2 * STEP / (ends[0] - ends[1])) - 1)


def row(folder: Path, gradient: bool, rerated: bool) -> list[str]:
    case = jg.read(folder / "case.raw", folder / "case.dyr")
    if rerated:
        needed = {g.name: 1.2 * abs(g.p + 1j * g.q) * case.base_power for g in case.generators}
        case = case.set(
            {f"{g.name}.rating": max(g.rating, needed[g.name]) for g in case.generators}
        )
    system, grid = case.build(**OPTIONS), case._in_service()
    bus, unit = disturbances(case)
    flat, fault = jax.block_until_ready([run(system, bus, unit, t, np.inf) for t in (np.inf, 0.0)])
    trip = jax.block_until_ready(run(system, bus, unit, np.inf, 0.0))
    values = np.asarray(flat[OUTPUTS])
    first = np.asarray(flat["bus_*.voltage_magnitude"])[:, 0]
    apart = np.abs(first - [b.voltage for b in grid.buses]).max()
    steps = [str(x.stats["steps"]) if x.ok else x.reason for x in (fault, trip)]
    cells = [folder.name, len(grid.buses), f"{apart:.0e}", f"{np.ptp(values, axis=1).max():.0e}"]
    cells += [*steps, f"{jg.nadir(trip):.2f}" * bool(trip.ok)]
    return [*map(str, cells), f"{gradient_error(system, bus, unit):.2%}" if gradient else ""]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--no-gradient", action="store_true")
    parser.add_argument(
        "--rerate",
        nargs="+",
        default=[],
        help="grids in which to raise each MBASE above its output",
    )
    args = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    jg.speed_up_compiles()
    warnings.simplefilter("ignore")
    titles = [*COLUMNS, "Gradient's error"]
    print(f"| {' | '.join(titles)} |\n{'|---' * len(titles)}|")
    for name in args.names or sorted(x.parent.name for x in args.folder.glob("*/case.dyr")):
        print(
            f"| {' | '.join(row(args.folder / name, not args.no_gradient, name in args.rerate))} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
