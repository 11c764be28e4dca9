"""A family of trajectories over a box of named parameters."""

import inspect
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ..common import as_floats, unknown
from ..grid.assembly import System
from ..grid.run import AbstractEvent
from ..results import Solution
from ._ode import ode_function
from ._systems import system_function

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


def check_bounds(bounds: Mapping[str, Any]) -> dict[str, tuple[float, float]]:
    """Return each parameter's lowest and highest value, as floats."""
    if not isinstance(bounds, Mapping) or not bounds:
        raise ValueError("`bounds` needs at least one parameter, as in {'gain': (1.0, 2.0)}.")
    for name, pair in bounds.items():
        if np.shape(pair) != (2,) or not -math.inf < pair[0] < pair[1] < math.inf:
            raise ValueError(
                f"The bounds of {name!r} are {pair}. Give a finite (low, high) with low < high, "
                "and leave out a parameter that does not vary."
            )
    return {name: (float(low), float(high)) for name, (low, high) in bounds.items()}


def takes(function: Callable[..., Any], option: str) -> bool:
    """Return whether a function or a study can be given a keyword argument."""
    taken = inspect.signature(function.fn if isinstance(function, Study) else function).parameters
    return option in taken or any(p.kind is p.VAR_KEYWORD for p in taken.values())


class Study:
    """A function from named parameters to a `Solution`, with the box that they range over.

    Args:
        fn: Called as `fn(params, **options)`, where `params` is a dict of scalars. A surrogate's
            fit compiles and differentiates it if JAX can, and otherwise calls it as it is. The fit
            passes `ts=` and `throw=False` if `fn` takes them.
        bounds: The lowest and highest value of each parameter.
        nominal: The parameters of the usual case; the middle of the box by default.
    """

    _training_options: Mapping[str, Any] = {}  # Defaults for the runs of a surrogate's fit.

    def __init__(
        self,
        fn: Callable[..., Solution],
        bounds: Mapping[str, tuple[float, float]],
        nominal: Mapping[str, float] | None = None,
    ) -> None:
        self.fn = fn
        self.bounds = check_bounds(bounds)
        if nominal is None:
            nominal = {name: (low + high) / 2 for name, (low, high) in self.bounds.items()}
        check_parameters(nominal, self.bounds)
        self.nominal = {name: float(nominal[name]) for name in self.bounds}

    @staticmethod
    def from_system(
        system: System,
        ts: ArrayLike | Sequence[float],
        events: Sequence[AbstractEvent],
        bounds: Mapping[str, tuple[float, float]],
        *,
        relative: bool = False,
        **options: Any,
    ) -> "Study":
        """Return the study of `simulate(system.set(params), ts, events, **options)`.

        Args:
            bounds: By path. A pattern is one parameter, which sets all that it fits.
            relative: Whether a parameter is a factor on the system's present values.
        """
        bounds = check_bounds(bounds)
        function, nominal = system_function(system, ts, events, bounds, relative, options)
        return Study(function, bounds, nominal)

    @staticmethod
    def from_ode(
        rhs: Callable[[Array, Any, dict[str, Array]], Any],
        y0: Any,
        ts: ArrayLike | Sequence[float],
        bounds: Mapping[str, tuple[float, float]],
        *,
        nominal: Mapping[str, float] | None = None,
        **options: Any,
    ) -> "Study":
        """Return the study of `y' = rhs(t, y, params)`, which may be stiff.

        Args:
            rhs: Written in JAX. It takes and returns what `y0` is.
            y0: The state at the start: a dict of numbers, whose keys name the outputs; or an array,
                with outputs `y0`, `y1` and so on; or a function of `params` that returns either.
            options: `start=`, if that is before `ts[0]`; `rtol=` (1e-8), `atol=` (1e-12) and
                `max_steps=` (20,000). A call takes these too, and `ts=`, `outputs=` and `throw=`.
        """
        return Study(ode_function(rhs, y0, ts, options), bounds, nominal)

    def __call__(self, params: Parameters, **options: Any) -> Solution:
        """Run the study at `params`. `options`, such as `ts=` and `outputs=`, go to `fn`."""
        return self.fn(check_parameters(params, self.bounds), **options)

    def __repr__(self) -> str:
        return f"Study(bounds={self.bounds}, nominal={self.nominal})"
