"""Records made ready to learn from: standardised, joined, and cut into windows."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import equinox as eqx
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..common import is_known
from ._record import Record

Records: TypeAlias = Record | Sequence[Record]

MAX_CHANNELS, _MAX_VALUES = 512, 2**28  # 2 GB in double precision.


def check_count(name: str, value: object, most: int, least: int = 1) -> None:
    whole = isinstance(value, int | np.integer) and not isinstance(value, bool)
    if not (whole and least <= value <= most):  # pyright: ignore[reportOperatorIssue]
        raise ValueError(
            f"`{name}` is {value!r}, but must be a whole number from {least} to {most}."
        )


class Channels(eqx.Module):
    """What a model's signals are, and how they are standardised. Inputs come first.

    Attributes:
        spread: Each channel's standard deviation in training; zero if it was constant.
    """

    input_names: tuple[str, ...] = eqx.field(static=True)
    output_names: tuple[str, ...] = eqx.field(static=True)
    dt: float = eqx.field(static=True)
    mean: Float[Array, " channels"]
    spread: Float[Array, " channels"]

    @staticmethod
    def of(records: Sequence[Record]) -> "Channels":
        rows = np.vstack([np.hstack([r.inputs, r.outputs])[np.asarray(r.valid)] for r in records])
        if len(rows) < 2:
            raise ValueError(f"The record is too short: it has {len(rows)} usable rows.")
        varies = np.ptp(rows, axis=0) > 1e-14 * np.abs(rows).max(axis=0)
        first = records[0]
        if not varies[len(first.input_names) :].any():
            raise ValueError(f"The outputs {first.output_names} are constant: nothing to learn.")
        mean, spread = np.where(varies, rows.mean(axis=0), rows[0]), rows.std(axis=0) * varies
        return Channels(first.input_names, first.output_names, first.dt, mean, spread)  # pyright: ignore[reportArgumentType]

    @property
    def n_inputs(self) -> int:
        return len(self.input_names)

    def describe(self) -> str:
        return f"{self.n_inputs} inputs, {len(self.output_names)} outputs, dt = {self.dt:g} s"

    def standardise(self, values: Array, columns: slice = slice(None)) -> Array:
        """A constant channel taught the model nothing, so it reads zero whatever its value."""
        spread = self.spread[columns]
        return (values - self.mean[columns]) * ((spread > 0) / (spread + (spread == 0)))

    def restore(self, outputs: Array) -> Array:
        return outputs * self.spread[self.n_inputs :] + self.mean[self.n_inputs :]

    def check(self, record: Record, what: str) -> None:
        """Raise unless a record has these channels, in this order and at this step."""
        for ours, theirs in (
            (self.input_names, record.input_names),
            (self.output_names, record.output_names),
        ):
            moved = any(
                name in ours and ours[i : i + 1] != (name,) for i, name in enumerate(theirs)
            )
            if len(ours) != len(theirs) or moved:
                raise ValueError(f"{what} has the channels {theirs}, but needs {ours}.")
        if abs(record.dt / self.dt - 1) > 1e-3:
            raise ValueError(
                f"{what} is sampled every {record.dt:g} s, but needs {self.dt:g} s. Resample it."
            )


def as_records(records: Records, what: str) -> list[Record]:
    found = list(records) if isinstance(records, list | tuple) else [records]
    if not found or not all(isinstance(record, Record) for record in found):
        raise ValueError(f"{what} must be a `jg.Record`, or a list of them.")
    checked: list[Record] = found  # pyright: ignore[reportAssignmentType]
    if not is_known(checked):
        raise ValueError(
            "Fitting cannot be traced by JAX. Call it outside `jit`, `vmap` and `grad`."
        )
    first = checked[0]
    width = len(first.input_names) + len(first.output_names)
    if width > MAX_CHANNELS or width * sum(map(len, checked)) > _MAX_VALUES:
        raise ValueError(
            f"{what} has {sum(map(len, checked))} rows of {width} channels, but the limits are "
            f"{MAX_CHANNELS} channels and {_MAX_VALUES} values. Its shape must be (time, channel)."
        )
    like = Channels(first.input_names, first.output_names, first.dt, None, None)  # pyright: ignore[reportArgumentType]
    for i, record in enumerate(checked):
        like.check(record, f"{what}[{i}]")
    return checked


class Series(NamedTuple):
    """Standardised records end to end, with an unusable row after each.

    A window is known by its *anchor*, the last row of its history.

    Attributes:
        usable: The rows that a window may touch.
        scored: Those of them that it may be asked to predict.
    """

    values: Float[np.ndarray, "time channels"]
    usable: Bool[np.ndarray, " time"]
    scored: Bool[np.ndarray, " time"]
    n_inputs: int

    @staticmethod
    def of(records: Sequence[Record], channels: Channels) -> "Series":
        tables = [np.hstack([r.inputs, r.outputs]) for r in records]
        values = np.vstack([np.pad(table, ((0, 1), (0, 0))) for table in tables])
        usable = np.concatenate([np.append(r.valid, False) for r in records])
        values = np.where(usable[:, None], channels.standardise(values), 0)  # pyright: ignore[reportArgumentType]
        return Series(values, usable, usable, channels.n_inputs)

    def anchors(self, history: int, horizon: int) -> Int[np.ndarray, " windows"]:
        """Return those of all whole windows."""
        unusable, unscored = (np.cumsum(np.append(0, ~mask)) for mask in (self.usable, self.scored))
        k = np.arange(history, len(self.values) - horizon + 1)
        whole = (unusable[k] == unusable[k - history]) & (unscored[k + horizon] == unscored[k])
        return k[whole] - 1

    def longest(self) -> int:
        """Return the length of the longest stretch of scored rows."""
        return int(np.diff(np.flatnonzero(np.append(True, ~self.scored))).max()) - 1

    def split(self, start: float, stop: float) -> tuple["Series", "Series"]:
        """Return the rows to train on, and those between two shares of all to validate on."""
        share = np.cumsum(self.usable) / self.usable.sum()
        held = self.usable & (share > start) & (share <= stop)
        rest = self.usable & ~held
        return self._replace(usable=rest, scored=rest), self._replace(scored=held)


def spread_out(anchors: Int[np.ndarray, " windows"], most: int) -> Int[np.ndarray, " chosen"]:
    """Return at most `most` anchors, evenly but in step with no period that the inputs may have."""
    if len(anchors) <= most:
        return anchors
    jitter = np.arange(most) * (5**0.5 - 1) / 2 % 1
    return anchors[((np.arange(most) + jitter) * len(anchors) / most).astype(int)]
