"""From records to a trained model."""

import hashlib
import os
import warnings
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from .._archive import arrays_of, opened, restored, write
from .._progress import progress
from ._data import Channels, Records, Series, as_records
from ._network import Architecture, Network
from ._neural_ode import NeuralODE
from ._recipe import Method, Recipe, choose
from ._subspace import Regression
from ._training import State, Trainer

_HELD_OUT = 0.15  # The share of the rows that a lone network validates on.


class Fit:
    """A training job: the standardised data, a recipe, and a seed for each model to make."""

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
        series = Series.of(found, channels)
        self.recipe = recipe = choose(series, channels.dt, method, options)
        if validation is None:
            shares = np.linspace(0, 1, recipe.members + 1) if recipe.members > 2 else None
            self._views = [
                series.split(*((1 - _HELD_OUT, 1) if shares is None else shares[i : i + 2]))
                for i in range(recipe.members)
            ]
        else:
            self._views = [(series, self.series_of(validation, "`validation`"))] * recipe.members
        self.recipe = self._with_room(recipe, "horizon" in options)
        self._seeds = seeds

    def series_of(self, records: Records, what: str) -> Series:
        found = as_records(records, what)
        self.channels.check(found[0], what)
        return Series.of(found, self.channels)

    def _with_room(self, recipe: Recipe, fixed: bool) -> Recipe:
        """Shorten the default horizon until each member has windows to train and validate on."""
        while True:
            for train, held in self._views:
                views = {
                    "train": (train, recipe.horizon),
                    "validate": (held, recipe.validation_horizon),
                }
                empty = [
                    k for k, (view, n) in views.items() if not len(view.anchors(recipe.history, n))
                ]
                if empty:
                    break
            else:
                return recipe
            if fixed or recipe.horizon == 1:
                raise ValueError(
                    f"The record is too short to {empty[0]} on: no window of {recipe.history} + "
                    f"{recipe.horizon} rows fits. Give more data, or a shorter `history` or `horizon`."
                )
            recipe = replace(recipe, horizon=recipe.horizon * 2 // 3)

    def fingerprint(self) -> str:
        digest = hashlib.sha256(repr((asdict(self.recipe), self.channels.dt)).encode())
        for array in (
            jax.random.key_data(self._seeds),
            *self._views[0][0][:3],
            *self._views[0][1][:3],
        ):
            digest.update(np.asarray(array).tobytes())
        return digest.hexdigest()

    def _draw(self, keys: PRNGKeyArray) -> Network:
        r, channels = self.recipe, self.channels
        states, starts = r.states, [None] * r.members
        if r.linear:
            distinct = {id(train): (train, held) for train, held in self._views}
            horizon = r.validation_horizon
            fits = {k: Regression(*views, r.history, horizon) for k, views in distinct.items()}
            states = states or int(np.median([fit.order for fit in fits.values()]))
            models = {k: fit.model(states) for k, fit in fits.items()}
            starts = [models[id(train)] for train, _ in self._views]
        shared = {k: v for k, v in asdict(r).items() if k in Architecture._fields}
        shared |= {"states": states, "rate": r.rate * channels.dt}
        architecture = Architecture(channels.n_inputs, len(channels.output_names), **shared)
        stacked = jax.tree.map(lambda *x: np.stack(x), *starts * len(self._seeds))
        return _draw(architecture, stacked, keys)

    def run(self, checkpoint: Path | None = None) -> Iterator[State]:
        """Yield the state at the start, or from the checkpoint, and then after each epoch."""
        fingerprint, members = self.fingerprint(), self.recipe.members
        keys = jax.vmap(lambda key: jax.random.split(key, (members, 2)))(self._seeds).reshape(-1, 2)
        train, validation = zip(*self._views * len(self._seeds), strict=True)
        trainer = Trainer(self.recipe, train, validation, keys[:, 0])
        saved = None
        if checkpoint is not None and checkpoint.exists():
            with opened(checkpoint) as (header, arrays):
                if header.get("fingerprint") != fingerprint:
                    raise ValueError(
                        "it is no checkpoint of a fit with these records, options and key. Delete "
                        "it, or choose another path"
                    )
                saved = dict(arrays)
        state = trainer.start(self._draw(keys[:, 1]))
        if saved is not None:
            state = restored(state._replace(losses=saved["losses"]), saved)
        yield state
        for state in trainer.epochs(state):  # noqa: B020
            if checkpoint is not None:
                write(
                    checkpoint, {"kind": "checkpoint", "fingerprint": fingerprint}, arrays_of(state)
                )
            yield state

    def models(self, state: State) -> list[NeuralODE]:
        """Return the best model of each seed."""
        losses, n = np.asarray(state.losses), self.recipe.members
        if not np.isfinite(losses[:, 1:]).any(axis=1).all():
            raise FloatingPointError(
                "Training diverged: no epoch had a finite validation loss. Lower `learning_rate` "
                f"from {self.recipe.learning_rate:g}, or `rate` from {self.recipe.rate:.3g}."
            )
        parts = [slice(i, i + n) for i in range(0, len(losses), n)]
        networks = [jax.tree.map(lambda w, part=part: w[part], state.best) for part in parts]
        return [
            NeuralODE(self.channels, net, jnp.asarray(losses[part].T))
            for net, part in zip(networks, parts, strict=True)
        ]


_draw = jax.jit(jax.vmap(Network.draw, (None, 0, 0)), static_argnums=0)


def typed(key: Any) -> PRNGKeyArray:
    """Return a key, or an array of keys, of the kind that `jax.random.key` gives."""
    dtype = getattr(key, "dtype", None)
    if dtype is not None and jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key):
        return key
    if dtype != np.uint32 or np.shape(key)[-1:] != (2,):
        raise ValueError(f"`key` is {key!r}, but must come from `jax.random.key(seed)`.")
    return jax.random.wrap_key_data(key)


