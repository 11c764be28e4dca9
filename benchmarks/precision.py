"""What single precision, which TPUs need, costs each part of jaxgrid in accuracy.

Each precision runs in a process of its own.
"""

import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
from timing import print_row

import jaxgrid as jg

POINT, SPEEDS = {"cig": 0.5, "gfm": 0.25}, "gen_*.speed"
TOLERANCES = (1e-3, 1e-4, 1e-5, 3e-6)


def simulations(tolerances: tuple[float, ...]) -> dict[str, Any]:
    """Return the frequencies, Hz, and the nadir's slope in the inertias, at each tolerance."""
    study, trip = jg.cases.frequency_study(18), jg.TripGenerator("gen_2_1", at=1.0)
    runs = {
        "Frequency study": (study.system(POINT), study.ts, study.events),
        "Kundur": (jg.cases.kundur().build(), np.arange(201) / 10, [trip]),
    }
    results = {}
    for name, (system, ts, events) in runs.items():

        def nadir(params: Any, tolerance: float, run: Any = (system, ts, events)) -> Any:
            options = {"rtol": tolerance, "atol": tolerance, "throw": False, "outputs": SPEEDS}
            sol = jg.simulate(run[0].set(params), *run[1:], **options)
            return jg.nadir(sol), sol

        slope = jax.jit(jax.grad(nadir, has_aux=True))
        for tolerance in tolerances:
            gradient, sol = slope(system.get("gen_*.H"), tolerance)
            found = 60 * np.asarray(sol[SPEEDS], float), np.array([*gradient.values()], float)
            results[name, tolerance] = found if sol.ok else None
    return results


def learned(folder: Path) -> dict[str, np.ndarray]:
    """Return the predictions of the models in a folder."""
    surrogate, model = (jg.load(folder / f"{name}.npz") for name in ("surrogate", "model"))
    record = recording()
    predicted = model.predict(record[:50], record.inputs[50:])
    return {"surrogate": 60 * np.asarray(surrogate(POINT)[SPEEDS], float), "model": predicted}


def recording() -> jg.Record:
    """Return a record of a driven pendulum."""
    u, x, rows = np.random.default_rng(0).uniform(-0.8, 0.8, 80).repeat(25), np.zeros(2), []
    for held in u:
        rows.append(x[0])
        for _ in range(10):
            x += 0.01 * np.array([x[1], 4 * (held - np.sin(x[0])) - 1.5 * x[1]])
    return jg.Record(inputs=u, outputs=np.array(rows), dt=0.1)


def in_double(folder: Path) -> tuple[Any, Any]:
    jax.config.update("jax_enable_x64", True)
    jg.speed_up_compiles()
    key, study = jax.random.key(0), jg.cases.frequency_study(18)
    jg.save(folder / "surrogate.npz", jg.CTESN.fit(study, 20, key=key, outputs=SPEEDS))
    jg.save(folder / "model.npz", jg.identify(recording(), history=20, key=key, steps=400))
    return simulations((*TOLERANCES, 1e-9)), jax.device_get(learned(folder))


def in_single(folder: Path) -> tuple[Any, Any]:
    jg.speed_up_compiles()
    return simulations(TOLERANCES), jax.device_get(learned(folder))


def main() -> None:
    results = []
    with tempfile.TemporaryDirectory() as scratch:
        for job in (in_double, in_single):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                results.append(pool.submit(job, Path(scratch)).result())
    (double, exact), (single, rounded) = results

    def errors(found: Any, reference: Any) -> str:
        if found is None:
            return "fails | fails"
        slope = np.linalg.norm(found[1] - reference[1]) / np.linalg.norm(reference[1])
        return f"{1e3 * np.abs(found[0] - reference[0]).max():.2g} | {slope:.2%}"

    heads = ("Double's error", "Single's error", "Single less double")
    print("| Case | Tolerance |", *(f"{head}, mHz | Gradient |" for head in heads))
    print("|---" * 8 + "|")
    for name, tolerance in single:
        cells = [errors(runs[name, tolerance], double[name, 1e-9]) for runs in (double, single)]
        cells.append(errors(single[name, tolerance], double[name, tolerance]))
        print(f"| {name} | {tolerance:g} | {' | '.join(cells)} |")
    change = {name: np.abs(rounded[name] - exact[name]).max() for name in exact}
    print_row("Learned model", "Largest change in single precision", heading=True)
    print_row("Surrogate", f"{1e3 * change['surrogate']:.2g} mHz")
    print_row("Neural ODE", f"{change['model'] / np.ptp(exact['model']):.0e} of the outputs' range")


if __name__ == "__main__":
    main()
