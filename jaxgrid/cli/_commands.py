"""What each command does. Each returns whether all is well."""

import math
import warnings
from argparse import Namespace
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from .. import planning
from ..analysis._modes import modes
from ..common import check_positive, matches, unknown
from ..formats._contingencies import read_contingencies
from ..formats._grids import read
from ..formats._saved import save
from ..grid import Case
from ..grid.assembly import System
from ..grid.run import BusFault, LineFault, TripBranch, TripGenerator, TripLoad, choose, simulate

CRITERIA = {
    "wecc": lambda damping=0.0: planning.wecc_criteria(damping=damping),
    "recovery": planning.VoltageRecovery,
    "dip": planning.VoltageDip,
    "settled": planning.SettledVoltage,
    "frequency": planning.FrequencyLimit,
    "rocof": planning.RocofLimit,
    "synchronism": planning.Synchronism,
    "load-loss": planning.LoadLoss,
    "damping": planning.Damping,
}
_USUAL = ("gen_*.speed", "gen_*.frequency", "gen_*.rotor_angle", "bus_*.voltage_magnitude")
_FLAGS = {
    "`unsupported='drop'`": "--drop-unsupported",
    "`unmodelled='load'`": "--net-unmodelled",
    '`limits="widen"`': "--widen-limits",
    "`reactive_limits=True`": "--reactive-limits",
}
_FLAT = 1e-6  # pu; a run with no event may drift this far.
_SHOWN, _MOST_SAMPLES = 20, 10**7


def in_flags(message: Any) -> str:
    """Return the library's advice with the command's flags in place of its arguments."""
    text = str(message)
    for argument, flag in _FLAGS.items():
        text = text.replace(argument, flag)
    return text


def _built(case: Case, args: Namespace, lenient: bool = False) -> System:
    return case.build(
        loads=args.loads,
        unmodelled="load" if args.net_unmodelled or lenient else "error",
        unsupported="drop" if args.drop_unsupported or lenient else "error",
        limits="widen" if args.widen_limits or lenient else "error",
        reactive_limits=args.reactive_limits,
    )


def _read(args: Namespace) -> Case:
    check_positive(until=args.until, tolerance=args.tolerance)
    return read(args.network, args.dyr, encoding=args.encoding)


def _usual_outputs(system: System) -> list[str]:
    every = choose(system._layout, ("*",), None).directory.places
    return [pattern for pattern in _USUAL if matches(pattern, every)]


def _check_paths(paths: Collection[Path], endings: Collection[str]) -> None:
    """Refuse before the work is done what could not be written after it."""
    for path in paths:
        if path.suffix.lower() not in endings:
            raise ValueError(f"Cannot save {path}: its name must end in {' or '.join(endings)}.")
        if not path.parent.is_dir():
            raise ValueError(f"Cannot save {path}: create the folder {path.parent} first.")


def check(args: Namespace) -> bool:
    case = _read(args)
    print(case.summary())
    grid, lacking = case._in_service(), (*case.unsupported, *case.unsupported_models)
    bare = [x.name for x in (*grid.generators, *grid.units) if x.model is None]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        system = _built(case, args, lenient=True)
    notes = [in_flags(x.message) for x in caught]
    outside = [note for note in notes if "Such limits are widened" in note]
    for note in (note for note in notes if note not in outside):
        warnings.warn(note, stacklevel=1)
    findings = [
        ("unsupported", "; ".join(lacking), args.drop_unsupported),
        (
            "without a model",
            ", ".join(bare[:_SHOWN]) + ", ..." * (len(bare) > _SHOWN),
            args.net_unmodelled,
        ),
        ("outside a limit", " ".join(outside), args.widen_limits),
    ]
    for heading, text, _ in findings:
        print(f"{heading}: {text or 'none'}", flush=True)
    until, outputs = args.until or 10.0, [x for x in _usual_outputs(system) if "angle" not in x]
    ts = np.linspace(0, until, 101)
    sol = simulate(
        system, ts, outputs=outputs, throw=False, rtol=args.tolerance, atol=args.tolerance
    )
    drift = np.ptp(sol["*"], axis=1)
    flat = bool(sol.ok and drift.max() < _FLAT)
    moved = f"{sol.names[drift.argmax()]} moves furthest, by {drift.max():.2g} pu"
    print(f"no event for {until:g} s: {'flat' if flat else 'NOT flat'}; {sol.reason or moved}")
    stable = args.no_modes or _print_modes(system)
    fit = flat and stable and all(allowed or not text for _, text, allowed in findings)
    print("result:", "fit to run" if fit else "NOT fit to run as it stands")
    return fit


