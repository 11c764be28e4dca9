"""One training job: its data and their split, its start, its checkpoints and its result."""

import hashlib
import warnings
from collections.abc import Iterator
from dataclasses import asdict, replace
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, PRNGKeyArray

from ..common import arrays_of, restored
from ._autoregression import fit_forecasts
from ._checkpoints import read_checkpoint, write_checkpoint
from ._data import Channels, Records, Series, as_records
from ._network import Architecture, Network
from ._neural_ode import NeuralODE
from ._recipe import PLENTY, Recipe, choose
from ._stability import Trials, stable
from ._subspace import reduce
from ._training import State, Trainer, seed_losses

_HELD_OUT, _FOLDS = 0.15, 5

_draw = jax.jit(jax.vmap(Network.draw, (None, 0, 0)), static_argnums=0)


class Fit:
    """The standardised data, a recipe, and a seed for each model to make."""

    def __init__(
        self,
        records: Records,
        validation: Records | None,
        seeds: PRNGKeyArray,
        method: str,
        options: dict[str, Any],
    ) -> None:
        found = as_records(records, "The record")
        self.channels = channels = Channels.of(found)
        self._series = series = Series.of(found, channels)
        recipe = choose(series, channels.dt, method, options)
        self._seeds, self._scouts = seeds, []
        if validation is not None:
            self._kept = series, self.series_of(validation, "`validation`")
        elif series.usable.sum() >= PLENTY or recipe.members == 1:
            self._kept = series.split(1 - _HELD_OUT, 1)
        else:
            self._kept = series, series
            self._scouts = [series.split(i / _FOLDS, (i + 1) / _FOLDS) for i in range(_FOLDS)]
        self._views = [self._kept] * recipe.members + self._scouts
        self.recipe = self._with_room(recipe, fixed=options.get("horizon") is not None)

    def series_of(self, records: Records, what: str) -> Series:
        found = as_records(records, what)
        self.channels.check(found[0], what)
        return Series.of(found, self.channels)

    def _with_room(self, r: Recipe, fixed: bool) -> Recipe:
        """Shorten the default horizon until each network has windows to train and validate on."""
        for train, held in self._views:
            for purpose, view in (("train", train), ("validate", held)):
                while not view.anchors(
                    r.history, r._validation_horizon if view is held else r.horizon
                ).size:
                    if fixed or r.horizon == 1:
                        raise ValueError(
                            f"The record is too short to {purpose} on: no window of {r.history} + "
                            f"{r.horizon} rows fits. Give more data, or a shorter `history` or "
                            "`horizon`."
                        )
                    r = replace(r, horizon=r.horizon * 2 // 3)
        return r

    def fingerprint(self) -> str:
        digest = hashlib.sha256(repr((asdict(self.recipe), self.channels.dt)).encode())
        for array in (jax.random.key_data(self._seeds), *self._kept[0], *self._kept[1]):
            digest.update(np.asarray(array).tobytes())
        return digest.hexdigest()

    def _begin(self) -> tuple[Trainer, Network]:
        r, channels, size = self.recipe, self.channels, len(self._views)
        keys = jax.vmap(lambda key: jax.random.split(key, (size, 2)))(self._seeds).reshape(-1, 2)
        states, starts, drift = r.states, None, 0.0
        if r.linear:
            wanted = [train for train, _ in (self._kept, *self._scouts)]
            folds = self._scouts or [self._kept]
            whole, *parts = fit_forecasts(wanted, folds, r.history, r._validation_horizon)
            first = reduce(whole, states)
            states, drift = first.field.shape[1], whole.drift
            others = [reduce(part, states) for part in parts]
            # Members that share a start end up alike, and their mean then gains nothing.
            models = [*islice(cycle([first, *others]), r.members), *others]
            starts = jax.tree.map(lambda *x: np.stack(x), *models * len(self._seeds))
        shared = {k: v for k, v in asdict(r).items() if k in Architecture._fields}
        shared |= {"states": states, "rate": r.rate * channels.dt}
        architecture = Architecture(channels.n_inputs, len(channels.output_names), **shared)
        return Trainer(r, self._views, keys[:, 0], drift), _draw(architecture, starts, keys[:, 1])

    def run(self, checkpoint: Path | None = None) -> Iterator[State]:
        """Yield the state at the start, or from the checkpoint, and then after each epoch."""
        fingerprint = None if checkpoint is None else self.fingerprint()
        saved = read_checkpoint(checkpoint, fingerprint)
        trainer, networks = self._begin()
        start = trainer.start(networks)
        self._untrained = start.best
        if saved is not None:
            start = restored(start._replace(losses=saved["losses"]), saved)
        yield start
        for state in trainer.epochs(start):
            if checkpoint is not None:
                write_checkpoint(checkpoint, fingerprint, arrays_of(state))
            yield state

    def losses(self, state: State) -> Float[np.ndarray, "seeds epochs"]:
        """Return each seed's validation loss before training and after each epoch."""
        return seed_losses(state.losses, len(self._views), self.recipe.members)

    def models(self, state: State) -> list[NeuralODE]:
        """Return the best model of each seed, without the members that are unstable."""
        r, losses = self.recipe, self.losses(state)
        if not (r.linear or losses.argmin(axis=1).all()) or np.isinf(losses.min(axis=1)).any():
            raise FloatingPointError(
                "Training diverged: no epoch was better than the random start. Lower "
                f"`learning_rate` from {r.learning_rate:g}, or `rate` from {r.rate:.3g}."
            )

        trials = Trials.of(self._series, r.history, r._validation_horizon)

        def members(networks: Network, seed: int) -> Network:
            first = seed * len(self._views)
            return jax.tree.map(lambda w: np.asarray(w)[first : first + r.members], networks)

        def model(seed: int) -> NeuralODE:
            networks = members(state.best, seed)
            kept = stable(networks, trials)
            if not kept.any():
                linear = members(self._untrained, seed)
                if r.linear and len(kept) > 1 and stable(linear, trials)[0]:
                    networks, kept[0] = linear, True
                    problem = "so the result is the linear model that they started from"
                else:
                    kept[:], problem = True, "so trust the model only near its data, and briefly"
                warnings.warn(
                    "Every trained network is unstable where the data is in steady state, or "
                    f"diverges from histories near the data, {problem}. Data with more varied "
                    "inputs helps.",
                    stacklevel=5,
                )
            networks = jax.device_put(jax.tree.map(lambda w: w[kept], networks))
            return NeuralODE(self.channels, networks, losses[seed])

        return [model(seed) for seed in range(len(losses))]
