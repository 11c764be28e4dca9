"""Learn the IEEE 9-bus grid from noisy set-points, voltages and frequencies, with no angles.

Simulates the recordings, fits the neural ODE and the linear baseline, scores both on step responses
that neither has seen, and saves the model for `choose_set_points.py`.
"""

import argparse
from pathlib import Path
from typing import Any

import jax
import numpy as np
from matplotlib.figure import Figure

import jaxgrid as jg

jax.config.update("jax_enable_x64", True)

HISTORY, STEP, AHEAD = 50, 500, 500  # Rows.


def draw_response(study: Any, data: Any, models: dict[str, Any]) -> Figure:
    """Draw the evaluation run from its first step until just before its second."""
    record, rows = data.evaluation, slice(STEP + 1, STEP + AHEAD)
    inputs, t = record.inputs[rows], study.dt * np.arange(1, AHEAD)
    curves = {"Measured": record.outputs[rows], "True": data.truth.outputs[rows]}
    curves |= {name: model.predict(record[: STEP + 1], inputs) for name, model in models.items()}
    styles = [{"c": "0.8"}, {"c": "k"}, {"c": "C0", "ls": ":"}, {"c": "C1", "ls": "--"}]
    figure = Figure((12, 6), layout="constrained")
    axes = figure.subplots(2, 3, sharex=True)
    for (name, y), style in zip(curves.items(), styles, strict=True):
        hertz = study.case.frequency + study.frequency(inputs, y) / (2 * np.pi)
        for unit, (top, bottom) in enumerate(axes.T):
            top.plot(t, hertz[:, unit], label=name, **style)
            bottom.plot(t, y[:, unit], **style)
    for unit, (top, bottom) in enumerate(axes.T):
        top.set(title=f"Bus {unit + 1}", ylabel="Frequency, Hz")
        bottom.set(xlabel="Time after the step, s", ylabel="Voltage, pu")
        for ax in (top, bottom):
            ax.ticklabel_format(useOffset=False)
    axes[0, 0].legend()
    return figure


def draw_errors(study: Any, data: Any, models: dict[str, Any]) -> Figure:
    figure = Figure((10, 4), layout="constrained")
    voltage, frequency = figure.subplots(1, 2, sharey=True)
    t = study.dt * np.arange(1, AHEAD + 1)
    for name, model in models.items():
        squared = study.errors(model, data) ** 2
        for ax, part in zip((voltage, frequency), np.split(squared, 2, axis=-1), strict=True):
            ax.semilogy(t, np.sqrt(part.mean(axis=(0, 2))), label=name)
    voltage.set(title="Voltage", xlabel="Time after the step, s", ylabel="RMS error over noise")
    frequency.set(title="Frequency", xlabel="Time after the step, s")
    voltage.legend()
    return figure


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--method", choices=("residual", "paper"), default="residual")
    parser.add_argument("--steps", type=int, help="of the optimiser; fewer are faster and worse")
    parser.add_argument("--output", type=Path, default=Path("results"), help="folder for files")
    args = parser.parse_args(argv)
    args.output.mkdir(parents=True, exist_ok=True)

    print("Simulating 7,000 s of random steps, which takes under a minute.")
    study = jg.cases.identification_study(9)
    data = study.datasets(seed=0)
    options = {"validation": data.validation, "method": args.method, "steps": args.steps}
    models = {
        "Linear ARX": jg.identification.ARX.fit(data.training, lags=25),
        "Neural ODE": jg.identify(data.training, HISTORY, key=jax.random.key(0), **options),
    }
    print("RMS error of 100 responses, in multiples of the noise, over 0-2, 2-5 and 5-10 s:")
    for name, model in models.items():
        score = study.score(model, data)
        cells = (
            f"{k} " + " ".join(f"{e:6.3f}" for e in score[k]) for k in ("frequency", "voltage")
        )
        print(name, *cells, sep="   ")
    jg.save(args.output / "ieee9.npz", models["Neural ODE"])
    draw_response(study, data, models).savefig(args.output / "ieee9_response.png", dpi=110)
    draw_errors(study, data, models).savefig(args.output / "ieee9_errors.png", dpi=110)
    print(f"Wrote ieee9.npz, ieee9_response.png and ieee9_errors.png to {args.output}")


if __name__ == "__main__":
    jg.speed_up_compiles()
    main()
