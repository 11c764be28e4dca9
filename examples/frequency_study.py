"""How low does frequency fall when a generator trips, for any mix of machines and inverters?

Simulates the published study, fits a CTESN surrogate to 20 runs, scores it on runs that it has not
seen, and maps the answer over every mix. With --full it repeats the paper's accuracy experiment.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
from matplotlib.figure import Figure
from scipy.interpolate import LinearNDInterpolator, RBFInterpolator
from scipy.stats import qmc
from tqdm import tqdm

import jaxgrid as jg

jax.config.update("jax_enable_x64", True)

METRICS = ("Nadir, Hz", "RoCoF, Hz/s", "Settling time, s")
ERRORS = {"Nadir, mHz": 1e3, "RoCoF, mHz/s": 1e3, "Settling, s": 1.0}
TRACES = [(0.6, 0.34), (0.6, 0.17), (0.2, 0.25)]  # The paper's sample traces.
SIZES, DRAWS = (10, 15, 20, 25), 5


def named(point: np.ndarray) -> dict:
    return {"cig": point[0], "gfm": point[1]}


@jax.jit
def measure(solution: jg.Solution) -> jax.Array:
    metrics = jg.nadir(solution), jg.rocof(solution), jg.settling_time(solution)
    return jax.numpy.stack(metrics, axis=-1)


@jax.jit
def predict(surrogate: jg.CTESN, points: np.ndarray) -> jax.Array:
    """Return the three metrics at each point."""
    return measure(jax.vmap(lambda p: surrogate(named(p), outputs="gen_*.speed"))(points))


def baseline(surrogate: jg.CTESN, points: np.ndarray) -> np.ndarray:
    """Return the metrics interpolated linearly between those of the same training runs."""
    trained = np.stack(list(surrogate.points.values()), axis=1)
    return LinearNDInterpolator(trained, predict(surrogate, trained))(points)


def splines(surrogate: jg.CTESN, points: np.ndarray) -> np.ndarray:
    """Return the same by cubic splines, which also reach the corners where no run lies."""
    trained = np.stack(list(surrogate.points.values()), axis=1)
    widths = np.ptp(list(surrogate.bounds.values()), axis=1)
    spline = RBFInterpolator(trained / widths, predict(surrogate, trained), kernel="cubic")
    return spline(points / widths)


def held_out(study: jg.Study, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return Sobol points in the box, and their simulated metrics."""
    unit = qmc.Sobol(2, rng=0).random_base2((count - 1).bit_length())[:count]
    points = qmc.scale(unit, *np.transpose(list(study.bounds.values())))
    runs = tqdm(points, "Held-out runs", disable=None, leave=False)
    return points, np.array([measure(study(named(point), rtol=1e-8, atol=1e-8)) for point in runs])


def errors(
    model: Callable, surrogate: jg.CTESN, points: np.ndarray, truth: np.ndarray
) -> np.ndarray:
    """Return true minus predicted, in the units of ERRORS."""
    return (truth - np.asarray(model(surrogate, points))) * list(ERRORS.values())


def draw_traces(study: jg.Study, surrogate: jg.CTESN) -> Figure:
    figure = Figure(figsize=(8, 6), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True, height_ratios=(2, 1))
    for i, point in enumerate(TRACES):
        run = study(named(point))
        true = run.frequency * run["gen_1_1.speed"]
        predicted = run.frequency * surrogate(named(point))["gen_1_1.speed"]
        top.plot(run.ts, true, f"C{i}", lw=3, alpha=0.6, label=f"cig {point[0]}, gfm {point[1]}")
        top.plot(run.ts, predicted, "k--", lw=1, label="surrogate" if i == 2 else None)
        bottom.plot(run.ts, 1e3 * (true - predicted), f"C{i}")
    top.set(title="The machine at bus 1, simulated and predicted", ylabel="Frequency, Hz")
    bottom.set(xlabel="Time, s", ylabel="Error, mHz")
    top.legend(loc="lower right")
    return figure


def draw_maps(surrogate: jg.CTESN) -> Figure:
    (cig0, cig1), (gfm0, gfm1) = surrogate.bounds.values()
    cig, gfm = np.meshgrid(np.linspace(cig0, cig1, 71), np.linspace(gfm0, gfm1, 31))
    maps = np.array([predict(surrogate, row) for row in np.stack([cig, gfm], axis=-1)])
    figure = Figure(figsize=(14, 4), layout="constrained")
    for axes, title, values in zip(figure.subplots(1, 3), METRICS, maps.T, strict=True):
        figure.colorbar(axes.contourf(cig, gfm, values.T, levels=14))
        axes.scatter(*surrogate.points.values(), 16, "w", edgecolors="k", clip_on=False, zorder=3)
        axes.set(title=title, xlabel="Inverter share, cig", ylabel="Grid-forming share, gfm")
    figure.suptitle("Predicted by the surrogate; dots are its training runs")
    return figure


