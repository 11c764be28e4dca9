"""Every channel of the PSS/E reference cases: jaxgrid's error beside that of ANDES, in Markdown.

python benchmarks/psse_cases.py FOLDER [CASE ...]
"""

import argparse
import json
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from tqdm import tqdm

import jaxgrid as jg


def event(e: dict[str, Any]) -> Any:
    if e["kind"] == "trip_branch":
        return jg.TripBranch(f"branch_{e['from_bus']}_{e['to_bus']}_{e['circuit']}", at=e["t"])
    if e["kind"] == "bus_fault":
        return jg.BusFault(f"bus_{e['bus']}", at=e["t"], clear=e["t_clear"], r=e["r"], x=e["x"])
    unit = f"gen_{e['bus']}_{e['id']}"
    if e["kind"] == "trip_generator":
        return jg.TripGenerator(unit, at=e["t"])
    reference = {"voltage": "v_ref", "power": "p_ref"}[e["reference"]]
    return jg.Step(f"{unit}.{reference}", by=e["delta"], at=e["t"])


def output(channel: dict[str, Any]) -> str:
    bus, quantity = channel["bus"], channel["quantity"]
    if quantity.startswith("branch_"):
        name = f"branch_{bus}_{channel['to_bus']}_{channel['circuit']}"
        return f"{name}.{quantity.removeprefix('branch_')}"
    return (
        f"bus_{bus}" if channel["id"] is None else f"gen_{bus}_{channel['id']}"
    ) + f".{quantity}"


def reference(folder: Path) -> tuple[dict[str, Any], pd.DataFrame]:
    """Return a case's description, and its trace without the unreliable rows at events."""
    about, trace = (
        json.loads((folder / "case.json").read_text()),
        pd.read_csv(folder / "reference.csv"),
    )
    times = [e[key] for e in about["events"] for key in ("t", "t_clear") if key in e]
    return about, trace[np.abs(trace["t"].to_numpy()[:, None] - times).min(axis=1) > 1e-6]


def errors(folder: Path) -> list[dict[str, Any]]:
    """Return a row for each channel, with the largest absolute error at default tolerances."""
    about, trace = reference(folder)
    system = jg.read(folder / "case.raw", folder / "case.dyr").build(loads=about["load_model"])
    names = {column: output(channel) for column, channel in about["channels"].items()}
    events = [event(e) for e in about["events"]]
    sol = jg.simulate(system, trace["t"].to_numpy(), events, outputs=names.values(), start=0.0)
    return [
        {
            "case": folder.name,
            "channel": column,
            "error": float(np.abs(np.asarray(sol[names[column]]) - trace[column].to_numpy()).max()),
            "andes": channel["andes_error"] or about["andes"]["status"],
            **channel,
        }
        for column, channel in about["channels"].items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds a folder for each case")
    parser.add_argument("cases", nargs="*", help="all by default")
    args = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    cases = args.cases or sorted(path.parent.name for path in args.folder.glob("*/case.json"))
    if not cases:
        parser.error(f"{args.folder} holds no case.")
    print(
        "| Case | Channel | Swing | Specification | jaxgrid | Ratio | ANDES |\n" + "|---" * 7 + "|"
    )
    for name in tqdm(cases, disable=None):
        for row in errors(args.folder / name):
            andes = row["andes"] if isinstance(row["andes"], str) else f"{row['andes']:.1e}"
            figures = " | ".join(f"{row[key]:.1e}" for key in ("swing", "spec_error", "error"))
            ratio = row["error"] / row["spec_error"]
            tqdm.write(f"| {name} | {row['channel']} | {figures} | {ratio:.2f} | {andes} |")


if __name__ == "__main__":
    main()
