"""What the examples share: reading a user's files, and ending with a message on bad input."""

import argparse
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import jaxgrid as jg


def case_parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser of the files and of the options of `Case.build`."""
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add("raw", nargs="?", type=Path, help="the network, as a .raw or a MATPOWER .m file")
    add("dyr", nargs="?", type=Path, help="its dynamic models")
    add("--loads", choices=["impedance", "current", "power"], default="impedance")
    add("--unmodelled", choices=["error", "load"], default="error", help="units with no record")
    add("--unsupported", choices=["error", "drop"], default="error", help="models that we lack")
    add("--limits", choices=["error", "widen"], default="error", help="those passed at the start")
    add("--reactive-limits", action="store_true", help="apply them in the power flow")
    add("--output", type=Path, default=Path("results"))
    return parser


def read(args: argparse.Namespace) -> jg.Case:
    return jg.read(args.raw, args.dyr) if args.raw else jg.cases.kundur()


def in_units(case: jg.Case, count: int) -> jg.Case:
    """Return the case with each generator split into equal units."""
    units = [
        replace(g, id=str(i + 1), rating=g.rating / count, p=g.p / count)
        for g in case.generators
        for i in range(count)
    ]
    return replace(case, generators=units)


def build(case: jg.Case, args: argparse.Namespace) -> jg.System:
    names = ("loads", "unmodelled", "unsupported", "limits", "reactive_limits")
    return case.build(**{name: getattr(args, name) for name in names})


def by_output(case: jg.Case) -> list[str]:
    """Return the running generators that have a model, with the largest output first."""
    flow = jg.power_flow(case, unsupported="drop")
    output = dict(zip(flow.generators, flow.p.tolist(), strict=True))
    modelled = [g.name for g in case.generators if g.model is not None and g.name in output]
    return sorted(modelled, key=lambda name: -output[name])


def launch(
    parser: argparse.ArgumentParser, run: Callable[[argparse.Namespace], Any], argv: Any
) -> Any:
    args = parser.parse_args(argv)
    if args.raw and not args.dyr:
        parser.error("Give the .dyr file after the network.")
    try:
        args.output.mkdir(parents=True, exist_ok=True)
        return run(args)
    except (ValueError, OSError, jg.SimulationError) as error:
        parser.exit(1, f"{error}\n")
