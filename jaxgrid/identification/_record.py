"""Measurements at a fixed sampling step."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from ..common import is_known, numpy_for


def as_table(name: str, values: Any) -> Any:
    """Return `(time, channel)` numbers: NumPy's if they are known, so that no digit is lost."""
    try:
        if np.iscomplexobj(values):
            raise TypeError("they are complex, so give real and imaginary parts as two channels")
        table = np.array(values, float) if is_known(values) else jnp.asarray(values, float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"`{name}` must be an array of real numbers: {error}.") from None
    if table.ndim not in (1, 2):
        raise ValueError(f"`{name}` has shape {table.shape}, but must be (time, channel).")
    return table[:, None] if table.ndim == 1 else table


def _names(given: Sequence[str] | None, count: int, prefix: str, kind: str) -> tuple[str, ...]:
    names = tuple(f"{prefix}{i}" for i in range(count)) if given is None else tuple(map(str, given))
    if len(names) != count:
        raise ValueError(f"There are {count} {kind} but {len(names)} names for them: {names}.")
    for name, times in Counter(names).items():
        if times > 1:
            raise ValueError(f"{times} {kind} are named {name!r}. Give each its own name.")
    return names


class Record(eqx.Module):
    """Inputs and outputs, sampled together. `record[a:b]` is the record of those rows.

    Args:
        outputs: The measured responses, of shape `(time, channel)`.
        inputs: The signals that drove the plant, of shape `(time, channel)`. Each value is held
            until the next row. None by default.
        dt: The sampling step, s.
        valid: False for the rows of a gap, which may hold NaN. No stretch of data that contains
            such a row is used.
        input_names: `u0`, `u1`, ... by default.
        output_names: `y0`, `y1`, ... by default.
    """

    inputs: Float[Array, "time inputs"]
    outputs: Float[Array, "time outputs"]
    valid: Bool[Array, " time"]
    dt: float = eqx.field(static=True)
    input_names: tuple[str, ...] = eqx.field(static=True)
    output_names: tuple[str, ...] = eqx.field(static=True)

    def __init__(
        self,
        *,
        outputs: ArrayLike,
        inputs: ArrayLike | None = None,
        dt: float,
        valid: ArrayLike | None = None,
        input_names: Sequence[str] | None = None,
        output_names: Sequence[str] | None = None,
    ) -> None:
        y = as_table("outputs", outputs)
        u = as_table("inputs", np.zeros((len(y), 0)) if inputs is None else inputs)
        mask: Any = np.ones(len(y), bool) if valid is None else valid
        mask = numpy_for(mask).asarray(mask, bool)
        if len(u) != len(y) or mask.shape != (len(y),) or not y.shape[1]:
            raise ValueError(
                f"`inputs` has shape {u.shape}, `outputs` {y.shape} and `valid` {mask.shape}. "
                "They need one row for each time, and there must be at least one output."
            )
        if np.ndim(dt) or isinstance(dt, str) or dt is None or not 0 < dt < math.inf:
            raise ValueError(f"`dt` is {dt!r}, but must be the sampling step in seconds.")
        self.inputs, self.outputs, self.valid, self.dt = u, y, mask, float(dt)
        self.input_names = _names(input_names, u.shape[1], "u", "inputs")
        self.output_names = _names(output_names, y.shape[1], "y", "outputs")
        for table, names in ((u, self.input_names), (y, self.output_names)):
            if is_known(table, mask):
                for row, column in np.argwhere(~np.isfinite(table) & mask[:, None])[:1]:
                    raise ValueError(
                        f"{names[column]!r} is {table[row, column]} in row {row}. Correct the "
                        "value, or mark the rows of a gap false in `valid=`."
                    )

    def __len__(self) -> int:
        return self.outputs.shape[-2]

    def __getitem__(self, rows: slice) -> "Record":
        if not isinstance(rows, slice) or (rows.step is not None and rows.step < 1):
            raise TypeError(f"Slice a record forwards in time, as in record[:50], not by {rows!r}.")
        inputs, outputs, valid = jax.tree.map(
            lambda x: x[rows], (self.inputs, self.outputs, self.valid)
        )
        return Record(
            inputs=inputs,
            outputs=outputs,
            valid=valid,
            dt=self.dt * (rows.step or 1),
            input_names=self.input_names,
            output_names=self.output_names,
        )

    def __repr__(self) -> str:
        gaps = int(np.sum(~np.asarray(self.valid))) if is_known(self.valid) else 0
        return (
            f"Record({len(self)} rows at {self.dt:g} s, {len(self.input_names)} inputs, "
            f"{len(self.output_names)} outputs" + (f", {gaps} rows masked)" if gaps else ")")
        )
