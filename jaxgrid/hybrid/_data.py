"""From records to the standardised responses that a network is trained on."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Float

from ..common import require_float64
from ..identification._record import Record
from ._training import Responses


class Scales(NamedTuple):
    """The root mean square of each signal's deviation in training."""

    inputs: Float[Array, " inputs"]
    outputs: Float[Array, " outputs"]


def as_records(records: Record | Sequence[Record], **counts: int) -> list[Record]:
    """Return the records as a list, having checked them and the sizes of the fit."""
    require_float64("Fitting a device")
    for name, count in counts.items():
        least = int(name != "width")
        if not isinstance(count, int | np.integer) or count < least:
            raise ValueError(f"`{name}` is {count!r}, but must be a whole number from {least}.")
    found = list(records) if isinstance(records, list | tuple) else [records]
    if not found or not all(isinstance(r, Record) and r.input_names for r in found):
        raise ValueError("Give a `jg.Record` with inputs, or a list of them.")
    checked: list[Any] = found
    for i, r in enumerate(checked):
        first = checked[0]
        if (r.input_names, r.output_names) != (first.input_names, first.output_names):
            raise ValueError(
                f"Record {i} has other channels than record 0. Give all records the same channel "
                "names."
            )
        if not np.isclose(r.dt, first.dt, rtol=1e-6):
            raise ValueError(f"Record {i} has a step of {r.dt:g} s, and record 0 of {first.dt:g}.")
        if not np.all(r.valid):
            row = np.argmin(r.valid)
            raise ValueError(f"Record {i} has a gap in row {row}. Cut it there: `record[:{row}]`.")
    return checked


def resting_rows(record: Record, steady: float) -> int:
    if not 0 <= steady < (len(record) - 1) * record.dt:
        raise ValueError(f"`steady` is {steady} s, but must be from 0 to the length of {record}.")
    return 1 + int(steady / record.dt + 1e-9)


def standardised(signals: Sequence[tuple[Any, Any, int]], least: Any) -> tuple[Responses, Scales]:
    """Take each record's inputs, outputs and rows at rest, and the outputs' least scales."""
    lengths = np.array([len(inputs) for inputs, _, _ in signals])
    tables, scales = [], []
    for side, kind in enumerate(("input", "output")):
        channels = signals[0][:2][side].shape[1]
        table = np.zeros((len(signals), lengths.max(), channels))
        for padded, record in zip(table, signals, strict=True):
            values: Any = record[side]
            padded[: len(values)] = values - values[: record[2]].mean(axis=0)
        scale = np.sqrt(np.sum(table**2, axis=(0, 1)) / lengths.sum())
        if side == 0 and scale.min() < 1e-12:
            raise ValueError(
                f"No record moves {kind} {scale.argmin()} from its initial value, so its effect "
                "cannot be learned."
            )
        scales.append(np.maximum(scale, least if side else 1e-6))
        tables.append(table / scales[-1])
    counted = np.arange(lengths.max()) < lengths[:, None]
    # A small disturbance counts almost as much as a large one.
    sizes = np.sum(tables[1] ** 2, axis=(1, 2)) / (lengths * tables[1].shape[-1]) + 0.1
    weights: Any = (counted / np.sqrt(sizes[:, None] * lengths.sum() * len(scales[1])))[..., None]
    return Responses(tables[0], tables[1], weights), Scales(*scales)
