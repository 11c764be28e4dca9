"""Fit a unit to a recording by playing its voltage back, and write the result as a .dyr file.

With no files it simulates a noisy recording of a line's trip in Kundur's two-area system, and
starts 30% off.
"""

import argparse
from pathlib import Path
from typing import Any

import jax
import matplotlib.pyplot as plt
import numpy as np
from _cases import build, case_parser, launch, read

import jaxgrid as jg

jax.config.update("jax_enable_x64", True)

QUANTITIES = ("voltage_magnitude", "voltage_angle", "active_power", "reactive_power")


def channels(unit: str) -> list[str]:
    bus = f"bus_{unit.split('_')[1]}"
    return [f"{bus if name.startswith('voltage') else unit}.{name}" for name in QUANTITIES]


def simulated_recording(system: jg.System, unit: str, seed: int = 0) -> jg.Solution:
    """Return 60 samples a second, with noise 40 dB below the variation of each of V, f, P and Q.

    The angle, which drifts without end, is the integral of the noisy frequency.
    """
    ts = np.arange(721) / 60
    trip = jg.TripBranch("branch_7_8_1", at=2.0)
    series = np.array(jg.simulate(system, ts, [trip], outputs=channels(unit))["*"])
    series[1] = np.diff(series[1], prepend=series[1, 0])
    noise = np.random.default_rng(seed).standard_normal(series.shape)
    series += 0.01 * series.std(axis=1, keepdims=True) * noise
    series[1] = np.cumsum(series[1])
    return jg.Solution(ts, dict(zip(channels(unit), series, strict=True)), event_times=[trip.at])


def recording(path: Path, unit: str, events: list[float]) -> jg.Solution:
    record = jg.read_record(path, outputs=QUANTITIES)
    ts, rows = np.arange(len(record)) * record.dt, np.asarray(record.valid)
    series = dict(zip(channels(unit), record.outputs[rows].T, strict=True))
    return jg.Solution(ts[rows], series, event_times=events)


def run(args: argparse.Namespace) -> Any:
    case, unit = read(args), args.unit
    if args.raw and not args.recording:
        raise ValueError("Give the measurements of your case with --recording.")
    if args.recording:
        measured = recording(args.recording, unit, args.events)
    else:
        measured = simulated_recording(build(case, args), unit)
        case = case.set({f"{unit}.H": 6.5 * 1.3, f"{unit}.exciter.K": 200 * 0.7})
    model = jg.playback(case, unit, measured, steady=args.steady, limits=args.limits)
    start, powers = model.system.get(*(f"{unit}.{name}" for name in args.fit)), channels(unit)[2:]
    fit = jg.calibrate(model, measured, start, outputs=powers)
    print(fit.to_dataframe().assign(start=np.array(list(start.values()))).to_string())
    found = {path: x for path, x in fit.params.items() if path not in fit.undetermined}
    jg.write_dyr(args.output / "calibrated.dyr", case, found, original=args.dyr)

    figure, axes = plt.subplots(2, sharex=True, layout="constrained")
    runs = {"Start": model(outputs=powers), "Calibrated": model(found, outputs=powers)}
    for ax, name in zip(axes, powers, strict=True):
        ax.plot(measured.ts, measured[name], ".", color="0.6", label="Measured")
        for label, sol in runs.items():
            ax.plot(sol.ts, sol[name], label=label)
        ax.set_ylabel(f"{name.partition('.')[2]}, pu")
    axes[1].set_xlabel("Time, s")
    axes[0].legend()
    figure.savefig(args.output / "calibration.png", dpi=110)
    print(f"Wrote calibrated.dyr and calibration.png in {args.output}")
    return fit


def main(argv: list[str] | None = None) -> Any:
    parser = case_parser(__doc__)
    add = parser.add_argument
    columns = f"a time and {', '.join(QUANTITIES)}, in pu of the system's base and radians"
    add("--recording", type=Path, help=f"a CSV file with {columns}")
    add("--events", nargs="+", type=float, default=[], help="when switches act, s from its start")
    add("--unit", default="gen_2_1")
    add("--fit", nargs="+", default=["H", "exciter.K", "governor.VMIN"], metavar="NAME")
    add("--steady", type=float, default=2.0, help="for how long the recording is at rest, s")
    return launch(parser, run, argv)


if __name__ == "__main__":
    jg.speed_up_compiles()
    main()
