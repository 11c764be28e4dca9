"""A learned equivalent beside a Ward equivalent and a balanced truncation, on unseen disturbances.

python benchmarks/equivalent.py FOLDER [--keep 'bus_2*']

The folder holds case.raw and case.dyr. The default keeps southern California of WECC 240.
"""

import argparse
import time
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import scipy
from derivatives import in_turns

import jaxgrid as jg
from jaxgrid.equivalents._cut import Cut
from jaxgrid.equivalents._equivalent import model_of
from jaxgrid.equivalents._linear import Linearised, balanced
from jaxgrid.equivalents._model import Weights

OPTIONS: Any = {"unmodelled": "load", "limits": "widen", "reactive_limits": True}
TOLERANCES = 3e-4, 1e-4, 3e-5, 1e-5, 3e-6, 1e-6, 1e-7
TS, CLEARED = np.arange(501) * 0.02, 5 / 60


def ward(system: jg.System, linear: Linearised) -> np.ndarray:
    """The rest's network reduced to the terminals, behind one machine with lumped governors."""
    layout, places = system._layout, linear._differential(linear.rest)
    names = [layout.unknown_names[i].partition(".")[2] for i in places]
    kinds = [
        name if name == "omega" else (name, layout.units[layout.owner[i]].parts[2])
        for name, i in zip(names, places, strict=True)
        if name == "omega" or name.startswith("governor.")
    ]
    rows = [k for k, name in enumerate(names) if name == "omega" or name.startswith("governor.")]
    right = np.zeros((len(places), len(groups := list(dict.fromkeys(kinds)))))
    right[rows, [*map(groups.index, kinds)]] = 1
    ratings = np.asarray(system._values())[layout.values.fixed.indices[layout.values.rating]]
    masses = np.where(np.array(names) == "omega", linear._mass[places], 1)
    left = right * (ratings[layout.owner[places]] * masses)[:, None]
    return linear.rest_model(right, left / left.sum(axis=0))


def truncated(linear: Linearised, states: int, shift: float = 0.25) -> np.ndarray:
    """The rest alone, balanced between its terminals. The shift covers its slowest modes."""
    every = np.eye(n := len(linear._differential(linear.rest)))
    whole = linear.rest_model(every, every)
    a, b, c = whole[:n, :n] - shift * every, whole[:n, n:], whole[n:-2, :n]
    # The frame's angle moves the currents too, as a turn of the terminals' voltages would.
    v = linear.voltage[linear.cut.terminals]
    gain = np.linalg.norm(whole[n:-2, n:] @ np.append(-v.imag, v.real))
    c = np.vstack([c, gain * linear.base_speed * whole[-2, :n] / (2 * np.pi)])
    gramians = [
        scipy.linalg.solve_continuous_lyapunov(x, -y @ y.T) for x, y in ((a, b), (a.T, c.T))
    ]
    roots = [u * np.sqrt(np.maximum(s, 0)) for s, u in map(np.linalg.eigh, gramians)]
    return linear.rest_model(*balanced(*roots, states))


