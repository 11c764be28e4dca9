"""What a sweep returns, and the table in which it is gathered."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int, Shaped

STATUSES = (
    "pending",
    "ok",
    "failed",
    "not finite",
    "raised",
    "lost synchronism",
    "voltage collapse",
)
PENDING, OK, FAILED, NOT_FINITE, RAISED, LOST_SYNCHRONISM, VOLTAGE_COLLAPSE = range(len(STATUSES))


@dataclass(frozen=True, eq=False, repr=False)
class SweepResult:
    """The results of `sweep`, in the order of the scenarios.

    Attributes:
        values: What the function returns, as NumPy arrays with the scenarios along a first axis.
        status: The outcome of each scenario. It is `"ok"`; `"lost synchronism"` or
            `"voltage collapse"` if a returned `Solution` ended for that reason; `"failed"` if one
            is not `ok` for another reason; `"not finite"` if the result holds a NaN; `"raised"` if
            the function raised an exception; or `"pending"` if Ctrl-C came before it finished. For
            the last two, the floats in `values` are NaN.
        errors: Why each scenario failed or raised, by position.
    """

    values: Any
    status: Shaped[np.ndarray, " scenarios"]
    errors: dict[int, str]

    @property
    def ok(self) -> Bool[np.ndarray, " scenarios"]:
        """Whether each scenario's status is `"ok"`."""
        return self.status == "ok"

    def __repr__(self) -> str:
        counts = {name: np.sum(self.status == name) for name in STATUSES}
        return f"SweepResult({', '.join(f'{n} {name}' for name, n in counts.items() if n)})"


class Rows(NamedTuple):
    """Some finished scenarios, with an array for each leaf of the result."""

    positions: Int[np.ndarray, " rows"]
    codes: Int[np.ndarray, " rows"]
    leaves: Sequence[np.ndarray]
    errors: dict[int, str]


def blank(shape: Any, count: int) -> np.ndarray:
    """Return rows that hold no result: NaN, or zero in a type that has none."""
    fill = np.nan if np.issubdtype(shape.dtype, np.inexact) else 0
    return np.full((count, *shape.shape), fill, shape.dtype)


class Table:
    """A row for each scenario, filled in any order."""

    def __init__(self, shapes: Sequence[Any], count: int) -> None:
        self.codes = np.full(count, PENDING, np.int8)
        self.leaves = [blank(shape, count) for shape in shapes]
        self.errors: dict[int, str] = {}

    def put(self, rows: Rows) -> None:
        for column, leaf in zip(self.leaves, rows.leaves, strict=True):
            column[rows.positions] = leaf
        self.errors.update(rows.errors)
        self.codes[rows.positions] = rows.codes  # Last, so that Ctrl-C leaves no half row.
