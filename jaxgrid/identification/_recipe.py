"""The choices that make a model, and how those left open follow from the data."""

import math
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, get_args

import numpy as np

from ..common import unknown
from ._data import Series, check_count
from ._layers import ACTIVATIONS

PLENTY = 5000  # Rows. Fewer call for small networks, several of them, and a gentler fit.
_FEWEST_WINDOWS = 8
_CHOICES = {
    "encoder": ("tcn", "mlp"),
    "augmentation": ("full", "partial"),
    "activation": tuple(ACTIVATIONS),
    "optimizer": ("soap", "adam"),
}
_MOST = {"depth": 8, "members": 32, "steps": 10**8, "epochs": 10**5, "patience": 10**5}
Method = Literal["residual", "paper"]


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Every option of `identify`. The manual's page on identification gives the defaults.

    Attributes:
        history: The number of measured rows from which the encoder estimates the initial state.
        encoder: A temporal convolutional network (TCN) over the whole history, or a multilayer
            perceptron (MLP) that sees only its last row.
        augmentation: With `"partial"` the first states are the outputs, and start at their measured
            values. Otherwise the encoder estimates the whole state.
        linear: Whether a linear model and estimator are fitted first, for the networks to correct.
        states: The number of states; `None` takes it from the linear fit.
        channels: The number of channels in the TCN, or the width of the MLP encoder.
        width: The width of the hidden layers in the vector field (the ODE's right-hand side) and in
            the decoder, which maps the state to the outputs.
        depth: The number of hidden layers in the vector field.
        rate: The factor that multiplies the vector field, 1/s.
        horizon: The number of rows predicted in each training window.
        curriculum: Whether the horizon starts at an eighth of `horizon` and grows to it in four
            equal stages.
        balanced: Whether to minimise the mean logarithm of each channel's squared error, which
            weighs channels by how well they can be predicted, rather than the mean squared error.
        steps: The total number of optimiser steps.
        epochs: How many times the validation loss is computed and a checkpoint is written.
        patience: Training stops after this many epochs without a better validation loss.
        members: The number of networks whose predictions are averaged.
    """

    history: int
    encoder: Literal["tcn", "mlp"]
    augmentation: Literal["full", "partial"]
    linear: bool
    states: int | None
    channels: int
    width: int
    depth: int
    activation: str
    rate: float
    horizon: int
    curriculum: bool
    balanced: bool
    optimizer: Literal["soap", "adam"]
    learning_rate: float
    batch_size: int
    steps: int
    epochs: int
    patience: int
    members: int

    def __post_init__(self) -> None:
        for field in fields(self):
            name, value = field.name, getattr(self, field.name)
            if name in _CHOICES and value not in _CHOICES[name]:
                raise ValueError(f"`{name}` is {value!r}, but must be one of {_CHOICES[name]}.")
            if field.type is float and not (
                isinstance(value, int | float) and 0 < value < math.inf
            ):
                raise ValueError(f"`{name}` is {value!r}, but must be a positive number.")
            if field.type is int or (name == "states" and value is not None):
                check_count(name, value, _MOST.get(name, 4096))
                object.__setattr__(self, name, int(value))
        if self.linear and (self.augmentation, self.encoder) != ("full", "tcn"):
            raise ValueError(
                "The linear start needs the TCN encoder and full augmentation. Pass "
                "`linear=False` too, or `method='paper'`."
            )

    def _horizon_in(self, epoch: int) -> int:
        halvings = (4 * (self.epochs - epoch) - 1) // self.epochs if self.curriculum else 0
        return max(self.horizon >> halvings, 1)

    @property
    def _validation_horizon(self) -> int:
        return max(self.horizon >> self.curriculum, 1)


def pace(series: Series) -> float:
    """Return the outputs' RMS angular frequency, rad per sample.

    White noise adds the same to the mean squared change over one sample and over two, so their
    difference leaves it out.
    """
    y, k = series.values[:, series.n_inputs :], series.anchors(1, 2)
    one, two = (np.mean((y[k + lag] - y[k]) ** 2, axis=0) for lag in (1, 2))
    return float(np.sqrt(np.maximum(two - one, 0)[two > 0].mean() / 3)) if two.any() else 0.0


def usual_history(series: Series) -> int:
    return int(np.clip(min(series.usable.sum() // 20, series.longest() // 3), 2, 50))


def choose(series: Series, dt: float, method: str, options: dict[str, Any]) -> Recipe:
    """Return the recipe for some data, with `options` in place of the defaults."""
    if method not in get_args(Method):
        raise ValueError(f"`method` is {method!r}, but must be one of {get_args(Method)}.")
    for name in options.keys() - {field.name for field in fields(Recipe)}:
        raise unknown(name, [field.name for field in fields(Recipe)], "option of `identify`")
    options = {name: value for name, value in options.items() if value is not None}
    rows, longest = int(series.usable.sum()), series.longest()
    history = options.get("history", usual_history(series))
    check_count("history", history, 4096)
    needed = history + options.get("horizon", 2)
    if rows < 2 * needed + 5 * _FEWEST_WINDOWS or longest < needed:
        raise ValueError(
            f"The record is too short: a window takes {needed} rows and a fit at least "
            f"{2 * needed + 5 * _FEWEST_WINDOWS}, but it has {rows}, of which {longest} are "
            "consecutive without a gap. Give more data, or a shorter `history`."
        )
    outputs, plenty = series.values.shape[1] - series.n_inputs, rows >= PLENTY
    rate = float(np.clip(2 * pace(series), 0.01, 0.5))
    # Without inputs, nothing explains what happens long after the history.
    reach = np.clip(10 / rate, 32, 256) if series.n_inputs else max(history, 16)
    room = max(min(rows // 8, (longest - history) * 3 // 4), 2)
    recipe = Recipe(
        history=history,
        encoder="tcn",
        augmentation="full",
        linear=True,
        states=None,
        channels=32 if plenty else 8,
        width=64 if plenty else 32,
        depth=1,
        activation="silu",
        rate=rate / dt,
        horizon=int(min(reach, room)),
        curriculum=False,
        balanced=True,
        optimizer="soap" if plenty else "adam",
        learning_rate=3e-3 if plenty else 1e-2,
        batch_size=32 if plenty else 16,
        steps=2500 if plenty else 900,
        epochs=20,
        patience=20,
        members=1 if plenty else 6,
    )
    if method == "paper":
        recipe = replace(
            recipe,
            augmentation="partial",
            linear=False,
            channels=64 if options.get("encoder") == "mlp" else 32,
            width=64 if outputs <= 6 else 128,
            horizon=min(128, room),
            curriculum=True,
            balanced=False,
            optimizer="adam",
            learning_rate=1e-2,
            batch_size=64,
            steps=int(np.clip(50 * rows // (7 * 64), 2000, 20_000)),  # 50 passes, at a stride of 7.
            epochs=50,
            patience=10,
            members=1,
        )
    recipe = replace(recipe, **options)
    states = recipe.states or (None if recipe.linear else outputs + max(series.n_inputs, 1))
    if recipe.augmentation == "partial" and states is not None and states <= outputs:
        raise ValueError(f"`states` is {states}, but must exceed the {outputs} outputs.")
    return replace(recipe, states=states, epochs=min(recipe.epochs, recipe.steps))
