"""Delayed voltage recovery: a fault stalls air conditioners, which then hold the voltage down.

Give it a case whose .dyr file has ACMTBLU1 or CMLDBLU loads, such as the IEEE 39-bus case with
motors from the RLGC project. It runs the fault with stalling, and again with stalling switched off.
"""

import argparse
from typing import Any

import jax
import numpy as np
from _cases import build, case_parser, launch, read
from matplotlib.figure import Figure

import jaxgrid as jg

jax.config.update("jax_enable_x64", True)

START, LEVEL = 1.0, 0.9


def recovery_time(ts: np.ndarray, voltage: np.ndarray) -> float:
    """Return how long after the fault the voltage is last below 90% of its starting value, s."""
    low = np.flatnonzero(voltage < LEVEL * voltage[0])
    return np.inf if len(low) and low[-1] == len(ts) - 1 else ts[low].max(initial=START) - START


def study(args: argparse.Namespace) -> dict[str, float]:
    case = read(args)
    loads = [load for load in case.loads if hasattr(load.model, "Tstall") and load.in_service]
    if not loads:
        raise ValueError("Give a .raw and a .dyr file with ACMTBLU1 or CMLDBLU loads.")
    system, ts = build(case, args), np.linspace(0, args.until, 1501)
    fault = jg.BusFault(f"bus_{args.fault}", START, START + args.clear)
    outputs = ["bus_*.voltage_magnitude", "load_*.stalled", "load_*.connected"]
    changes = {"With stalling": {}, "Without": {"load_*.Tstall": 9999.0}}
    runs = {
        title: jg.simulate(system.set(own), ts, [fault], outputs=outputs, max_angle=2 * np.pi)
        for title, own in changes.items()
    }

    def delay(sol: jg.Solution, load: jg.Load) -> float:
        return recovery_time(ts, np.asarray(sol[f"bus_{load.bus}.voltage_magnitude"]))

    load = max(loads, key=lambda load: delay(runs["With stalling"], load))
    figure = Figure(figsize=(7, 5.5), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True)
    times = {}
    for title, sol in runs.items():
        times[title] = delay(sol, load)
        print(f"{title}: bus {load.bus} recovers to {LEVEL:.0%} after {times[title]:.2f} s")
        top.plot(ts, sol[f"bus_{load.bus}.voltage_magnitude"], label=title)
    for name in ("stalled", "connected"):
        bottom.plot(ts, 100 * runs["With stalling"][f"{load.name}.{name}"], label=name.capitalize())
    top.set(ylabel=f"Voltage at bus {load.bus}, pu", ylim=(0.4, None))
    bottom.set(xlabel="Time, s", ylabel="Its air conditioners, %")
    top.legend(), bottom.legend()
    figure.savefig(args.output / "stalled_motors.png", dpi=130)
    return times


def main(argv: Any = None) -> dict[str, float]:
    parser = case_parser(__doc__)
    parser.add_argument("--fault", type=int, default=18, help="the number of the faulted bus")
    parser.add_argument("--clear", type=float, default=0.08, help="the fault's length, s")
    parser.add_argument("--until", type=float, default=30.0)
    return launch(parser, study, argv)


if __name__ == "__main__":
    main()
