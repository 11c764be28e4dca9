"""Learn an inverter plant from its terminal measurements, and predict trips that it has not seen.

With no files it adds a solar plant with dead bands to Kundur's two-area system. The plant's own
model stands in for the real one: it makes the recordings, and the answer.
"""

import argparse
from dataclasses import replace
from typing import Any

import jax
import matplotlib.pyplot as plt
import numpy as np
from _cases import build, by_output, case_parser, launch, read

import jaxgrid as jg
from jaxgrid import devices as d

jax.config.update("jax_enable_x64", True)

TS, AT = np.arange(376) * 0.04, 0.22  # s
UNITS, STYLES = ("MW", "Mvar"), ({"color": "0.7", "lw": 4}, {}, {})


def solar_plant() -> d.ConverterPlant:
    """It holds its voltage, and answers a frequency that is 36 mHz off: a high one the more."""
    converter = {"Lvplsw": 0, "Tg": 0.02, "Rrpwr": 10, "Brkpt": 0.9, "Zerox": 0.4, "Lvpl1": 1.22}
    converter |= {"Volim": 1.2, "Lvpnt1": 0.7, "Lvpnt0": 0.4, "Iolim": -1.3, "Tfltr": 0.02}
    converter |= {"Khv": 0.7, "Iqrmax": 99, "Iqrmin": -99}
    control = {"PFFLAG": 0, "VFLAG": 0, "QFLAG": 0, "PQFLAG": 0, "Vdip": -9, "Vup": 9, "Trv": 0.02}
    control |= {"dbd1": -0.01, "dbd2": 0.01, "Kqv": 2, "Iqh1": 1.1, "Iql1": -1.1, "Vref0": 0}
    control |= {"Tp": 0.02, "QMax": 0.6, "QMin": -0.6, "VMAX": 1.2, "VMIN": 0.8, "Kqp": 0, "Kqi": 0}
    control |= {"Kvp": 0, "Kvi": 0, "Tiq": 0.05, "dPmax": 9, "dPmin": -9, "PMAX": 1, "PMIN": 0}
    control |= {"Imax": 1.3, "Tpord": 0.05}
    plant = {"VCFlag": 0, "RefFlag": 1, "Fflag": 1, "Tfltr": 0.05, "Kp": 2, "Ki": 2, "Tft": 0}
    plant |= {"Tfv": 0.15, "Vfrz": 0, "Rc": 0, "Xc": 0, "Kc": 0.05, "emax": 9, "emin": -9}
    plant |= {"dbd1": 0, "dbd2": 0, "Qmax": 0.6, "Qmin": -0.6, "Kpg": 0.5, "Kig": 1, "Tp": 0.1}
    plant |= {"fdbd1": -6e-4, "fdbd2": 6e-4, "femax": 9, "femin": -9, "Pmax": 1, "Pmin": 0}
    plant |= {"Tg": 0.1, "Ddn": 40, "Dup": 20}
    return d.ConverterPlant(
        converter=d.psse.REGCA1(**converter),
        control=d.psse.REECB1(**control),
        plant=d.psse.REPCA1(**plant),
    )


def built_in() -> jg.Case:
    """Return the two areas with the plant at bus 7, and four small units that can trip."""
    case = jg.cases.kundur().set({"gen_1_1.p": 5.5, "gen_2_1.p": 5.5})
    small = [
        replace(case.generators[i], id="2", rating=150 * p, p=p)
        for i, p in ((0, 1.0), (1, 1.4), (2, 1.1), (3, 1.2))
    ]
    plant = jg.Generator(7, solar_plant(), rating=400, p=2.0, q=0.0, v_set=None)
    return replace(case, generators=[*case.generators, *small, plant])


def disturb(system: jg.System, unit: str, path: str, by: float, trip: str | None) -> jg.Solution:
    """Step a value, and trip a unit if one is named. One compiled program serves both."""
    events = [jg.Step(path, by=by, at=AT), jg.TripGenerator(trip or unit, AT if trip else np.inf)]
    bus = f"bus_{unit.split('_')[1]}"
    outputs = [f"{bus}.voltage_magnitude", f"{bus}.voltage_angle", f"{unit}.*_power"]
    return jg.simulate(system, TS, events, outputs=outputs)


