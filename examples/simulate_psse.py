"""Run a PSS/E case through a disturbance, and write the results as a table and a figure.

With no files it runs Kundur's two-area system. With no disturbance named, it puts a 100 ms fault on
the bus of the largest load.
"""

import argparse
from typing import Any

import jax
import numpy as np
from _cases import build, case_parser, launch, read

import jaxgrid as jg

jax.config.update("jax_enable_x64", True)

AT = 1.0  # s
OUTPUTS = ["gen_*.speed", "gen_*.active_power", "bus_*.voltage_magnitude"]


def arguments() -> argparse.ArgumentParser:
    parser = case_parser(__doc__)
    add = parser.add_argument
    add("--fault", type=int, metavar="BUS", help=f"a bolted fault at {AT:g} s")
    add("--duration", type=float, default=0.1, help="of the fault, s")
    add("--trip", nargs="+", default=[], metavar="NAME", help="such as gen_2_1 or branch_7_8_1")
    add("--until", type=float, default=20.0, help="the end of the run, s")
    return parser


def events(case: jg.Case, args: argparse.Namespace) -> list[Any]:
    """Return the fault, and the trips: as it clears if there is one."""
    bus = args.fault
    if bus is None and not args.trip:
        loads = [d for d in case.loads if d.in_service]
        if not loads:
            raise ValueError("The case has no load. Give --fault or --trip.")
        bus = max(loads, key=lambda d: d.p + d.p_current + d.p_impedance).bus
    at = AT if bus is None else AT + args.duration
    trips = [
        (jg.TripBranch if n.startswith("branch") else jg.TripGenerator)(n, at) for n in args.trip
    ]
    return trips if bus is None else [jg.BusFault(f"bus_{bus}", at=AT, clear=at), *trips]


def run(args: argparse.Namespace) -> None:
    case = read(args)
    print(f"Case\n{case.summary()}\n", flush=True)
    network = {"unsupported": args.unsupported, "reactive_limits": args.reactive_limits}
    system = build(case, args)
    print(f"Power flow\n{jg.power_flow(case, **network).summary()}\n", flush=True)

    ts = np.arange(round(100 * args.until) + 1) / 100
    sol = jg.simulate(system, ts, events(case, args), outputs=OUTPUTS)
    print(f"Simulation\n{sol.summary()}\n")
    sol.to_csv(args.output / "simulation.csv")
    sol.plot(OUTPUTS).savefig(args.output / "simulation.png", dpi=110)
    print(f"Wrote simulation.csv and simulation.png in {args.output}")


def main(argv: list[str] | None = None) -> None:
    launch(arguments(), run, argv)


if __name__ == "__main__":
    jg.speed_up_compiles()
    main()
