"""The error and the cost of first and second derivatives, and the cost of a `Stepper`.

Each loss is a function of all inertias and droops. Costs are under `jit`, and are the medians of
rounds in which the things compared take turns.
"""

import argparse
import statistics
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from timing import compile_timed, print_row

import jaxgrid as jg

SPEEDS, DEFAULT, FINEST = "gen_*.speed", 5e-7, 1e-11
TOLERANCES = (1e-3, 1e-4, 1e-5, DEFAULT, 1e-8)
HEADINGS = {
    "first": ["Loss", "A gradient, in runs", *(f"Error at {x:g}" for x in TOLERANCES)],
    "second": ["A Hessian-vector product, in gradients", "Error", "Compile, s"],
    "stepper": ["Under `lax.scan`", "In a Python loop", "Under `scan`, with changing actions"],
}


class Run(NamedTuple):
    system: jg.System
    ts: Any
    events: Any


def named(name: str) -> Run:
    if name.isdigit():
        study = jg.cases.frequency_study(int(name))
        return Run(study.system({"cig": 0.5, "gfm": 0.25}), study.ts, study.events)
    if name == "trip":
        trip = jg.TripGenerator("gen_2_1", at=1.0)
        return Run(jg.cases.kundur().build(), np.arange(201) / 10, [trip])
    if name == "fault":
        return Run(jg.cases.kundur().build(), np.arange(201) / 20, [jg.BusFault("bus_8", 1, 1.1)])
    with warnings.catch_warnings(action="ignore"):
        case = jg.read(Path(name) / "case.raw", Path(name) / "case.dyr")
        system = case.build(unmodelled="load", limits="widen", reactive_limits=True)
    unit = max((g for g in case.generators if g.in_service and g.model), key=lambda g: g.p)
    return Run(system, np.arange(201) / 10, [jg.TripGenerator(unit.name, at=1.0)])


def title(name: str) -> str:
    if name in ("trip", "fault"):
        return f"Kundur, a {name}"
    return f"Frequency study, {name} buses" if name.isdigit() else Path(name).name


def loss_of(run: Run) -> tuple[Callable[..., Any], np.ndarray]:
    """Return a mix of the nadir and the mean square deviation, in the logarithms of parameters."""
    values, as_dict = ravel_pytree(run.system.get("gen_*.H", "gen_*.governor.R"))

    def loss(x: Any, tolerance: Any = DEFAULT, square: Any = 0.0) -> jax.Array:
        options = {"rtol": tolerance, "atol": tolerance, "outputs": SPEEDS, "throw": False}
        system = run.system.set(as_dict(values * jnp.exp(x)))
        sol = jg.simulate(system, run.ts, run.events, **options)
        mixed = (1 - square) * jg.nadir(sol) + square * jnp.mean((60 * (sol[SPEEDS] - 1)) ** 2)
        return jnp.where(sol.ok, mixed, np.nan)

    return loss, np.zeros(len(values))


def in_turns(*calls: Callable[[], Any], rounds: int = 9) -> list[float]:
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(rounds + 1):
        for call, own in zip(calls, times, strict=True):
            started = time.perf_counter()
            jax.block_until_ready(call())
            own.append(time.perf_counter() - started)
    return [statistics.median(own[1:]) for own in times]


def apart(found: Any, expected: Any) -> str:
    return f"{100 * np.linalg.norm(found - expected) / np.linalg.norm(expected):.2g}%"


def first(name: str) -> None:
    loss, x = loss_of(named(name))
    run, slope = (compile_timed(f, x, DEFAULT, 0.0)[1] for f in (loss, jax.grad(loss)))
    calls = [lambda f=f, s=s: f(x, DEFAULT, s) for f, s in ((run, 0.0), (slope, 0.0), (slope, 1.0))]
    run_s, *times = in_turns(*calls)
    for what, square, seconds in zip(("Nadir", "Mean square"), (0.0, 1.0), times, strict=True):
        exact = slope(x, FINEST, square)
        errors = [apart(slope(x, tolerance, square), exact) for tolerance in TOLERANCES]
        print_row(title(name), what, f"{seconds / run_s:.1f}", *errors)


def second(name: str) -> None:
    loss, x = loss_of(named(name))
    v, step = np.random.default_rng(0).normal(size=len(x)), 1e-3
    _, slope = compile_timed(jax.grad(loss), x, DEFAULT, 1.0)
    compile_s, product = compile_timed(
        lambda x, v: jax.jvp(lambda x: jax.grad(loss)(x, DEFAULT, 1.0), (x,), (v,))[1], x, v
    )
    expected = (slope(x + step * v, FINEST, 1.0) - slope(x - step * v, FINEST, 1.0)) / (2 * step)
    slope_s, product_s = in_turns(lambda: slope(x, DEFAULT, 1.0), lambda: product(x, v))
    error = apart(product(x, v), expected)
    print_row(title(name), f"{product_s / slope_s:.1f}", error, f"{compile_s:.0f}")


def stepper(name: str) -> None:
    system, _, events = named(name)
    stepper = jg.Stepper(system, 0.1, "gen_*.v_ref", SPEEDS)

    def periods(start: Any, actions: Any) -> Any:
        return jax.lax.scan(lambda s, a: stepper.step(s, {"gen_*.v_ref": a}), start, actions)[1]

    def by_hand(state: Any) -> Any:
        for _ in range(100):
            state, seen = stepper.step(state)
        return seen

    held, moving = np.zeros(100), 0.002 * np.sin(np.arange(100))
    scan, ts = jax.jit(periods), np.arange(101) / 10
    run_s, *times = in_turns(
        lambda: jg.simulate(system, ts, events, outputs=SPEEDS),
        lambda: scan(stepper.reset(events)[0], held),
        lambda: by_hand(stepper.reset(events)[0]),
        lambda: scan(stepper.reset(events)[0], moving),
    )
    print_row(title(name), *(f"{seconds / run_s:.1f}" for seconds in times))


def main() -> None:
    parts = {"first": first, "second": second, "stepper": stepper}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "cases",
        nargs="*",
        default=["trip", "fault", "18", "144"],
        help="trip or fault in Kundur's system, a size of the frequency study, or a folder",
    )
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    args = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    jg.speed_up_compiles(cache=None)
    for part in args.parts:
        print_row("Case", *HEADINGS[part], heading=True)
        for name in args.cases:
            parts[part](name)


if __name__ == "__main__":
    main()
