"""From records to a trained model."""

import os
import warnings
from pathlib import Path
from typing import Any

import equinox as eqx
import numpy as np
from jaxtyping import PRNGKeyArray

from ..common import as_key, keeping, progress
from ._data import Channels, Records
from ._fit import Fit
from ._graph import Graph
from ._grey_fit import GreyFit
from ._recipe import Method


def _warn_of_constants(channels: Channels) -> None:
    names = np.array([*channels.input_names, *channels.output_names])
    if not np.all(channels.spread):
        warnings.warn(
            f"{names[channels.spread == 0].tolist()} never change in the record. The model "
            "ignores a constant input, and keeps a constant output at its value.",
            stacklevel=3,
        )


def _grey_box(fit: GreyFit, key: PRNGKeyArray, checkpoint: Path | None) -> Any:
    best: Any = None

    def result() -> Any:
        if best is None:
            raise ValueError("Training had not begun, so there is no model.")
        return fit.model(best)

    with (
        keeping("the best model so far", result),
        progress("Identifying", len(fit.stages), "stage") as bar,
    ):
        for done, best in fit.run(key, checkpoint):  # noqa: B007
            bar.update(done - bar.n)
    fit.check(best)
    return result()


def identify(
    records: Records,
    history: int | None = None,
    *,
    key: PRNGKeyArray,
    validation: Records | None = None,
    method: Method = "residual",
    checkpoint: str | os.PathLike[str] | None = None,
    known: eqx.Module | None = None,
    graph: Graph | None = None,
    **options: Any,
) -> Any:
    """Learn a continuous-time model, a `NeuralODE`, from measurements.

    Args:
        records: One record or several, with the same channels. Inputs are optional.
        history: The number of measured rows from which a prediction estimates its initial state.
            The default is 50, or fewer on short records.
        key: The random key. With an array of keys, one model is trained for each key under `vmap`,
            and the result is a list.
        validation: Records used to choose the best epoch (round of training). By default, rows are
            held out of `records`.
        method: `"residual"` fits a linear model first and trains the networks on what that model
            misses. `"paper"` is the neural ODE of Wolf and Hans, whose unmeasured states are
            initialised by a temporal convolutional network (TCN).
        checkpoint: A file written after each epoch. Repeat the call to resume a stopped fit.
        known: Equations that you trust, as a module with the methods `guess(u, y)`,
            `dynamics(x, u, unknown)` and `outputs(x, u)`. Its floating-point fields are fitted, a
            network is learned for each call of `unknown(signals, size)`, and the result is a
            `GreyBox`.
        graph: An AC network's edges, and the channels of each node. The result is a `GraphODE`.
        options: Any field of `jaxgrid.identification.Recipe`. With `known` or `graph` they are
            `width`, `horizon`, `steps` and `substeps`, and with `graph` also `states`.
    """
    key = as_key(key)
    path = None if checkpoint is None else Path(checkpoint)
    if path is not None and not path.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: create the folder {path.parent} first.")
    options |= {"history": history}
    if known is not None or graph is not None:
        if method != "residual" or (known is not None and graph is not None):
            raise ValueError("Give only one of `method`, `known` and `graph`.")
        if key.ndim and path is not None:
            raise ValueError(
                "With `known` or `graph`, a `checkpoint` works with only one key. Give a single "
                "key."
            )
        grey = GreyFit(records, validation, known, graph, options)
        _warn_of_constants(grey.channels)
        models = [_grey_box(grey, own, path) for own in key.reshape(-1)]
        return models if key.ndim else models[0]
    fit = Fit(records, validation, key.reshape(-1), method, options)
    _warn_of_constants(fit.channels)
    state: Any = None

    def result() -> Any:
        if state is None:
            raise ValueError("Training had not begun, so there is no model.")
        models = fit.models(state)
        return models if key.ndim else models[0]

    with (
        keeping("the best model so far", result),
        progress("Identifying (compiling)", fit.recipe.epochs, "epoch") as bar,
    ):
        for state in fit.run(path):
            losses = fit.losses(state)
            if losses.shape[1] > 1:
                bar.set_description("Identifying", refresh=False)
                bar.set_postfix_str(
                    f"validation loss {losses.min(axis=1).mean():.3g}", refresh=False
                )
                bar.update(losses.shape[1] - 1 - bar.n)
    return result()
