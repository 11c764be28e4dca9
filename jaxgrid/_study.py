"""A family of trajectories over a box of named parameters."""

import inspect
import math
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeAlias

from jaxtyping import Array, ArrayLike, Float

from ._errors import as_floats
from ._names import unknown
from ._solution import Solution

Parameters: TypeAlias = Mapping[str, ArrayLike]


def check_parameters(params: Parameters, names: Collection[str]) -> dict[str, Float[Array, ""]]:
    """Return one number for each of `names`, in their order."""
    if not isinstance(params, Mapping):
        raise ValueError(f"Give the parameters as a dict with the keys {list(names)}.")
    for name in params:
        if name not in names:
            raise unknown(name, names, "parameter")
    missing = [name for name in names if name not in params]
    if missing:
        raise ValueError(f"No value was given for {missing}. Give all of {list(names)}.")
    values = {name: as_floats(params[name]) for name in names}
    for name, value in values.items():
        if value.ndim:
            raise ValueError(
                f"{name!r} has shape {value.shape}, but must be one number. "
                "Use `jax.vmap` for a batch."
            )
    return values


class Study:
    """A function from named parameters to a `Solution`, with the box that they range over.

    Args:
        fn: Called as `fn(params, **options)`, where `params` is a dict of scalars. To fit a
            surrogate it must work under `jit` and `vmap`. The fit passes `ts=` and `throw=False`
            if `fn` takes them.
        bounds: The lowest and highest value of each parameter.
        nominal: The parameters of the usual case; the middle of the box by default.
    """

    def __init__(
        self,
        fn: Callable[..., Solution],
        bounds: Mapping[str, tuple[float, float]],
        nominal: Mapping[str, float] | None = None,
    ) -> None:
        self.fn = fn
        self.bounds = {name: (float(low), float(high)) for name, (low, high) in bounds.items()}
        if not self.bounds:
            raise ValueError("A study needs at least one parameter in `bounds`.")
        for name, (low, high) in self.bounds.items():
            if not -math.inf < low < high < math.inf:
                raise ValueError(
                    f"The bounds of {name!r} are ({low}, {high}). Give a finite (low, high) with "
                    "low < high; a parameter that does not vary belongs inside `fn`."
                )
        if nominal is None:
            nominal = {name: (low + high) / 2 for name, (low, high) in self.bounds.items()}
        check_parameters(nominal, self.bounds)
        self.nominal = {name: float(nominal[name]) for name in self.bounds}

    def __call__(self, params: Parameters, **options: Any) -> Solution:
        """Run the study at `params`. `options`, such as `ts=` and `outputs=`, go to `fn`."""
        return self.fn(check_parameters(params, self.bounds), **options)

    def _takes(self, option: str) -> bool:
        taken = inspect.signature(self.fn).parameters
        return option in taken or any(p.kind is p.VAR_KEYWORD for p in taken.values())

    def __repr__(self) -> str:
        return f"Study(bounds={self.bounds}, nominal={self.nominal})"