def linear_case(cut: Cut, linear: Linearised, matrix: np.ndarray, width: int) -> jg.Case:
    blank: Any = np.zeros((2 * width, matrix.shape[1])), np.zeros((len(matrix), width))
    model = model_of(cut, linear, Weights(matrix, *blank), np.full(len(cut.names) + 1, 1e9))
    return cut.reduced("equivalent", model, linear.voltage)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--keep", nargs="+", default=["bus_2*"])
    parser.add_argument("--states", type=int, default=32)
    parser.add_argument("--save", type=Path, help="a file for the learned model")
    args = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    jg.speed_up_compiles()
    warnings.filterwarnings("ignore", "(?s).*(widened|\\.dyr:|solved voltages)")
    case = jg.read(args.folder / "case.raw", args.folder / "case.dyr")
    cut, whole = Cut(case, args.keep), case.build(**OPTIONS)
    units = sorted(filter(cut.holds, cut.grid.generators), key=lambda g: -g.p)
    inner = [bus.name for bus in cut.grid.buses if cut.holds(bus) and bus.name not in cut.names]
    trips, faults = [g.name for g in units[2::4]], inner[3::6]
    machines = [g for g in units if isinstance(g.model, jg.devices.SynchronousGenerator)]
    speeds = [f"{g.name}.speed" for g in machines]
    voltages = [*dict.fromkeys(f"bus_{g.bus}.voltage_magnitude" for g in machines)]

    started = time.perf_counter()
    sizes = {"key": jax.random.key(0), "states": args.states, "leave_out": trips + faults}
    learned = jg.equivalent(case, args.keep, **sizes, **OPTIONS)
    print(f"{cut.kept.sum()} of {len(cut.kept)} buses kept, with {len(cut.names)} terminals.")
    print(f"Training took {time.perf_counter() - started:.0f} s, compiling included.\n", flush=True)
    if args.save:
        jg.save(args.save, learned.units[-1].model)
    linear, width = Linearised(whole, cut), learned.units[-1].model.network.mixing.shape[1]
    matrices = {
        "Ward": ward(whole, linear),
        "Balanced truncation": truncated(linear, args.states),
        "Before training": linear.rest_model(*linear.bases(args.states, 1)[0]),
    }
    cases = {name: linear_case(cut, linear, x, width) for name, x in matrices.items()}
    systems = {name: x.build(**OPTIONS) for name, x in (cases | {"Learned": learned}).items()}

    def runs(system: jg.System, tolerance: float = 1e-7) -> list[jg.Solution]:
        pairs = [(bus, 0.0, trips[0], np.inf) for bus in faults]
        pairs += [(faults[0], np.inf, unit, 0.0) for unit in trips]
        events = [[jg.BusFault(b, t, CLEARED), jg.TripGenerator(g, at)] for b, t, g, at in pairs]
        options: Any = {"outputs": speeds + voltages, "rtol": tolerance, "atol": tolerance}
        return [jg.simulate(system, TS, x, throw=False, **options) for x in events]

    def errors(found: list[jg.Solution], expected: list[jg.Solution]) -> np.ndarray:
        rows = []
        for sol, true in zip(found, expected, strict=True):
            for outputs in (speeds, voltages):
                a, b = np.asarray(sol[outputs]), np.asarray(true[outputs])
                swing = np.abs((b - b[:, :1]) * (b > 0))[:, TS > CLEARED].max()
                rows.append(np.abs(a - b).max() / swing if sol.ok and true.ok else np.inf)
        return np.reshape(rows, (-1, 2))

    truth = runs(whole)
    print(f"Errors over {len(faults)} faults and {len(trips)} trips, as median and largest:\n")
    print("| Model | Faults: speed | Voltage | Trips: speed | Voltage |\n|---|---|---|---|---|")
    for name, system in systems.items():
        parts = np.split(errors(runs(system), truth), [len(faults)])
        columns = [x for part in parts for x in part.T]
        cells = " | ".join(f"{np.median(x):.1%}, {x.max():.1%}" for x in columns)
        print(f"| {name} | {cells} |", flush=True)
    calls = []
    for system in (whole, systems["Learned"]):
        exact = truth if system is whole else runs(system)
        tolerance = next(x for x in TOLERANCES if errors(runs(system, x), exact).max() < 0.01)
        calls += [partial(runs, system, x) for x in (5e-7, tolerance)]
    times = np.reshape(in_turns(*calls, rounds=2), (2, 2)).T / len(truth)
    loosest = f"At a solver's error of 1% ({calls[1].args[1]:g} and {calls[3].args[1]:g})"
    for title, (a, b) in zip(["\nAt the default tolerance", loosest], times, strict=True):
        print(f"{title}, a run takes {a:.3f} s whole and {b:.3f} s reduced: {a / b:.1f} times.")


if __name__ == "__main__":
    main()
