"""Surrogates across a stability boundary, over contingencies, and driven by an input.

Each is beside a simple baseline, and is judged on points or inputs that no choice rested on.
Training times are those of the processor, and include compiling unless a row says otherwise.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from surrogates import SPEEDS, Row, show, sobol

import jaxgrid as jg


def timed(function: Callable[..., Any], *args: Any, **options: Any) -> tuple[Any, float]:
    started = time.process_time()
    with warnings.catch_warnings(action="ignore"):
        return function(*args, **options), time.process_time() - started


def spread(errors: Any) -> Row:
    return {
        f"Nadir, mHz: {k}": 1e3 * np.percentile(errors, q) for k, q in (("median", 50), ("95%", 95))
    }


def boundary(args: argparse.Namespace) -> None:
    """Kundur's two areas, with no stabilisers, take on 100 MW. About half of the box is stable.

    A point's true side is read from a run of 150 s: its swings must end smaller than at 60 s, and
    smaller than at the start.
    """
    case = jg.read(*(args.data / "psse/fault_kundur" / f"case.{kind}" for kind in ("raw", "dyr")))
    bounds = {"gen_1_1.H": (4.0, 11.0), "gen_2_1.H": (4.0, 11.0), "gen_4_1.H": (4.0, 9.0)}
    bounds |= {f"gen_{n}_1.governor.R": (0.03, 0.07) for n in (1, 2, 4)}
    bounds |= {f"gen_{n}_1.p": (6.8, 7.1) for n in (1, 4)}
    system = case.build().set({"gen_*.governor.VMAX": 1.0, "gen_*.governor.VMIN": 0.3})
    step = jg.Step(f"{case.loads[-1].name}.p", by=1.0, at=1.0)
    study = jg.Study.from_system(system, np.arange(301) / 10, [step], bounds, outputs=SPEEDS)
    points, fine = sobol(study, args.seed), {"rtol": 1e-8, "atol": 1e-8, "throw": False}
    long = timed(jg.sweep, partial(study, ts=np.arange(1501) / 10, **fine), points)[0].values
    speeds = np.asarray(long[SPEEDS])
    first, middle, last = (
        speeds[..., k : k + 200].std(axis=1).mean(axis=1) for k in (10, 500, 1301)
    )
    stable = long.ok & (last < np.maximum(middle, 1e-7)) & (last < first)
    nadirs, rows = 60 * speeds[..., :301].min(axis=(1, 2)), {}
    for name, options in {"Default": {}, "`stable=False`": {"stable": False}}.items():
        for seed in range(args.seeds):
            surrogate, seconds = timed(jg.CTESN.fit, study, key=jax.random.key(seed), **options)
            predicted = jax.vmap(surrogate)(points)
            errors = np.abs(jg.nadir(predicted) - nadirs)[stable]
            bounds = jax.vmap(partial(surrogate.error, metric=jg.nadir))(points)[stable]
            row = {"Runs": len(surrogate._centres) + len(surrogate.unstable["gen_1_1.H"])}
            row |= {"Training, s": seconds, "Right side, %": 100 * np.mean(predicted.ok == stable)}
            row |= spread(errors) | {"Covered, %": 100 * np.mean(errors <= bounds)}
            rows.setdefault(name, []).append(row)
    show(f"{np.mean(stable):.0%} of the box is stable; errors on that side", rows)


def contingencies(args: argparse.Namespace) -> None:
    """WECC 240's 30 largest units each range by 20%, and the others make up for them.

    The trips are those of the third to the twelfth. The two largest often lose synchronism.
    """
    files = (args.data / "psse-large/wecc240" / f"case.{kind}" for kind in ("raw", "dyr"))
    case = timed(jg.read, *files)[0]
    system = timed(case.build, unmodelled="load", limits="widen", reactive_limits=True)[0]
    slack = {bus.number for bus in case.buses if bus.slack}
    units = [g for g in case.generators if g.in_service and g.model and g.bus not in slack]
    units = sorted((g for g in units if g.p > 0), key=lambda g: -g.p)
    names, usual = [g.name for g in units], np.array([g.p for g in units])
    targets, values = (
        jnp.array([*map(system.index, names[2:12])]),
        jax.device_get(system.get("gen_*")),
    )

    @jax.jit
    def moved(system: jg.System, factors: list[jax.Array]) -> jg.System:
        more = usual[:30] * (jnp.array(factors) - 1)
        p = jnp.append(usual[:30] + more, usual[30:] * (1 - more.sum() / usual[30:].sum()))
        return system.set({f"{name}.p": p[i] for i, name in enumerate(names)})

    def run(params: dict[str, Any], **options: Any) -> jg.Solution:
        options = {"ts": np.arange(61) / 10, "rtol": 1e-5, "atol": 1e-5, **options}
        trip = jg.TripGenerator(targets[params["trip"]], at=0.0)
        changed = moved(system, [params[name] for name in names[:30]])
        return jg.simulate(changed, events=[trip], outputs=SPEEDS, max_angle=2 * np.pi, **options)

    def nadir(sol: jg.Solution) -> jax.Array:
        own = [name.removesuffix(".speed") for name in sol.machines]
        inertia = np.array([values[f"{x}.H"] * values[f"{x}.rating"] for x in own]) * sol.online
        return 60 * jnp.min(inertia @ sol[sol.machines]) / inertia.sum()

    study = jg.Study(run, dict.fromkeys(names[:30], (0.8, 1.2)), choices={"trip": names[2:12]})
    key, folder = jax.random.key(0), args.output / "contingencies"
    surrogate, seconds = timed(jg.CTESN.fit, study, 300, key=key, metric=nadir, folder=folder)
    print(surrogate)
    points = sobol(study, args.seed)
    points["trip"] = np.random.default_rng(0).integers(10, size=len(points[names[0]]))
    runs = [
        study(dict(zip(points, x, strict=True)), throw=False)
        for x in zip(*points.values(), strict=True)
    ]
    ok, truth = np.array([[sol.ok, nadir(sol)] for sol in runs]).T
    ok = ok.astype(bool)
    predicted = jax.lax.map(lambda p: (nadir(surrogate(p)), surrogate.error(p, nadir)), points)
    errors = np.abs(predicted[0] - truth)[ok]
    row = spread(errors) | {"Covered, %": 100 * np.mean(errors <= predicted[1][ok])}

    # The baseline has the same runs. Their median gradient is better than a least-squares fit.
    kept = [np.load(path) for path in folder.glob("?" * 20 + ".npz")]
    at, known = np.array([x["point"] for x in kept]), np.array([x["metrics"][0] for x in kept])
    wanted, linear = np.transpose([*points.values()]), np.zeros(len(truth))
    for trip in range(10):
        own, asked = at[:, -1] == trip, wanted[:, -1] == trip
        slope = np.median(known[own, 1:], axis=0) / 0.4
        linear[asked] = wanted[asked, :-1] @ slope + np.mean(known[own, 0] - at[own, :-1] @ slope)
    rows = {
        "Surrogate": [{"Training, s": seconds} | row],
        "Linear": [spread(abs(linear - truth)[ok])],
    }
    show(
        f"WECC 240: the centre of inertia at {ok.sum()} of {len(ok)} points, which stay in step",
        rows,
    )


def _echo(inputs: np.ndarray, size: int, radius: float, gain: float, leak: float) -> np.ndarray:
    """Return the states of a reservoir that each run's input drives, and that input."""
    rng = np.random.default_rng(0)
    inner, outer, bias = rng.normal(size=(size, size)), rng.normal(size=size), rng.normal(size=size)
    inner *= radius / np.abs(np.linalg.eigvals(inner)).max()
    state, states = np.zeros((len(inputs), size)), []
    for u in inputs.T:
        states.append(np.column_stack([state, u]))
        drive = state @ inner + gain * np.outer(u, outer)
        state = state + leak * (np.tanh(drive + 0.3 * bias) - np.tanh(0.3 * bias) - state)
    return np.stack(states, axis=1)


