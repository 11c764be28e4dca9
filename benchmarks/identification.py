"""The identification study: three grids, a search, known equations, a graph and real recordings.

All parts take about 3 hours on one core. Each writes its own JSON file, so parts can run side by
side, and the tables are printed from whichever files the output folder holds.
"""

import argparse
import importlib.util
import json
import time
from functools import cache, partial
from pathlib import Path
from typing import Any

import grey_box
import jax
import numpy as np
from recordings import isone, tanks
from tqdm import tqdm

import jaxgrid as jg

jax.config.update("jax_enable_x64", True)

Row = dict[str, Any]

SEEDS = 3
PUBLISHED = {
    "Paper, TCN": {"method": "paper"},
    "Paper, MLP": {"method": "paper", "encoder": "mlp"},
}
ABLATIONS = {
    "Linear start alone": {"steps": 1, "learning_rate": 1e-12},
    "No linear start": {"linear": False, "states": 11},
    "Adam for SOAP": {"optimizer": "adam"},
    "Plain squared error": {"balanced": False},
}
SEARCHED = {"method": "paper", "curriculum": False, "horizon": 64, "steps": 1000, "epochs": 20}
HOLDS, HOLD_STEPS = 5, 12


@cache
def grid(buses: int) -> tuple[Any, Any, list[jg.Record]]:
    """Return a study, its datasets, and runs in which a random step is held for 60 s."""
    study, rng = jg.cases.identification_study(buses), np.random.default_rng(1)
    draws = study.nominal + study.amplitude * rng.uniform(-1, 1, (HOLDS, 2, len(study.nominal)))
    holds = [study.simulate(pair.repeat([1, HOLD_STEPS], axis=0)) for pair in draws]
    return study, study.datasets(0), holds


def score(buses: int, model: Any) -> Row:
    study, data, holds = grid(buses)
    rng, late = np.random.default_rng(2), []
    for run in holds:
        measured = run.outputs[:251] + data.noise * rng.normal(size=run.outputs[:251].shape)
        history = jg.Record(inputs=run.inputs[:251], outputs=measured, dt=run.dt)
        late.append((model.predict(history, run.inputs[251:]) - run.outputs[251:])[-500:])
    return study.score(model, data) | {
        "mid_transient": study.score(model, data, delay=0.5)["all"],
        "hold": np.sqrt(np.mean((np.array(late) / data.noise) ** 2)),
    }


def trained(buses: int, variants: dict[str, Row]) -> list[Row]:
    """Return the medians over the seeds. The first seed's CPU time includes the compile."""
    data, rows = grid(buses)[1], []
    for name, options in tqdm(variants.items(), f"IEEE {buses}", disable=None, leave=False):
        scores, seconds = [], []
        for seed in range(SEEDS):
            started, key = time.process_time(), jax.random.key(seed)
            model = jg.identify(data.training, 50, validation=data.validation, key=key, **options)
            seconds.append(time.process_time() - started)
            scores.append(score(buses, model))
        medians = {k: np.median([s[k] for s in scores], axis=0) for k in scores[0]}
        times = {"cpu_s": np.median(seconds[1:]), "first_cpu_s": seconds[0]}
        rows.append({"grid": buses, "model": name, **medians, **times, "seeds": scores})
    return rows


def study(buses: int, args: argparse.Namespace) -> list[Row]:
    linear = jg.identification.ARX.fit(grid(buses)[1].training, 25)
    baseline = {"grid": buses, "model": "ARX", **score(buses, linear)}
    return [baseline, *trained(buses, PUBLISHED | {"Default": {}})]


def search(encoder: str, args: argparse.Namespace) -> list[Row]:
    result = jg.identification.search(
        *grid(9)[1][:3],
        folder=args.output / "search",
        key=jax.random.key(0),
        trials=args.trials,
        workers=args.workers,
        trial_seconds=args.trial_seconds,
        history=50,
        encoder=encoder,
        **SEARCHED,
    )
    states = [trial.state.name.lower() for trial in result.study.trials]
    winner = result.study.best_params
    counts = {state: states.count(state) for state in sorted(set(states))}
    fixed = SEARCHED | {"encoder": encoder}
    unsearched, best = trained(9, {"Unsearched": fixed, "Winner": fixed | winner})
    return [unsearched, best | {"note": f"{counts}, test loss {result.loss:.3g}: {winner}"}]


def torch(args: argparse.Namespace) -> list[Row]:
    from torch_step import compare_with_torch

    return [compare_with_torch(grid(9)[1].training)]


PARTS = {
    **{f"ieee{buses}": partial(study, buses) for buses in (9, 30, 39)},
    "ablation": lambda args: trained(9, ABLATIONS),
    **{f"search_{encoder}": partial(search, encoder) for encoder in ("tcn", "mlp")},
    "known": lambda args: grey_box.known(*grid(9)[:2]),
    "graph": lambda args: grey_box.graph(*grid(39)[:2]),
    "known_tanks": lambda args: grey_box.tanks(args.data / "cascaded_tanks.csv"),
    "tanks": lambda args: tanks(args.data / "cascaded_tanks.csv"),
    "isone": lambda args: isone(args.data / "isone_case3_pmu.csv"),
    "torch": torch,
}
HIDDEN = ("seeds", "note", "frequency_hz", "voltage_pu")  # In the JSON files only.


def table(rows: list[Row]) -> str:
    def cell(value: Any) -> str:
        if isinstance(value, list):
            return " / ".join(map(cell, value))
        return f"{value:.3g}" if isinstance(value, float) else str(value)

    keys = [key for key in dict.fromkeys(k for row in rows for k in row) if key not in HIDDEN]
    lines = [keys, ["---"] * len(keys), *([cell(row.get(k, "")) for k in keys] for row in rows)]
    notes = [row["note"] for row in rows if "note" in row]
    return "\n".join([*("| " + " | ".join(line) + " |" for line in lines), *notes])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=list(PARTS))
    parser.add_argument("--data", type=Path, help="folder with the two real recordings")
    parser.add_argument("--trials", type=int, default=20, help="of each search")
    parser.add_argument("--trial-seconds", type=float, default=60, help="limit on one trial")
    parser.add_argument("--workers", type=int, default=1, help="processes of a search")
    parser.add_argument("--output", type=Path, default=Path("results"), help="folder for files")
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)
    lacking = {} if args.data else dict.fromkeys(("tanks", "known_tanks", "isone"), "pass --data")
    if importlib.util.find_spec("torchdiffeq") is None:
        lacking["torch"] = 'install the extra "torch"'

    for part in args.parts:
        if part in lacking:
            print(f"Skipping {part}: {lacking[part]}.")
            continue
        result = {"device": jax.devices()[0].device_kind, "rows": PARTS[part](args)}
        text = json.dumps(result, indent=2, default=lambda array: array.tolist())
        (args.output / f"identification_{part}.json").write_text(text + "\n")
    print("Grid errors are RMS, in multiples of the noise, over (0, 2] / (2, 5] / (5, 10] s.")
    for part in PARTS:
        if (path := args.output / f"identification_{part}.json").exists():
            result = json.loads(path.read_text())
            print(f"\n{part}, on {result['device']}\n\n{table(result['rows'])}")


if __name__ == "__main__":
    main()