def recordings(case: jg.Case, system: jg.System, args: argparse.Namespace) -> list[jg.Record]:
    """Step the largest loads and the largest units' voltages up and down, and trip some units."""
    live = sorted((x for x in case.loads if x.in_service), key=lambda x: -x.p)
    total, loads = sum(x.p for x in live), [f"{x.name}.p" for x in live[:2]]
    rating = float(system.get(f"{args.unit}.rating")[f"{args.unit}.rating"]) / case.base_power
    runs = [(load, share * total, None) for load in loads for share in (-0.03, 0.02, 0.06)]
    regulated = system.get("gen_*.v_ref")
    paths = [path for name in by_output(case) if (path := f"{name}.v_ref") in regulated]
    runs += [(path, by, None) for path, by in zip(paths, (0.02, -0.02, 0.02, -0.02), strict=False)]
    runs += [(loads[0], 0.0, name) for name in args.train]
    tables = [np.asarray(disturb(system, args.unit, *run)["*"]).T for run in runs]
    return [jg.Record(inputs=x[:, :2], outputs=x[:, 2:] / rating, dt=TS[1]) for x in tables]


def run(args: argparse.Namespace) -> dict[str, np.ndarray]:
    """Return the swings and each model's largest errors, pu, for each trip and each power."""
    case, unit = read(args) if args.raw else built_in(), args.unit
    system = build(case, args)
    load = next(f"{x.name}.p" for x in case.loads if x.in_service)

    def powers(system: jg.System) -> np.ndarray:
        return np.array([disturb(system, unit, load, 0.0, trip)["*"][2:] for trip in args.test])

    records, series = recordings(case, system, args), {"The plant": powers(system)}
    sizes = {"Swing": np.ptp(series["The plant"], axis=-1)}
    for name, width in (("Linear", 0), ("Neural", args.width)):
        device = jg.NeuralDevice.fit(
            records, key=jax.random.key(args.seed), frequency=case.frequency, width=width
        )
        jg.save(args.output / f"{name.lower()}_device.npz", device)
        series[name] = powers(build(case.set({f"{unit}.model": device}), args))
        sizes[name] = np.abs(series[name] - series["The plant"]).max(axis=-1)

    print("Trip         Power   Swing   Largest error: linear, neural")
    figure, axes = plt.subplots(2, len(args.test), sharex=True, squeeze=False, layout="constrained")
    for i, k in np.ndindex(len(args.test), 2):
        swing, *errors = (case.base_power * x[i, k] for x in sizes.values())
        shares = "".join(f"{error:8.2f} ({error / swing:6.1%})" for error in errors)
        print(f"{args.test[i]:12} {UNITS[k]:5}{swing:8.2f}{shares}")
        for (name, values), style in zip(series.items(), STYLES, strict=True):
            axes[k, i].plot(TS, case.base_power * values[i, k], label=name, **style)
        axes[k, i].set(ylabel=UNITS[k], **({"xlabel": "Time, s"} if k else {"title": args.test[i]}))
    axes[0, 0].legend()
    figure.set_size_inches(1 + 3.5 * len(args.test), 5)
    figure.savefig(args.output / "learned_device.png", dpi=110)
    print(f"Wrote both devices and learned_device.png in {args.output}")
    return sizes


def main(argv: list[str] | None = None) -> Any:
    parser = case_parser(__doc__)
    add = parser.add_argument
    add("--unit", default="gen_7_1", help="the plant to replace")
    add("--train", nargs="*", default=["gen_1_2"], metavar="UNIT", help="trips to learn from")
    unseen = ["gen_2_2", "gen_4_2", "gen_3_2"]
    add("--test", nargs="+", default=unseen, metavar="UNIT", help="trips to predict")
    add("--width", type=int, default=8, help="the number of hidden units")
    add("--seed", type=int, default=0)
    return launch(parser, run, argv)


if __name__ == "__main__":
    jg.speed_up_compiles()
    main()
