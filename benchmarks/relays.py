"""What a thousand relays cost a large grid while none of them acts, in compiling and in running."""

import argparse
import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import jax
import numpy as np
from derivatives import SPEEDS, in_turns, named
from timing import print_row

import jaxgrid as jg

COUNT = 1000


def calls(name: str) -> list[Any]:
    """Return a run with no relay, and one with relays on frequency and on voltage."""
    jax.config.update("jax_enable_x64", True)
    system, ts, events = named(name)
    loads = [path.removesuffix(".p") for path in system.get("load_*.p")]
    buses = np.resize([load.split("_")[1] for load in loads], COUNT)
    relays = [
        jg.Relay(
            f"bus_{bus}.{'frequency' if i % 2 else 'voltage_magnitude'}",
            below=(58.0 if i % 2 else 0.3) - 1e-4 * i,
            delay=0.1,
            then=jg.TripLoad(loads[i % len(loads)], at=0.05, share=0.05),
        )
        for i, bus in enumerate(buses)
    ]
    return [
        lambda x=x: jg.simulate(system, ts, x, outputs=SPEEDS) for x in (events, events + relays)
    ]


def first_call(name: str, guarded: bool) -> float:
    call, started = calls(name)[guarded], time.perf_counter()
    jax.block_until_ready(call())
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", help="a folder with case.raw and case.dyr, or trip for Kundur's")
    parser.add_argument(
        "--rounds", type=int, default=3, help="of first calls, each in a new process"
    )
    args = parser.parse_args()
    firsts: list[list[float]] = [[], []]
    for guarded in [False, True] * args.rounds:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            firsts[guarded].append(pool.submit(first_call, args.case, guarded).result())
    plain, guarded = calls(args.case)
    sol = guarded()
    assert sol.fired.shape == (COUNT,) and np.isinf(sol.fired).all()
    rows = {
        "First call": [*map(statistics.median, firsts)],
        "Run": in_turns(plain, guarded, rounds=15),
    }
    print_row("Time of", f"Added by {COUNT:,} relays", heading=True)
    for title, (a, b) in rows.items():
        print_row(title, f"{b / a - 1:+.0%}")


if __name__ == "__main__":
    main()
