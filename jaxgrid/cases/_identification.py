"""The identification study of Wolf and Hans (arXiv 2512.07757), with this project's own values."""

from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ..grid.run import simulate
from ..identification._predictor import AbstractPredictor
from ..identification._record import Record
from ._droop_grids import BASE_SPEED, UNITS, droop_grid
from ._ieee import ieee

_DT, _HOLD = 0.02, 250  # s, and the samples between steps
_AMPLITUDE = {9: 0.2, 30: 0.1, 39: 1.0}  # pu
_NOISE = 10 ** (-30 / 20)
_STEPS, _RESPONSES = 400, 100
_BRACKETS = (0, 100, 250, 500)  # Samples after the anchor: 2, 5 and 10 s.


class Datasets(NamedTuple):
    """Four noisy runs under random steps of every set-point.

    Attributes:
        training: 2000 s with a step every 5 s, for fitting the weights.
        validation: The same, for early stopping.
        test: The same, for the objective of a search.
        evaluation: 1010 s with a step every 10 s, for the reported result and nothing else.
        truth: `evaluation` without its noise.
        noise: The standard deviation of each output's noise, 30 dB below the signal.
    """

    training: Record
    validation: Record
    test: Record
    evaluation: Record
    truth: Record
    noise: Float[np.ndarray, " outputs"]


class IdentificationStudy:
    """A grid of droop units whose set-points are its inputs, sampled every 0.02 s.

    The outputs are the voltage of each unit, pu, and then each generator's speed above nominal,
    rad/s, or each inverter's measured power, pu. No angle is among them.

    Attributes:
        case: The reduced network at its equilibrium.
        system: The same, built.
        nominal: The nominal set-points, pu.
        amplitude: The largest step away from them, pu.
    """

    def __init__(self, buses: int) -> None:
        self.case = droop_grid(buses)
        self.system = self.case.build()
        self.nominal = np.array([g.p for g in ieee(buses).generators])
        self.amplitude, self.dt = _AMPLITUDE[buses], _DT
        self._kp = np.array([unit.kp for unit in UNITS[buses]])
        self._machine = np.array([unit.M is not None for unit in UNITS[buses]])
        generators = self.case.generators
        self.input_names = tuple(f"{g.name}.p_ref" for g in generators)
        self.output_names = (
            *(f"bus_{g.bus}.voltage_magnitude" for g in generators),
            *(
                f"{g.name}.{'speed_deviation' if machine else 'pm'}"
                for g, machine in zip(generators, self._machine, strict=True)
            ),
        )

    def simulate(self, set_points: ArrayLike, hold: int = _HOLD, **options: Any) -> Record:
        """Return the noise-free response from steady state, including the first and last instant.

        Args:
            set_points: A row of values for the units at each step, pu.
            hold: The number of samples for which each row is held.
            options: Passed to `jg.simulate`.
        """
        rows = jnp.asarray(set_points, float)
        if rows.ndim != 2 or rows.shape[1] != len(self.nominal):
            raise ValueError(
                f"`set_points` has shape {rows.shape}, but needs (steps, {len(self.nominal)})."
            )
        k = np.arange(len(rows) * hold + 1)
        names = [name.removesuffix("_deviation") for name in self.output_names]
        # Voltages vary by a thousandth of their value, and their noise by far less.
        options = {"rtol": 1e-9, "atol": 1e-9, "max_steps": 20_000 + 5 * len(k), **options}
        inputs = dict(zip(self.input_names, rows.T, strict=True))
        sol = simulate(
            self.system,
            k * _DT,
            inputs=inputs,
            input_ts=k[:-1:hold] * _DT,
            outputs=names,
            **options,
        )
        y, speeds = sol[names].T, np.append(np.zeros_like(self._machine), self._machine)
        return Record(
            inputs=rows[np.minimum(k // hold, len(rows) - 1)],
            outputs=jnp.where(speeds, (y - 1) * BASE_SPEED, y),
            dt=_DT,
            input_names=self.input_names,
            output_names=self.output_names,
        )

    def datasets(self, seed: int = 0) -> Datasets:
        """Simulate the training, validation, test and evaluation runs."""
        rng = np.random.default_rng(seed)
        draws = rng.uniform(-self.amplitude, self.amplitude, (4, _STEPS, len(self.nominal)))
        # As a run of the same shape whose steps come in equal pairs, the last needs no compile.
        draws[3] = draws[3, np.minimum(np.arange(_STEPS) // 2, _RESPONSES)]
        runs = [self.simulate(self.nominal + steps) for steps in draws]
        runs[3] = runs[3][: (_RESPONSES + 1) * 2 * _HOLD + 1]
        noise = _NOISE * np.std(runs[0].outputs, axis=0)

        def measured(run: Record) -> Record:
            y = run.outputs + noise * rng.normal(size=run.outputs.shape)
            names: Any = {"input_names": run.input_names, "output_names": run.output_names}
            return Record(inputs=run.inputs, outputs=y, dt=_DT, **names)

        training, validation, test, evaluation = map(measured, runs)
        return Datasets(training, validation, test, evaluation, runs[3], noise)

    def frequency(self, inputs: Array, outputs: Array) -> Float[Array, "... units"]:
        """Return each unit's speed above nominal, rad/s. An inverter's follows from its droop."""
        second = outputs[..., len(self.nominal) :]
        return jnp.where(self._machine, second, self._kp * (inputs - second))

    def errors(
        self, model: AbstractPredictor, data: Datasets, *, delay: float = 0.0
    ) -> Float[np.ndarray, "responses 500 outputs"]:
        """Return the errors of 10 s predictions against the truth, in multiples of the noise.

        Args:
            model: Any model with a `predict` method.
            data: From `datasets`. Each step of its evaluation run gives one response.
            delay: How long after each step the prediction starts, s.
        """
        record, horizon = data.evaluation, _BRACKETS[-1]
        anchors = np.arange(1, _RESPONSES + 1) * 2 * _HOLD + round(delay / _DT)
        anchors = anchors[anchors + horizon < len(record)]
        histories = [record[k + 1 - model.history : k + 1] for k in anchors]
        ahead = anchors[:, None] + np.arange(1, horizon + 1)
        batch = jax.tree.map(lambda *x: np.stack(x), *histories)
        predicted = jax.vmap(model.predict)(batch, record.inputs[ahead])
        return np.asarray(predicted - data.truth.outputs[ahead]) / data.noise

    def score(
        self, model: AbstractPredictor, data: Datasets, *, delay: float = 0.0
    ) -> dict[str, Float[np.ndarray, " 3"]]:
        """Return the RMS of `errors` over (0, 2], (2, 5] and (5, 10] s after the start.

        `frequency`, `voltage` and `all` are in multiples of the noise; `frequency_hz` and
        `voltage_pu` are in those units.
        """
        errors, n = self.errors(model, data, delay=delay), len(self.nominal)
        hertz = data.noise[n:] * np.where(self._machine, 1, self._kp) / (2 * np.pi)
        kinds = {
            "frequency": errors[..., n:],
            "voltage": errors[..., :n],
            "all": errors,
            "frequency_hz": errors[..., n:] * hertz,
            "voltage_pu": errors[..., :n] * data.noise[:n],
        }
        return {
            kind: np.array([np.sqrt(np.mean(e[:, a:b] ** 2)) for a, b in pairwise(_BRACKETS)])
            for kind, e in kinds.items()
        }


@cache
def identification_study(buses: int = 9) -> IdentificationStudy:
    """Return the identification study of Wolf and Hans on the IEEE grid of 9, 30 or 39 buses."""
    return IdentificationStudy(buses)
