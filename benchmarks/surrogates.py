"""The accuracy, error bounds and training cost of surrogates, beside plain interpolation.

Each is judged on 200 Sobol points simulated at tolerance 1e-9. A figure is the median over five
seeds, with the worst seed in brackets. Training times include every run,
but not the compiling of the simulation.
"""

import argparse
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from scipy.integrate import solve_ivp
from scipy.interpolate import RBFInterpolator
from scipy.stats import qmc

import jaxgrid as jg
from jaxgrid.results._solution import Table

SPEEDS, FINE = "gen_*.speed", {"rtol": 1e-9, "atol": 1e-9}
SEEDS, POINTS = range(5), 200
METRICS = {"Nadir, mHz": (jg.nadir, 1e3), "RoCoF, mHz/s": (jg.rocof, 1e3)}
METRICS["Settling, s"] = (jg.settling_time, 1.0)
Row = dict[str, float]
Points = dict[str, np.ndarray]


def sobol(study: jg.Study, seed: int = 2022) -> Points:
    unit = qmc.Sobol(len(study.bounds), rng=seed).random_base2(8)[:POINTS]
    points = qmc.scale(unit, *np.transpose(list(study.bounds.values())))
    return dict(zip(study.bounds, points.T, strict=True))


def each(function: Callable[..., Any], points: Points) -> Any:
    result = jg.sweep(function, points)
    assert result.ok.all(), result
    return result.values


class Trial:
    """A study, and its true results at the held-out points."""

    def __init__(self, study: jg.Study, truth: Any = None, **options: Any) -> None:
        self.study, self.points, self.options = study, sobol(study), options
        self.few = len(study.bounds) + 2
        self.run = partial(study, throw=False, **options, **FINE)
        self.truth = each(self.run, self.points) if truth is None else truth

    def fits(self, **settings: Any) -> Iterable[tuple[jg.CTESN, float]]:
        """Yield each seed's surrogate and training time. A small fit compiles first."""
        for seed in (99, *SEEDS):
            started = time.perf_counter()
            options = self.options | settings
            if seed not in SEEDS and "samples" in options:
                options["samples"] = self.few
            surrogate = jg.CTESN.fit(self.study, key=jax.random.key(seed), **options)
            if seed in SEEDS:
                yield surrogate, time.perf_counter() - started

    def interpolated(self, surrogate: jg.CTESN) -> jg.Solution:
        """Return SciPy's cubic radial interpolation, on the unit box, of the same runs' values."""
        low, high = np.transpose(list(self.study.bounds.values()))
        known, wanted = (
            (np.stack([x[name] for name in self.study.bounds], axis=1) - low) / (high - low)
            for x in (surrogate.points, self.points)
        )
        runs = each(partial(surrogate, ts=self.truth.ts[0]), surrogate.points)["*"]
        values = RBFInterpolator(known, runs, kernel="cubic")(wanted)
        return eqx.tree_at(lambda sol: sol._table, self.truth, Table.of(surrogate.names, values))

    def compare(self, title: str, judge: Callable[..., Row], methods: dict[str, Any]) -> None:
        """Print a row for each method, and one for interpolating the first method's runs."""
        rows: dict[str, list[Row]] = {name: [] for name in (*methods, "Interpolation")}
        for name, settings in methods.items():
            for surrogate, seconds in self.fits(**settings):
                cost = {"Runs": len(surrogate._centres), "Training, s": seconds}
                rows[name].append(cost | judge(self, each(surrogate, self.points), surrogate))
                if name == next(iter(methods)):
                    cost = {"Runs": cost["Runs"]}
                    rows["Interpolation"].append(cost | judge(self, self.interpolated(surrogate)))
        show(title, rows)


def show(title: str, rows: dict[str, list[Row]]) -> None:
    def cell(seeds: list[Row], head: str) -> str:
        if head not in seeds[0]:
            return ""
        values = [row[head] for row in seeds]
        if "%" in head and "95%" not in head:
            return f"{min(values):.1f} to {max(values):.1f}"
        middle, worst = (float(f"{x:.2g}") for x in (np.median(values), max(values)))
        return f"{middle:g}" if min(values) == max(values) else f"{middle:g} ({worst:g})"

    heads = list(next(iter(rows.values()))[0])
    lines = [["", *heads], ["---"] * (1 + len(heads))]
    lines += [[name, *(cell(seeds, head) for head in heads)] for name, seeds in rows.items()]
    print(f"\n{title}\n\n" + "\n".join(f"| {' | '.join(line)} |" for line in lines), flush=True)


