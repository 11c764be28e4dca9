"""The arguments of the command line, and its exit codes."""

import argparse
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

import jax

from .._version import __version__
from ..common import SimulationError
from ..compiling import speed_up_compiles
from ._commands import CRITERIA, check, in_flags, run, screen_case

_CODES = """exit codes:
  0  all is well
  1  a check or a criterion failed, or a run ended early
  2  the files or the arguments cannot be used"""


def _parser() -> argparse.ArgumentParser:
    style = {"epilog": _CODES, "formatter_class": argparse.RawDescriptionHelpFormatter}
    parser = argparse.ArgumentParser("jaxgrid", description="Simulate grid dynamics.", **style)
    parser.add_argument("--version", action="version", version=f"jaxgrid {__version__}")
    shared = argparse.ArgumentParser(add_help=False)
    add = shared.add_argument
    add("network", type=Path, help="a PSS/E .raw or a MATPOWER .m file")
    add("dyr", type=Path, nargs="*", help="PSS/E .dyr files; a later record replaces an earlier")
    add("--encoding", help="of the files, if it is not UTF-8 or Windows-1252")
    add(
        "--loads",
        choices=["impedance", "current", "power"],
        default="impedance",
        help="what a load without a model holds constant (default: impedance)",
    )
    add("--net-unmodelled", action="store_true", help="net units without a model as load")
    add("--drop-unsupported", action="store_true", help="leave out what jaxgrid cannot model")
    add("--widen-limits", action="store_true", help="widen a limit that a unit starts outside")
    add("--reactive-limits", action="store_true", help="enforce them in the power flow")
    add("--until", type=float, metavar="S", help="the end of each run")
    add("--tolerance", type=float, default=1e-6, help="of the solver (default: 1e-6)")
    add("--no-cache", action="store_true", help="keep no compiled programs on disk")
    commands = parser.add_subparsers(required=True, metavar="command")

    def command(name: str, function: object, text: str) -> argparse.ArgumentParser:
        own = commands.add_parser(name, parents=[shared], help=text, description=text, **style)
        own.set_defaults(function=function)
        return own

    add = command(
        "check", check, "Say what was read, and whether the case is fit to run."
    ).add_argument
    add("--no-modes", action="store_true", help="skip the modes, which take long on a large grid")
    add = command("run", run, "Simulate one contingency.").add_argument
    add(
        "--trip",
        action="append",
        default=[],
        metavar="NAME",
        help="a generator, branch or load to trip at 1 s",
    )
    add(
        "--fault",
        action="append",
        default=[],
        metavar="NAME",
        help="a bus or a branch with a three-phase fault at 1 s",
    )
    add("--duration", type=float, default=0.1, metavar="S", help="of those faults (default: 0.1)")
    add("--contingencies", type=Path, metavar="CSV", help="a list to take the events from")
    add("--name", help="which contingency of that list, if it has several")
    add("--dt", type=float, default=0.01, metavar="S", help="between samples (default: 0.01)")
    add(
        "--outputs",
        nargs="+",
        metavar="PATTERN",
        help="default: frequencies, rotor angles and voltages",
    )
    add(
        "--save",
        action="append",
        default=[],
        type=Path,
        metavar="FILE",
        help="ending in .csv, .cfg (COMTRADE), .npz, .png, .pdf or .svg; may be repeated",
    )
    add = command("screen", screen_case, "Run many contingencies against criteria.").add_argument
    group = commands.choices["screen"].add_mutually_exclusive_group()
    group.add_argument("--contingencies", type=Path, metavar="CSV", help="a list of named ones")
    group.add_argument(
        "--each",
        nargs="+",
        default=["*"],
        metavar="PATTERN",
        help="single trips and bus faults (default: all)",
    )
    add(
        "--criteria",
        nargs="+",
        default=["wecc"],
        metavar="NAME[=X,...]",
        help=f"any of {', '.join(CRITERIA)}, with its values, as in damping=0.03 (default: wecc)",
    )
    add("--folder", type=Path, help="keeps finished rows, so that the same command resumes")
    add(
        "--save",
        action="append",
        default=[],
        type=Path,
        metavar="FILE",
        help="ending in .html, .csv or .npz; may be repeated",
    )
    return parser


def _say(kind: str, message: object) -> None:
    print(f"{kind}: {in_flags(message)}", file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit code."""
    args = _parser().parse_args(arguments)
    jax.config.update("jax_enable_x64", True)
    if not args.no_cache:
        speed_up_compiles()
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: _say("warning", message)
        try:
            return 0 if args.function(args) else 1
        except (SimulationError, ValueError, OSError) as error:
            _say("error", error)
            return 1 if isinstance(error, SimulationError) else 2
        except KeyboardInterrupt:
            return 130
