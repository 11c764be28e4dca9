"""Known equations and graphs, beside the default of `identify`."""

import time
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

import jaxgrid as jg


def _positive(x: jax.Array) -> jax.Array:
    return 0.05 * jax.nn.softplus(x / 0.05)


class Tanks(eqx.Module):
    """Torricelli's law and overflow. What else each outlet passes is unknown. Levels are in V."""

    pump: float = 0.04
    upper: float = 0.05
    passing: float = 0.05
    lower: float = 0.05
    spilled: float = 0.3  # The share of the upper tank's overflow that lands in the lower.
    offset: float = 0.0
    brim: float = 10.0
    learned: bool = eqx.field(static=True, default=True)

    def guess(self, u: jax.Array, y: jax.Array) -> jax.Array:
        return jnp.array([y[0], y[0]])

    def dynamics(self, x: jax.Array, u: jax.Array, unknown: Any) -> jax.Array:
        unknown = unknown if self.learned else lambda _: jnp.zeros(1)
        roots, over = jnp.sqrt(_positive(x) + 1e-6), _positive(x - jnp.array([10, self.brim])) / 2
        between = self.upper * roots[0] + unknown(x[0])[0]
        out = self.lower * roots[1] + unknown(x[1])[0]
        inflow = self.passing / self.upper * between + self.spilled * over[0]
        return jnp.array([self.pump * u[0] - between, inflow - out]) - over

    def outputs(self, x: jax.Array, u: jax.Array) -> jax.Array:
        return jnp.minimum(x[1] + self.offset, 10)


class DroopUnits(eqx.Module):
    """IEEE 9's two generators and its inverter. The network gives their powers and voltages."""

    kp: jax.Array  # rad/s per pu
    M: jax.Array
    T: jax.Array

    def guess(self, u: jax.Array, y: jax.Array) -> jax.Array:
        return jnp.concatenate([jnp.zeros(2), y])  # Two angles against the first unit's.

    def dynamics(self, x: jax.Array, u: jax.Array, unknown: Any) -> jax.Array:
        voltages, speeds, measured = x[2:5], x[5:7], x[7:]
        powers, targets = 1 + unknown(x[:5], 6).reshape(2, 3)
        every = jnp.append(speeds, self.kp[2] * (u[2] - measured))
        return jnp.concatenate(
            [
                every[1:] - every[0],
                (targets - voltages) / self.T,
                (u[:2] - powers[:2] - speeds / self.kp[:2]) / self.M,
                (powers[2:] - measured) / self.T[2],
            ]
        )

    def outputs(self, x: jax.Array, u: jax.Array) -> jax.Array:
        return x[2:]


def graph_of(study: Any) -> jg.identification.Graph:
    """Return the graph of a study's reduced network, which joins every pair of units."""
    names, count = [bus.name for bus in study.case.buses], len(study.nominal)
    nodes = {
        name: [study.input_names[i], *study.output_names[i::count]] for i, name in enumerate(names)
    }
    return jg.identification.Graph(nodes, combinations(names, 2))


def without(study: Any, data: Any, line: Any) -> tuple[Any, Any]:
    """Return the study and its evaluation run with a line open, after 50 s in which to settle."""
    rng = np.random.default_rng(3)
    steps = np.asarray(data.truth.inputs[:-1:250])
    truth = study.simulate(
        np.vstack([steps[:1].repeat(10, axis=0), steps]), events=[jg.TripBranch(line.name, at=0.0)]
    )[2500:]
    noisy = truth.outputs + data.noise * rng.normal(size=truth.outputs.shape)
    return study, data._replace(truth=truth, evaluation=replace(truth, outputs=noisy))


def _row(name: str, study: Any, data: Any, model: Any, **more: Any) -> dict[str, Any]:
    score = study.score(model, data)
    whole = float(np.sqrt(np.average(score["all"] ** 2, weights=(2, 3, 5))))
    return {
        "model": name,
        "frequency": score["frequency"],
        "voltage": score["voltage"],
        "all": whole,
    } | more


def _fitted(data: Any, share: float, **options: Any) -> tuple[Any, dict[str, Any]]:
    rows, started = round(share * (len(data.training) - 1)), time.process_time()
    if not options:
        options["validation"] = data.validation[:rows]
    model = jg.identify(data.training[:rows], 50, key=jax.random.key(0), **options)
    return model, {"rows": rows, "cpu_s": time.process_time() - started}


def tanks(path: Path) -> list[dict[str, Any]]:
    """Free-run errors, V. The best row is the one that does best on the training's folds."""
    train, test = (
        jg.read_record(path, inputs=f"u{part}", outputs=f"y{part}", dt=4) for part in ("Est", "Val")
    )

    def error(records: list[jg.Record], other: jg.Record, **options: Any) -> float:
        model = jg.identify(records, 50, key=jax.random.key(0), **options)
        return np.mean((model.predict(other[:50], other.inputs[50:]) - other.outputs[50:]) ** 2)

    variants = {"Physics alone": {"known": Tanks(learned=False)}}
    variants |= {f"`width={n}`": {"known": Tanks(), "width": n} for n in (0, 8)}
    rows = []
    for name, options in variants.items():
        folds = [
            error(
                [x for x in (train[: k + 50], train[k + 256 :]) if len(x) > 50],
                train[k : k + 256],
                **options,
            )
            for k in range(0, 1024, 256)
        ]
        started = time.process_time()
        row = {
            "folds_v": float(np.sqrt(np.mean(folds))),
            "test_v": float(np.sqrt(error([train], test, **options))),
        }
        rows.append({"model": name, **row, "cpu_s": time.process_time() - started})
    return rows


def known(study: Any, data: Any) -> list[dict[str, Any]]:
    units, rows = DroopUnits(jnp.full(3, 3.0), jnp.full(2, 0.2), jnp.full(3, 0.5)), []
    for name, share, options in (
        ("Default", 1, {}),
        ("Default", 0.1, {}),
        ("Known", 0.1, {"known": units}),
    ):
        model, cost = _fitted(data, share, **options)
        rows.append(_row(name, study, data, model, **cost))
    droops = [g.model.R * 2 * np.pi * study.case.frequency for g in study.case.generators]
    rows[-1]["note"] = f"Droops {np.round(model.known.kp, 4)} for {np.round(droops, 4)}"
    return rows


def graph(study: Any, data: Any) -> list[dict[str, Any]]:
    """The line that opens is the strongest of the reduced network."""
    default, cost = _fitted(data, 1)
    rows = [_row("Default", study, data, default, **cost)]
    model, cost = _fitted(data, 0.25, graph=graph_of(study))
    rows.append(_row("Graph", study, data, model, **cost))
    line = min(study.case.branches, key=lambda line: abs(complex(line.r, line.x)))
    told, after = (
        model.without((f"bus_{line.from_bus}", f"bus_{line.to_bus}")),
        without(study, data, line),
    )
    models = {"Default": default, "Graph, not told": model, "Graph, told": told}
    return rows + [_row(f"{name}; {line.name} open", *after, x) for name, x in models.items()]