def bound_figures(name: str, errors: np.ndarray, bounds: np.ndarray) -> Row:
    ratio = np.median(bounds) / max(np.median(errors), 1e-300)
    return {f"{name} covered, %": 100 * np.mean(errors <= bounds), f"{name} bound/error": ratio}


def by_metrics(trial: Trial, predicted: jg.Solution, surrogate: Any = None) -> Row:
    row, bounds = {}, {}
    for head, (metric, unit) in METRICS.items():
        errors = np.abs(metric(predicted) - metric(trial.truth))
        row |= {f"{head}: median": unit * np.median(errors)}
        row |= {f"{head}: 95%": unit * np.percentile(errors, 95)}
        if surrogate is not None and metric is not jg.settling_time:
            bound = each(partial(surrogate.error, metric=metric, outputs=SPEEDS), trial.points)
            bounds |= bound_figures(head.partition(",")[0], errors, bound)
    after = trial.truth.ts[0] > trial.truth.event_times.min()
    errors = np.abs(predicted[SPEEDS] - trial.truth[SPEEDS])[..., after]
    row["Worst in a trace, mHz"] = 6e4 * errors.max()
    if surrogate is not None:
        bound = each(partial(surrogate.error, outputs=SPEEDS), trial.points)
        bounds |= bound_figures("Speeds", errors, bound[SPEEDS][..., after])
    return row | bounds


def by_outputs(trial: Trial, predicted: jg.Solution, surrogate: Any = None) -> Row:
    row = {}
    for head, pattern in {
        "All": "*",
        "Speeds": SPEEDS,
        "Voltages": "bus_*",
        "Currents": "br*",
    }.items():
        errors = np.asarray(predicted[pattern]) - np.asarray(trial.truth[pattern])
        row[f"{head}: RMSE, pu"] = np.sqrt(np.mean(errors**2))
    nadir = np.abs(jg.nadir(predicted) - jg.nadir(trial.truth))
    row["Nadir, mHz: median"] = 1e3 * np.median(nadir)
    if surrogate is not None:
        row["Size, MB"] = sum(x.nbytes for x in jax.tree.leaves(surrogate)) / 1e6
    return row


def by_range(trial: Trial, predicted: jg.Solution, surrogate: Any = None) -> Row:
    truth = np.asarray(trial.truth["*"])
    errors = np.abs(predicted["*"] - truth).max(axis=2) / np.ptp(truth, axis=2)
    return {
        f"{n}: worst, of range": x for n, x in zip(predicted.names, errors.T.max(1), strict=True)
    }


METHODS = {
    "Sensitivities": {"samples": 20},
    "No sensitivities": {"samples": 20, "sensitivities": False},
    "As published": {"method": "paper"},
}


def frequency(args: argparse.Namespace) -> None:
    more = {"Default": {}}
    more["Nadir to 1 mHz"] = {"samples": 10, "tolerance": {jg.nadir: 1e-3}}
    Trial(jg.cases.frequency_study(14)).compare("14 buses", by_metrics, METHODS | more)


def outputs(args: argparse.Namespace) -> None:
    methods = {name: METHODS[name] for name in ("Sensitivities", "As published")}
    Trial(jg.cases.frequency_study(144)).compare("144 buses, 467 outputs", by_outputs, methods)


EIGHT = {"Sensitivities": {"samples": 100}, "Fewer runs": {"samples": 30}}
EIGHT["No sensitivities"] = {"samples": 100, "sensitivities": False}


def eight(args: argparse.Namespace) -> None:
    """Of nine units the wind farm trips. Three inertias, three droops, and two shares of load."""
    folder = args.psse / "multigen_generator_trip"
    case = jg.read(folder / "case.raw", folder / "case.dyr")
    system, gas = case.build(), ("gen_102_RG", "gen_102_SG", "gen_102_WG")
    bounds = {f"{unit}.H": (2.5, 5.0) for unit in gas}
    bounds |= {f"{unit}.governor.R": (0.2, 0.45) for unit in gas}
    shares = {"solar": "gen_102_S.p", "wind": "gen_102_SW.p"}
    dispatch = system.get(*shares.values(), *(f"{unit}.p" for unit in gas))

    def run(params: dict[str, Any], **options: Any) -> jg.Solution:
        moved = {path: params[name] * case.loads[0].p for name, path in shares.items()}
        more = sum(moved[path] - dispatch[path] for path in moved)
        moved |= {f"{unit}.p": dispatch[f"{unit}.p"] - more / len(gas) for unit in gas}
        changed = system.set({path: params[path] for path in bounds} | moved)
        options = {"ts": np.arange(301) / 10, **options}
        return jg.simulate(changed, events=[jg.TripGenerator("gen_102_SW", at=1.0)], **options)

    study = jg.Study(run, bounds | {"solar": (0.02, 0.2), "wind": (0.05, 0.2)})
    Trial(study, outputs=SPEEDS).compare("Eight parameters", by_metrics, EIGHT)


