"""How the nadir depends on the share of inverters, and on how many of those form the grid.

It is the study of Roberts et al. (2022) on a grid from its own files, such as Hawaii 40. Each
inverter plant gets a REGFMA1 twin. A CTESN learns the trip of the largest machine over both shares.

python examples/grid_forming_share.py case.raw case.dyr --reactive-limits --limits widen
"""

import argparse
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from _cases import build, case_parser, launch, read
from matplotlib.figure import Figure
from scipy.interpolate import RBFInterpolator

import jaxgrid as jg
from jaxgrid import devices as d

jax.config.update("jax_enable_x64", True)

TS, LOADING = np.linspace(0, 15, 301), 0.6  # A grid-forming plant runs at this share of its rating.
FORMING = d.ConverterPlant(converter=d.psse.REGFMA1.typical(mp=0.05))


def study_of(case: jg.Case, args: argparse.Namespace) -> jg.Study:
    flow = jg.power_flow(case, unsupported="drop", reactive_limits=args.reactive_limits)
    power = dict(zip(flow.generators, flow.p.tolist(), strict=True))
    running = [g for g in case.generators if power.get(g.name, 0) > 0 and g.model is not None]
    plants = [g for g in running if isinstance(g.model, d.ConverterPlant)]
    if not plants:
        raise ValueError("Give a .raw and a .dyr file with inverter plants that are running.")
    machines = {g.name: g for g in running if isinstance(g.model, d.SynchronousGenerator)}
    tripped = machines.pop(max(machines, key=power.__getitem__))
    twins = [replace(g, id=f"{g.id}F", model=FORMING, p=0.0, metered_branch=None) for g in plants]
    system = build(replace(case, generators=[*case.generators, *twins]), args)
    inverters, turning = (sum(power[g.name] for g in x) for x in (plants, machines.values()))
    total = inverters + turning + power[tripped.name]

    def run(params: dict[str, Any], ts: Any = TS, **options: Any) -> jg.Solution:
        """Machines make way for inverters in rating as in output. The lost unit stays as it is."""
        more, left = params["inverters"] * total / inverters, {}
        fewer = (inverters + turning - params["inverters"] * total) / turning
        scales = [(g, fewer) for g in machines.values()]
        for g, scale in scales + [(g, more * (1 - params["forming"])) for g in plants]:
            left |= {f"{g.name}.p": scale * power[g.name], f"{g.name}.rating": scale * g.rating}
        for g, twin in zip(plants, twins, strict=True):
            p = more * params["forming"] * power[g.name]
            left |= {f"{twin.name}.p": p, f"{twin.name}.rating": p * case.base_power / LOADING}
        events, outputs = [jg.TripGenerator(tripped.name, 0.0)], [f"{x}.speed" for x in machines]
        return jg.simulate(system.set(left), ts, events, outputs=outputs, start=0.0, **options)

    now = inverters / total
    print(f"Inverters give {now:.0%} of the power, and {tripped.name} trips.")
    return jg.Study(run, {"inverters": (0.75 * now, args.most * now), "forming": (0.05, 0.6)})


def mapped(args: argparse.Namespace) -> dict[str, float]:
    study = study_of(read(args), args)
    surrogate = jg.CTESN.fit(study, args.samples, key=jax.random.key(0), sensitivities=False)
    low, high = np.array(list(study.bounds.values())).T

    def nadirs(model: Any, points: np.ndarray) -> np.ndarray:
        return np.array([jg.nadir(model(dict(zip(study.bounds, x, strict=True)))) for x in points])

    trained = np.column_stack([surrogate.points[name] for name in study.bounds])
    plain = RBFInterpolator((trained - low) / (high - low), nadirs(study, trained))
    unit = np.random.default_rng(0).random((args.tests, 2))
    true, predicted = (nadirs(model, low + unit * (high - low)) for model in (study, surrogate))
    errors = {"CTESN": predicted - true, "Plain interpolation": plain(unit) - true}
    errors = {name: 1000 * float(np.abs(x).max()) for name, x in errors.items()}
    print(f"The nadir spans {true.min():.2f} to {true.max():.2f} Hz over {args.tests} new points.")
    for name, error in errors.items():
        print(f"{name}: at most {error:.1f} mHz off")

    x, y = np.meshgrid(*np.linspace(low, high, 41).T)
    grid = jax.vmap(lambda a, b: jg.nadir(surrogate({"inverters": a, "forming": b})))(
        x.ravel(), y.ravel()
    )
    figure = Figure(figsize=(6.5, 4.5), layout="constrained")
    axes = figure.subplots()
    figure.colorbar(axes.contourf(100 * x, 100 * y, grid.reshape(x.shape), 14), label="Nadir, Hz")
    axes.plot(*100 * trained.T, "k.", clip_on=False)
    axes.set(xlabel="Power from inverters, %", ylabel="Grid-forming share of that, %")
    figure.savefig(args.output / "grid_forming_share.png", dpi=130)
    return errors


def main(argv: Any = None) -> dict[str, float]:
    parser = case_parser(__doc__)
    parser.add_argument("--samples", type=int, default=30, help="runs to train on")
    parser.add_argument("--tests", type=int, default=20, help="runs to test on")
    parser.add_argument("--most", type=float, default=1.5, help="inverter share, over the file's")
    return launch(parser, mapped, argv)


if __name__ == "__main__":
    main()
