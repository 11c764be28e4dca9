"""The stages in which known equations and their networks are fitted to records."""

import hashlib
import warnings
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from ..common import arrays_of, require_float64, restored, unknown
from ._checkpoints import read_checkpoint, write_checkpoint
from ._data import Channels, Records, Series, as_records, check_count, spread_out
from ._equations import Equations, Unknown, as_arrays, calls_of
from ._graph import Graph, NodeDynamics, Wiring
from ._grey_box import Estimator, GraphODE, GreyBox
from ._marquardt import Prior, Progress, flat, improve
from ._recipe import pace, usual_history
from ._shooting import Segments

_MOST_WEIGHTS, _MOST_STATES = 3000, 256
_FEW_ROWS = 4096  # All stages but the last take no more, if inputs drive the record.
_LARGE = 4e6  # Rows times states times weights, beyond which Jacobians are taken in strides.
_POOR = 0.8  # The error, as a share of the outputs' spread, from which a fit warns.
_MOST = {"width": 256, "horizon": 2**20, "steps": 10**4, "substeps": 1000, "states": 16}


class Stage(NamedTuple):
    """The arguments of `Segments.cut` and of `improve`.

    Attributes:
        attempt: Each attempt starts from the beginning, and the later stages go on from the best.
        pinned: Whether each segment starts at the `guess`.
        whole: Whether the model runs by itself for the full horizon.
    """

    horizon: int
    rows: int
    gain: float
    level: int
    enough: float
    attempt: int = 0
    whole: bool = True
    pinned: bool = False


def _segments(series: Series, channels: Channels) -> Segments:
    usable = series.usable
    rows = (series.values * channels.spread + channels.mean)[usable]
    first = (usable & ~np.roll(usable, 1))[usable]
    inputs, outputs = np.split(np.asarray(rows), [channels.n_inputs], axis=1)
    return Segments(inputs, outputs, first)


@eqx.filter_jit
def _guesses(equations: Equations, inputs: Any, outputs: Any) -> Any:
    return jax.vmap(equations.guess)(inputs, outputs)


@eqx.filter_jit
def _signals(equations: Equations, states: Any, inputs: Any) -> Any:
    return jax.vmap(equations.signals)(states, inputs)