def _print_modes(system: System) -> bool:
    try:
        found = modes(system)
    except ValueError as error:
        print(f"modes: not found. {error}")
        return True
    table = found.to_dataframe()
    print("least damped modes:" + " none" * table.empty)
    for f, ratio, shape in table[["frequency", "damping", "shape"]].to_numpy()[:5]:
        print(f"  {f:.2f} Hz, {ratio:.1%}: {shape}")
    growth = float(np.max(found.eigenvalues.real))
    if growth > 1e-4:
        state = found.states[int(found.participation[:, found.eigenvalues.real.argmax()].argmax())]
        print(f"UNSTABLE: a mode grows at {growth:.3g} 1/s, mostly in {state}")
    return growth <= 1e-4


def _events(args: Namespace) -> list[Any]:
    trips: Any = {"gen": TripGenerator, "load": TripLoad}
    events = [trips.get(name.split("_")[0], TripBranch)(name, 1.0) for name in args.trip]
    for name in args.fault:
        events.append(
            (BusFault if name.startswith("bus") else LineFault)(name, 1.0, 1 + args.duration)
        )
    if args.contingencies is None:
        if args.name:
            raise ValueError("--name chooses from a list. Give that with --contingencies.")
        return events
    listed = read_contingencies(args.contingencies, encoding=args.encoding)
    if args.name is None and len(listed) > 1:
        raise ValueError(
            f"{args.contingencies} has {len(listed)} contingencies. Choose one with --name."
        )
    if (name := args.name or next(iter(listed))) not in listed:
        raise unknown(name, listed, "contingency")
    return events + listed[name]


def run(args: Namespace) -> bool:
    _check_paths(args.save, (".csv", ".cfg", ".npz", ".png", ".pdf", ".svg"))
    check_positive(dt=args.dt, until=args.until)
    if not (samples := (args.until or 10) / args.dt) < _MOST_SAMPLES:
        raise ValueError(f"That is {samples:.3g} samples, and the limit is {_MOST_SAMPLES:,}.")
    events, system = _events(args), _built(_read(args), args)
    sol = simulate(
        system,
        np.arange(round(samples) + 1) * args.dt,
        planning.expanded(system, events),
        outputs=args.outputs or _usual_outputs(system),
        max_angle=2 * math.pi,
        throw=False,
        rtol=args.tolerance,
        atol=args.tolerance,
    )
    print(sol.summary())
    writers = {".csv": sol.to_csv, ".cfg": sol.to_comtrade, ".npz": lambda path: save(path, sol)}
    for path in args.save:
        writers.get(path.suffix.lower(), lambda path: sol.plot("*").savefig(path, dpi=130))(path)
    return bool(sol.ok)


def _criteria(words: Collection[str]) -> list[Any]:
    found = []
    for name, _, numbers in (word.partition("=") for word in words):
        if name not in CRITERIA:
            raise unknown(name, CRITERIA, "criterion")
        try:
            made = CRITERIA[name](*(float(x) for x in numbers.split(",") if numbers))
        except (TypeError, ValueError) as error:
            raise ValueError(f"The criterion {name}={numbers} cannot be used: {error}") from None
        found += made if isinstance(made, list) else [made]
    return found


def screen_case(args: Namespace) -> bool:
    _check_paths(args.save, (".html", ".csv", ".npz"))
    criteria, listed = _criteria(args.criteria), args.contingencies
    table = planning.screen(
        contingencies=read_contingencies(listed, encoding=args.encoding) if listed else args.each,
        system=_built(_read(args), args),
        criteria=criteria,
        until=args.until,
        folder=args.folder,
        rtol=args.tolerance,
        atol=args.tolerance,
    )
    shown: Any = table[["passed", "failures", "nadir", "lowest_voltage", "lowest_bus"]]
    print(shown.head(_SHOWN).to_string(float_format="{:.3f}".format))
    print(f"{table['passed'].sum()} of {len(table)} contingencies meet every criterion")
    writers = {
        ".html": table.report,
        ".csv": table.write_csv,
        ".npz": lambda path: save(path, table),
    }
    for path in args.save:
        writers[path.suffix.lower()](path)
    return bool(np.all(table["passed"]))