def robertson_rates(t: Any, y: Any, k: dict[str, Any]) -> Any:
    slow, back, fast = k["k1"] * y[0], k["k3"] * y[1] * y[2], k["k2"] * y[1] ** 2
    return [back - slow, slow - back - fast, fast]


def robertson(args: argparse.Namespace) -> None:
    """The truth is SciPy's Radau, at times between those that the surrogate was fitted at."""
    bounds = {name: (0.9 * k, 1.1 * k) for name, k in {"k1": 0.04, "k2": 3e7, "k3": 1e4}.items()}
    fitted, ts = np.logspace(-4, 4, 81), np.logspace(-4, 4, 300)
    study = jg.Study.from_ode(robertson_rates, [1, 0, 0], fitted, bounds, start=0.0)
    points, options = sobol(study), {"t_eval": ts, "rtol": 1e-9, "atol": 1e-14}
    runs = [
        solve_ivp(robertson_rates, (0, ts[-1]), [1, 0, 0], "Radau", args=(k,), **options).y
        for k in (dict(zip(points, x, strict=True)) for x in zip(*points.values(), strict=True))
    ]
    values = dict(zip(("y0", "y1", "y2"), np.swapaxes(runs, 0, 1), strict=True))
    trial = Trial(study, jax.vmap(lambda x: jg.Solution(ts, x))(values))
    rows: dict[str, list[Row]] = {}
    for surrogate, seconds in trial.fits(samples=20):
        for between in ("cubic", "linear", "reservoir"):
            predicted = jax.vmap(partial(surrogate, ts=ts, between=between))(points)
            row = {"Training, s": seconds} | by_range(trial, predicted)
            rows.setdefault(f"Sensitivities, {between} in time", []).append(row)
        rows.setdefault("Interpolation", []).append(by_range(trial, trial.interpolated(surrogate)))
    show("Robertson's equations, 20 runs", rows)


def reservoir(args: argparse.Namespace) -> None:
    """Halfway between the default times, which are mostly off the training grid."""
    study = jg.cases.frequency_study(14)
    trial, ts = Trial(study, truth=()), np.arange(100, 800) / 10 + 0.05
    truth = each(partial(trial.run, ts=ts, outputs=SPEEDS), trial.points)[SPEEDS]
    rows: dict[str, list[Row]] = {}
    for readout in ("rbf", "least_squares"):
        for surrogate, _ in trial.fits(samples=20, readout=readout):
            for between in ("cubic", "linear", "reservoir") if readout == "rbf" else ("reservoir",):
                options = {"ts": ts, "outputs": SPEEDS, "between": between}
                errors = 6e4 * (
                    jax.vmap(partial(surrogate, **options))(trial.points)[SPEEDS] - truth
                )
                row = {
                    "Median, mHz": np.median(abs(errors)),
                    "RMSE, mHz": np.sqrt(np.mean(errors**2)),
                }
                rows.setdefault(f"{readout} readout, {between} in time", []).append(row)
    show("What the reservoir adds: speeds at 14 buses, between the grid's times", rows)


def extremes(args: argparse.Namespace) -> None:
    """500 runs, parameters a million times apart in scale, and a constant output."""
    ts = np.linspace(0, 5, 201)

    def ringing(p: dict[str, Any], **ignored: Any) -> jg.Solution:
        x = jnp.exp(-1e3 * p["decay"] * ts) * jnp.cos(1e-3 * p["speed"] * ts)
        return jg.Solution(ts, {"x": x, "constant": jnp.full_like(ts, 3.0)})

    def judge(trial: Trial, predicted: jg.Solution, surrogate: Any = None) -> Row:
        errors = np.abs(predicted["*"] - trial.truth["*"]).max(axis=(0, 2))
        return {f"{name}: worst": x for name, x in zip(predicted.names, errors, strict=True)}

    study = jg.Study(ringing, {"decay": (2e-4, 1e-3), "speed": (1e3, 5e3)})
    methods = {name: settings | {"samples": 500} for name, settings in METHODS.items()}
    Trial(study).compare("500 runs", judge, methods)


def main() -> None:
    every = (frequency, eight, robertson, extremes, reservoir, outputs)
    parts = {part.__name__: part for part in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--psse", type=Path, metavar="FOLDER", help="the PSS/E reference cases")
    args = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    jg.speed_up_compiles()
    for name in args.only:
        if name == "eight" and args.psse is None:
            print(f"\n{name!r} is left out, since it needs the reference cases in --psse.")
        else:
            parts[name](args)


if __name__ == "__main__":
    main()
