"""From records to a trained model."""

import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import PRNGKeyArray

from ..common import as_key, keeping, progress
from ._data import Records
from ._fit import Fit
from ._recipe import Method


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
    key = as_key(key)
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