def identify(
    records: Records,
    history: int | None = None,
    *,
    key: PRNGKeyArray,
    validation: Records | None = None,
    method: Method = "residual",
    checkpoint: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Any:
    """Learn a continuous-time model, a `NeuralODE`, from measurements.

    Args:
        records: One record or several, with the same channels. There need be no inputs.
        history: The rows that a prediction starts from; 50 by default, or fewer on short records.
        key: For an array of keys, a model is trained for each under `vmap`, and a list returned.
        validation: Records that choose the best epoch. By default, rows are held out of `records`.
        method: `"residual"` fits a linear model first and has the networks learn the remainder.
            `"paper"` is the TCN-augmented neural ODE of Wolf and Hans.
        checkpoint: A file written after each epoch. The same call resumes from it.
        options: Any field of `jaxgrid.identification.Recipe`.
    """
    key = typed(key)
    path = None if checkpoint is None else Path(checkpoint)
    if path is not None and not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: create the folder {path.parent} first.")
    fit = Fit(records, validation, key.reshape(-1), method, options | {"history": history})
    channels = fit.channels
    names = np.array([*channels.input_names, *channels.output_names])
    if not np.all(channels.spread):
        warnings.warn(
            f"{names[channels.spread == 0].tolist()} never change in the record. The model ignores "
            "such an input, and holds such an output at its value.",
            stacklevel=2,
        )
    state: Any = None
    with progress("Identifying (compiling)", fit.recipe.epochs, "epoch") as bar:
        for state in fit.run(path):
            losses = np.asarray(state.losses)
            if losses.shape[1] > 1:
                bar.set_description("Identifying", refresh=False)
                bar.set_postfix_str(
                    f"validation loss {losses.min(axis=1).mean():.3g}", refresh=False
                )
                bar.update(losses.shape[1] - 1 - bar.n)
    models = fit.models(state)
    return models if key.ndim else models[0]
