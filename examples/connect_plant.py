"""Connect a 200 MW solar plant to WECC 240, judge the grid before and after, and tune the plant.

python examples/connect_plant.py case.raw case.dyr
"""

import argparse
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from _cases import launch

import jaxgrid as jg

BUS, AREA, MW = 3910, 2, 200.0  # Cortina, 230 kV
TOLERANCES = {"rtol": 1e-5, "atol": 1e-5}
GAINS = ["control.Kqv", "control.Trv", "control.Iqh1", "plant.Kp", "plant.Ki"]
STEP, MARGIN = 0.25, 0.01  # of the gains' logarithms in each turn; pu to be reached


def study(args: argparse.Namespace) -> tuple[Any, Any, Any]:
    case = jg.read(args.raw, args.dyr)
    ratio = jg.power_flow(case).short_circuit_ratio(f"bus_{BUS}", MW)
    print(f"The short-circuit ratio at bus {BUS} is {ratio:.1f}.")
    planned = case.shift_generation(-MW, area=AREA).add_plant("solar", BUS, MW)
    contingencies = jg.read_contingencies(args.contingencies)
    criteria = [*jg.wecc_criteria(damping=0.03), jg.SettledVoltage(0.9, 1.1, buses="bus_391?")]
    ride_through = jg.WithinRideThrough("gen_*_PV", "PRC-029")

    def screen(system: jg.System, title: str, *more: Any, before: Any = None) -> Any:
        options: Any = {"criteria": [*criteria, *more], "dt": 0.01, **TOLERANCES}
        table = jg.screen(system, contingencies, **options)
        table.report(
            args.output / f"{title.lower().replace(' ', '_')}.html", title=title, before=before
        )
        print(f"\n{title}", table[["passed", "failures"]].to_string(), sep="\n")
        return table

    system = planned.build()
    before = screen(case.build(), "Without the plant")
    after = screen(system, "With the plant", ride_through, before=before)
    worst = contingencies[after[f"{ride_through.name} margin"].idxmin()]
    tuned = tune(system, worst, ride_through)
    final = screen(tuned, "With the tuned plant", ride_through, before=after)

    runs = [
        jg.simulate(x, np.arange(301) / 200 + 0.5, worst, **TOLERANCES) for x in (tuned, system)
    ]
    options: Any = {"against": runs[1], "labels": ("tuned", "typical"), "criteria": [ride_through]}
    runs[0].plot("gen_*_PV.reactive_power", **options).savefig(args.output / "tuning.png", dpi=110)
    planned = planned.set(tuned.get(*(f"gen_*_PV.{name}" for name in GAINS)))
    jg.write_raw(args.output / "planned.raw", planned)
    jg.write_dyr(args.output / "planned.dyr", planned)
    return before, after, final


def tune(system: jg.System, events: list[Any], criterion: Any) -> jg.System:
    """Move the plant's gains along the margin's gradient until the criterion is met."""
    typical, ts = system.get(*(f"gen_*_PV.{name}" for name in GAINS)), np.arange(301) / 100

    def scaled(logs: Any) -> jg.System:
        return system.set({k: x * jnp.exp(logs[i]) for i, (k, x) in enumerate(typical.items())})

    def margin(logs: Any) -> Any:
        outputs = "bus_*.voltage_magnitude"
        return criterion(jg.simulate(scaled(logs), ts, events, outputs=outputs, **TOLERANCES)).value

    logs = np.zeros(len(typical))
    print()
    for turn in range(12):
        value, slope = jax.value_and_grad(margin)(logs)
        print(f"Turn {turn}: the ride-through margin is {value:+.3f} pu.")
        if value >= MARGIN:
            break
        logs = logs + STEP * slope / jnp.linalg.norm(slope)
    for (name, value), log in zip(typical.items(), logs, strict=True):
        print(f"{name}: {value:.3g} -> {value * np.exp(log):.3g}")
    return scaled(logs)


def main(argv: Any = None) -> Any:
    jax.config.update("jax_enable_x64", True)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("raw", type=Path, help="the network of WECC 240")
    parser.add_argument("dyr", type=Path, help="its dynamic models")
    parser.add_argument(
        "--contingencies", type=Path, default=Path(__file__).with_name("cortina.csv")
    )
    parser.add_argument("--output", type=Path, default=Path("results"))
    return launch(parser, study, argv)


if __name__ == "__main__":
    jg.speed_up_compiles()
    main()
