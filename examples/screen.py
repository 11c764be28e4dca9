"""Rank every single trip and bus fault of a case, and find the clearing times of the worst faults.

With no files it runs Kundur's two-area system.
"""

import argparse

import jax
import matplotlib.pyplot as plt
import pandas as pd
from _cases import build, case_parser, launch, read

import jaxgrid as jg

jax.config.update("jax_enable_x64", True)

KINDS = {"gen": "Generator trip", "branch": "Branch trip", "bus": "Bus fault"}


def run(args: argparse.Namespace) -> None:
    system = build(read(args), args)
    tolerances = {} if args.tolerance is None else dict.fromkeys(("rtol", "atol"), args.tolerance)
    table = jg.screen(
        system, args.only, until=args.until, clear=args.duration, folder=args.resume, **tolerances
    )
    table.to_csv(args.output / "screen.csv")
    print(table.head(15).round(3).to_string())
    counts = (table[["lost_synchronism", "voltage_collapse", "islanded", "failed"]] > 0).sum()
    print(f"\nOf {len(table)}: {', '.join(f'{n} {name}' for name, n in counts.items())}\n")

    figure, ax = plt.subplots(layout="constrained")
    stable = table[~table["lost_synchronism"] & ~table["failed"]]
    for kind, label in KINDS.items():
        rows = stable[stable.index.str.startswith(kind)]
        ax.plot(rows["lowest_voltage"], rows["nadir"], "o", alpha=0.6, label=label)
    ax.set(xlabel="Lowest voltage, pu", ylabel="Nadir, Hz")
    ax.set_title(f"The {len(stable)} of {len(table)} contingencies that stay in step")
    ax.legend()
    figure.savefig(args.output / "screen.png", dpi=110)

    faults = table[table.index.str.startswith("bus")]
    worst = list(faults.sort_values("rocof", key=abs, ascending=False).index[: args.clearing])
    if worst:
        found = jg.critical_clearing_time(system, worst, resolution=1e-3, **tolerances)
        times = pd.Series(found, worst, name="clearing time, s")
        times.to_csv(args.output / "clearing_times.csv")
        print(f"Critical clearing times, s\n{times.round(3).to_string()}")
    print(f"Wrote the tables and screen.png in {args.output}")


def main(argv: list[str] | None = None) -> None:
    parser = case_parser(__doc__)
    add = parser.add_argument
    add("--only", nargs="+", default="*", metavar="PATTERN", help="such as 'gen_*'")
    add("--duration", type=float, default=0.1, help="of each fault, s")
    add("--until", type=float, default=10.0, help="the end of each run, s")
    add("--tolerance", type=float, help="of the solver; 1e-4 is enough to rank")
    add("--clearing", type=int, default=3, help="how many faults get a critical clearing time")
    add("--resume", metavar="FOLDER", help="keeps finished rows, so that a run can resume")
    launch(parser, run, argv)


if __name__ == "__main__":
    jg.speed_up_compiles()
    main()