class GreyFit:
    """The records, the equations and the options of one fit. The arguments are `identify`'s."""

    def __init__(
        self,
        records: Records,
        validation: Records | None,
        known: Any,
        graph: Graph | None,
        options: dict[str, Any],
    ) -> None:
        require_float64("Fitting known equations or a graph")
        found = as_records(records, "The record")
        self.channels = channels = Channels.of(found)
        series, self._held = Series.of(found, channels), None
        if validation is not None:
            channels.check((held := as_records(validation, "`validation`"))[0], "`validation`")
            self._held = Series.of(held, channels)
        self._options = options = self._checked(options, series, graph is not None)
        self._segments, rate = _segments(series, channels), max(pace(series), 1e-3)
        if graph is not None:
            wiring = Wiring.of(graph, channels, options["states"], rate / channels.dt)
            known = NodeDynamics.start(wiring, series, channels)
        self._known, self._kind = as_arrays(known), GreyBox if graph is None else GraphODE
        self._rate, self.stages = rate, self._staged(self._start(jax.random.key(0)), rate)

    @staticmethod
    def _checked(given: dict[str, Any], series: Series, graph: bool) -> dict[str, int]:
        rows, longest = int(series.usable.sum()), series.longest()
        history = usual_history(series) if given["history"] is None else given["history"]
        check_count("history", history, 4096)
        options = {"width": 4 if graph else 8, "steps": 40, "substeps": 1, "history": history}
        options |= {"horizon": 1024 if series.n_inputs else 2 * history}
        options |= {"states": 0} if graph else {}
        for name, value in given.items():
            if name not in options:
                raise unknown(name, options, "option of `identify` with `known` or `graph`")
            if value is not None and name != "history":
                check_count(name, value, _MOST[name], least=int(name not in ("width", "states")))
                options[name] = int(value)
        if rows < 40 or longest < history:
            raise ValueError(
                f"The record is too short: it has {rows} rows, of which {longest} are consecutive "
                f"without a gap. A fit needs 40 rows, with {history} consecutive. Give more data, "
                "or a shorter `history`."
            )
        return options

    def _is_large(self, rows: int, now: Progress) -> bool:
        return rows * now.states.shape[1] * len(now.stiffness) > _LARGE

    def _staged(self, start: Progress, rate: float) -> list[Stage]:
        """A poor model soon leaves the data, so at first segments are short and are nudged.

        Nudging can also reward a wrong model, so a small problem is tried without it too.
        """
        total, last = len(self._segments.first), self._options["horizon"]
        few = min(total, _FEW_ROWS) if self.channels.n_inputs else total
        attempts = [((2, 4), (8, 2), (32, 0.5))]
        attempts += [] if self._is_large(few, start) else [((2, 0), (8, 0))]
        stages = []
        for i, attempt in enumerate(attempts):
            for turns, gain in attempt:
                horizon = min(max(round(turns / rate), 16), last)
                stages.append(Stage(horizon, few, min(gain * rate, 0.5), 0, 0.01, i, False))
            stages.append(Stage(last, few, 0.0, 0, 0.005, i))
        if self._kind is GreyBox:
            # While the networks are blank, free hidden states would run off to stand in for them.
            stages.insert(0, stages[0]._replace(pinned=True))
        levels, attempt = (1, 2) * bool(self._options["width"]), len(attempts) - 1
        stages += [Stage(last, few, 0.0, level, 0.001, attempt) for level in levels]
        if few < total and self._kind is GreyBox:  # The networks may not hold in the new rows.
            stages.append(stages[2]._replace(rows=total, level=2, attempt=attempt))
        return stages + [Stage(last, total, 0.0, 2, 0.001, attempt)] * (few < total)

    def _start(self, key: PRNGKeyArray) -> Progress:
        segments, options, name = self._segments, self._options, type(self._known).__name__
        equations = Equations(self._known, (), self.channels.dt, options["substeps"])
        states = np.array(_guesses(equations, segments.inputs, segments.outputs))
        x, u = states[0], segments.inputs[0]
        calls = calls_of(self._known, x, u)
        shape = eqx.filter_eval_shape(Equations.outputs, equations, x, u).shape
        if shape != segments.outputs.shape[1:]:
            raise ValueError(
                f"The `outputs` of {name} have the shape {shape}, but the record has the outputs "
                f"{self.channels.output_names}. Give one entry for each."
            )
        networks = tuple(
            Unknown.draw(*call, options["width"], jax.random.fold_in(key, i))
            for i, call in enumerate(calls)
        )
        equations = Equations(self._known, networks, equations.dt, equations.substeps)
        blank = 0 * flat(equations)
        if not 0 < len(blank) <= _MOST_WEIGHTS or len(x) > _MOST_STATES:
            raise ValueError(
                f"The model has {len(blank)} weights and {len(x)} states. A fit takes 1 to "
                f"{_MOST_WEIGHTS} weights and up to {_MOST_STATES} states."
            )
        return Progress(equations, states, blank, np.ones(shape))

    def _prepared(self, now: Progress, stage: Stage) -> Progress:
        """Standardise the networks' signals, and run on into the rows that are new."""
        equations, states, segments = now.equations, now.states, self._segments
        if len(states) < stage.rows:
            first = self._segments.cut(stage.horizon, len(states)).first
            first = np.append(first, segments.first[len(states) :])
            starts = np.vstack(
                [states, np.tile(states.mean(axis=0), (stage.rows - len(states), 1))]
            )
            states = segments._replace(first=first, gain=stage.gain).simulate(
                equations, starts[first]
            )[0]
        if not any(
            np.any(network.outer) or np.any(network.quadratic) for network in equations.unknowns
        ):
            rows = slice(stage.rows)
            signals = jax.device_get(_signals(equations, states[rows], segments.inputs[rows]))
            networks = tuple(map(Unknown.standardised, equations.unknowns, signals))
            equations = Equations(equations.known, networks, equations.dt, equations.substeps)
        return now._replace(equations=equations, states=states)

    def model(self, now: Progress) -> GreyBox:
        estimator, history = Estimator.of(now.states, now.noise), self._options["history"]
        return self._kind(self.channels, now.equations, estimator, history)

    def _misses(self, now: Progress) -> np.ndarray:
        """Return the RMS error of each output that varies, over its spread."""
        segments = self._segments.cut(self._options["horizon"], len(now.states))
        errors = segments.simulate(now.equations, now.states[segments.first])[1]
        spread = self.channels.spread[self.channels.n_inputs :]
        return np.sqrt(np.mean(errors**2, axis=0))[spread > 0] / spread[spread > 0]

    def check(self, now: Progress) -> None:
        """Warn of a fit that is hardly better than each output's mean."""
        shares = self._misses(now)
        if not np.median(shares) < _POOR:
            warnings.warn(
                f"The model misses its own record by {np.median(shares):.2g} times the outputs' "
                "spread, so it is not to be trusted. Check the equations or the graph and the "
                "starting values, or try a shorter `horizon` or more `substeps`.",
                stacklevel=4,
            )

    def _validation_loss(self, now: Progress) -> float:
        """Return the geometric mean of the outputs' squared errors, or zero with no records."""
        if self._held is None:
            return 0.0
        model, held = self.model(now), self._held
        horizon = min(self._options["horizon"], held.longest() - model.history)
        anchors = spread_out(held.anchors(model.history, max(horizon, 1)), 16)
        if not len(anchors):
            raise ValueError(f"`validation` is too short: it needs over {model.history} rows.")
        rows = held.values[anchors[:, None] + np.arange(1 - model.history, horizon + 1)]
        past, future = jnp.split(rows, [model.history], axis=1)
        inputs, outputs = jnp.split(future, [held.n_inputs], axis=2)
        squares = np.mean((jax.vmap(model._predict)(past, inputs) - outputs) ** 2, axis=(0, 1))
        return float(np.nan_to_num(np.exp(np.log(squares + 1e-30).mean()), nan=np.inf))

    def run(self, key: PRNGKeyArray, checkpoint: Path | None) -> Iterator[tuple[int, Progress]]:
        """Yield the number of finished stages and the best fit so far, after each step.

        Validation records choose between the stages at the full horizon.
        """
        now = self._start(key)
        prior, done, best, loss = Prior.of(now.equations), 0, now, np.inf
        digest = hashlib.sha256(repr((self._options, self.channels.dt)).encode())
        for array in (prior.start, now.states, *self._segments, *(self._held or ())):
            digest.update(np.asarray(array).tobytes())
        if (saved := read_checkpoint(checkpoint, digest.hexdigest())) is not None:
            done, loss = int(saved["0"]), float(saved["1"])
            now, best = (
                _restored(now, {k[2:]: x for k, x in saved.items() if k.startswith(prefix)})
                for prefix in ("2.", "3.")
            )
            yield done, best
        for count, stage in enumerate(self.stages[done:], done):
            if count and stage.attempt != self.stages[count - 1].attempt:
                now = self._start(key)
            stride = int(np.clip(min(0.15 / self._rate, stage.horizon // 8), 1, 8))
            segments = self._segments.cut(*stage[:3])
            segments = segments._replace(stride=stride if self._is_large(stage.rows, now) else 1)
            steps = improve(
                self._prepared(now, stage), prior, segments, stage.level, stage.enough, stage.pinned
            )
            for now in islice(steps, self._options["steps"]):
                yield count, best if loss < np.inf and (loss or not stage.level) else now
            if stage.whole and stage.attempt and not stage.level:
                now = min(now, best, key=lambda x: np.log(self._misses(x) + 1e-30).mean())
            if (found := self._validation_loss(now) if stage.whole else np.inf) <= loss:
                best, loss = now, found
            arrays = arrays_of(eqx.filter((count + 1, loss, now, best), eqx.is_array_like))
            write_checkpoint(checkpoint, digest.hexdigest(), arrays)
            yield count + 1, best


def _restored(like: Progress, arrays: dict[str, np.ndarray]) -> Progress:
    saved, rest = eqx.partition(like._replace(states=arrays["states"]), eqx.is_array)
    return eqx.combine(restored(saved, arrays), rest)