def driven(args: argparse.Namespace) -> None:
    """A load of Kundur's system follows random steps in training, and then ramps and chirps.

    The governors have little headroom, so that large loads make the response nonlinear. Each
    method's settings are chosen on eight more runs of steps.
    """
    system, ts = jg.cases.kundur().build().set({"gen_*.governor.VMAX": 0.84}), np.arange(301) / 10
    rng, rows = np.random.default_rng(args.seed), {}
    steps = rng.uniform(-1, 1, (40, 12)).repeat(rng.integers(15, 40, 12) + 10, axis=1)[:, :301]
    sizes = rng.uniform(-1, 1, (8, 1))
    shapes = sizes * np.array([np.minimum(ts / 10, 1), np.sin(0.3 * ts + 0.03 * ts**2)] * 4)
    inputs = np.vstack([steps, shapes]) * (ts > 5)

    def frequency(u: np.ndarray) -> np.ndarray:
        sol = jg.simulate(
            system, ts, inputs={"load_9_1.p": 17.67 + 2 * jnp.asarray(u)}, outputs=SPEEDS
        )
        return 6e4 * (np.mean(sol[SPEEDS], axis=0) - 1)

    outputs = np.array([*map(frequency, inputs)])
    records = [jg.Record(inputs=u, outputs=y, dt=0.1) for u, y in zip(inputs, outputs, strict=True)]

    def reservoir(size: int, radius: float, gain: float, leak: float, ridge: float) -> np.ndarray:
        states = _echo(inputs, size, radius, gain, leak)
        known = states[:32].reshape(-1, size + 1)
        moments = known.T @ known + ridge * len(known) * np.eye(size + 1)
        return states @ scipy.linalg.solve(moments, known.T @ outputs[:32].ravel())

    def identified(**options: Any) -> np.ndarray:
        model = jg.identify(
            records[:32], 20, validation=records[32:40], key=jax.random.key(0), **options
        )
        later = [model.predict(x[:20], x.inputs[20:])[:, 0] for x in records]
        return np.pad(later, ((0, 0), (20, 0)))

    def rms(found: np.ndarray, runs: slice) -> float:
        return float(np.sqrt(np.mean((found - outputs)[runs] ** 2)))

    def searched() -> np.ndarray:
        draws = 10 ** rng.uniform([-0.3, -1.5, -1.5, -12], [0.1, 0.3, -0.2, -5], (30, 4))
        return min((reservoir(300, *x) for x in draws), key=lambda x: rms(x, slice(32, 40)))

    methods = {"Linear state space": partial(identified, steps=1, learning_rate=1e-12)}
    methods |= {"Reservoir": searched, "`jg.identify`": partial(identified, steps=1000)}
    for name, method in methods.items():
        found, seconds = timed(method)
        errors = {
            "Steps, mHz": rms(found, slice(32, 40)),
            "Ramps and chirps, mHz": rms(found, slice(40, None)),
        }
        rows[name] = [{"Training, s": seconds} | errors]
    show(f"The mean frequency, whose RMS swing is {outputs[40:].std():.0f} mHz", rows)


def main() -> None:
    parts = {part.__name__: part for part in (boundary, contingencies, driven)}
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("data", type=Path, help="the folder of reference data, with psse and psse-large in it")
    add("--only", nargs="+", choices=parts, default=list(parts))
    add("--seed", type=int, default=2022, help="of the points and inputs that judge")
    add("--seeds", type=int, default=3, help="how many fits across the boundary")
    add("--output", type=Path, default=Path("results"), help="it keeps the runs of WECC 240")
    args = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    jg.speed_up_compiles()
    for name in args.only:
        parts[name](args)


if __name__ == "__main__":
    main()
