"""The defaults of `identify` on two real recordings, beside linear baselines."""

import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

import jaxgrid as jg
from jaxgrid.identification import ARX


def _seeds(record: jg.Record, count: int) -> tuple[list[Any], float]:
    started = time.process_time()
    models = [jg.identify(record, key=jax.random.key(seed)) for seed in range(count)]
    return models, (time.process_time() - started) / count


def tanks(path: Path) -> list[dict[str, Any]]:
    """Free-run error, V, on the test record after its first 50 samples."""
    train, test = (
        jg.read_record(path, inputs=f"u{part}", outputs=f"y{part}", dt=4) for part in ("Est", "Val")
    )

    def error(model: Any) -> float:
        predicted = model.predict(test[:50], test.inputs[50:])
        return float(np.sqrt(np.mean((predicted - test.outputs[50:]) ** 2)))

    models, seconds = _seeds(train, 5)
    errors = list(map(error, models))
    return [
        {"model": "ARX, 8 lags", "error_v": error(ARX.fit(train, 8))},
        {"model": "Default", "error_v": np.median(errors), "each_seed": errors, "cpu_s": seconds},
    ]


def isone(path: Path) -> list[dict[str, Any]]:
    """Errors of 2 s forecasts of the decaying oscillation, after training on the growing one."""
    with path.open() as file:
        points = list(dict.fromkeys(file.readline().strip().split(",")[1:]))
    points.remove("Sub:1:Ln:1")  # It has dropouts.
    record = jg.read_record(path, outputs=[f"{p} {kind}" for kind in ("F", "VM") for p in points])
    train, starts = record[:2700], range(2700, 3976, 15)

    def errors(model: Any) -> np.ndarray:
        found = [
            model.predict(record[:k], record.inputs[k : k + 60]) - record.outputs[k : k + 60]
            for k in starts
        ]
        return np.sqrt(np.mean(np.reshape(found, (-1, 2, len(points))) ** 2, axis=(0, 2))) * [
            1e3,
            1,
        ]

    models, seconds = _seeds(train, 3)
    results = {
        "One autoregression per channel": errors(ARX.fit(train, 60, coupled=False)),
        "Vector autoregression, ridge 10": errors(ARX.fit(train, 60, ridge=10)),
        "Default": np.median(list(map(errors, models)), axis=0),
    }
    rows = [{"model": k, "frequency_mhz": f, "voltage_kv": v} for k, (f, v) in results.items()]
    rows[-1]["cpu_s"] = seconds
    return rows