def demonstrate(study: jg.Study, args: argparse.Namespace) -> dict[str, Figure]:
    print("Fitting a surrogate to 20 runs and their sensitivities.")
    surrogate = jg.CTESN.fit(study, samples=20, key=jax.random.key(args.seed))
    points, truth = held_out(study, 32)
    print(f"\nAbsolute errors on {len(points)} held-out runs: median (largest)")
    print(" " * 22 + "".join(f"{name:>18}" for name in ERRORS))
    for label, model in (("CTESN", predict), ("Plain interpolation", splines)):
        sizes = np.abs(errors(model, surrogate, points, truth)).T
        cells = [f"{np.median(size):.3f} ({size.max():.3f})" for size in sizes]
        print(f"{label:<22}" + "".join(f"{cell:>18}" for cell in cells))
    jg.save(args.output / "surrogate.npz", surrogate)
    print(f"\nWrote {args.output / 'surrogate.npz'}")
    return {"traces": draw_traces(study, surrogate), "maps": draw_maps(surrogate)}


def repeat_paper(study: jg.Study, args: argparse.Namespace) -> dict[str, Figure]:
    points, truth = held_out(study, 200)
    print("\nErrors, true minus predicted, on 200 Sobol points. Medians unless stated.")
    print(f"{'':12}{'Nadir, mHz':^43}{'RoCoF, mHz/s':>14}{'Settling, s':>13}  Baseline's nadir")
    print("Runs  Draw   signed  absolute  95th pct.  within 4      absolute     absolute  absolute")
    figure = Figure(figsize=(14, 4), layout="constrained")
    panels, pooled = figure.subplots(1, 3), {}
    for size in SIZES:
        for draw in range(args.seed, args.seed + DRAWS):
            key = jax.random.key(draw)
            surrogate = jg.CTESN.fit(study, samples=size, key=key, method="paper")
            error = errors(predict, surrogate, points, truth)
            nadir, rocof, settling = np.abs(error).T
            plain = np.abs(errors(baseline, surrogate, points, truth))[:, 0]
            print(
                f"{size:4}{draw:6}{np.median(error[:, 0]):+9.2f}{np.median(nadir):10.2f}"
                f"{np.percentile(nadir, 95):11.1f}{np.mean(nadir <= 4):10.1%}"
                f"{np.median(rocof):14.2f}{np.median(settling):13.1f}{np.median(plain):10.2f}"
            )
            pooled.setdefault(size, []).append(error)
    print("The paper, from one draw of 20 runs at 14 buses: median 0.17 mHz, 95% within 4 mHz.")
    for i, (axes, name) in enumerate(zip(panels, ERRORS, strict=True)):
        samples = {size: np.concatenate(draws)[:, i] for size, draws in pooled.items()}
        edge = np.percentile(np.abs(samples[SIZES[0]]), 95) or 1.0
        width = max(edge / 20, 0.1 if name == "Settling, s" else 0)  # It moves in whole samples.
        bins = width * (np.arange(-20, 22) - 0.5)
        for size, values in samples.items():
            clipped = np.clip(values, bins[0], bins[-1])
            axes.hist(clipped, bins, histtype="step", lw=1.5, label=f"{size} runs")
        axes.set(xlabel=f"{name}: true minus predicted", ylabel="Test points")
    panels[0].legend()
    figure.suptitle(f"Errors over {DRAWS} training draws; the outer bins hold all that lies beyond")
    return {"errors": figure}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cig", type=float, default=0.6, help="inverter share to report on")
    parser.add_argument("--gfm", type=float, default=0.34, help="grid-forming share of those")
    parser.add_argument("--buses", type=int, default=14, choices=(14, 18, 36, 72, 144))
    parser.add_argument("--full", action="store_true", help="run the paper's accuracy experiment")
    parser.add_argument("--seed", type=int, default=0, help="of the first training draw")
    parser.add_argument("--output", type=Path, default=Path("results"), help="folder for files")
    args = parser.parse_args(argv)
    if not (0 < args.cig < 1 and 0 < args.gfm < 1):
        parser.error("--cig and --gfm are shares, strictly between 0 and 1")
    args.output.mkdir(parents=True, exist_ok=True)

    print(f"Building the {args.buses}-bus study and compiling it, which takes under a minute.")
    with tqdm(desc="Compiling", total=2, disable=None, leave=False) as bar:
        study = jg.cases.frequency_study(args.buses)
        bar.update()
        nadir, rocof, settling = measure(study(named((args.cig, args.gfm))))
    print(
        f"With {args.cig:.0%} inverters, {args.gfm:.0%} of them grid-forming, losing 4% of "
        f"generation takes frequency\ndown to {nadir:.3f} Hz at up to {rocof:.3f} Hz/s. It "
        f"settles in {settling:.1f} s."
    )
    for name, figure in (repeat_paper if args.full else demonstrate)(study, args).items():
        figure.savefig(args.output / f"{name}.png", dpi=110)
        print(f"Wrote {args.output / name}.png")


if __name__ == "__main__":
    jg.speed_up_compiles()
    main()
