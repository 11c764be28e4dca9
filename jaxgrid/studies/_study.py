"""A family of trajectories over a box of named parameters."""

import inspect
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from types import MappingProxyType
from typing import Any, TypeAlias

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Int, Shaped

from ..common import as_floats, is_known, unknown
from ..grid.assembly import System
from ..grid.run import AbstractEvent
from ..results import Solution
from ._ode import ode_function
from ._systems import system_function

Parameters: TypeAlias = Mapping[str, ArrayLike | str]
Choices: TypeAlias = Mapping[str, tuple[str, ...]]


def _index(name: str, value: Any, labels: tuple[str, ...]) -> Int[Array, "..."]:
    if isinstance(value, str):
        if value not in labels:
            raise unknown(value, labels, f"choice of {name!r}")
        value = labels.index(value)
    if is_known(value) and not np.isin(value, range(len(labels))).all():
        raise ValueError(
            f"{name!r} is {value}. Give one of {list(labels)}, or its position in that list."
        )
    return jnp.asarray(value).astype(jnp.int32)


def check_parameters(
    params: Parameters, names: Collection[str], choices: Choices = MappingProxyType({})
) -> dict[str, Shaped[Array, ""]]:
    """Return one number for each of `names`, in their order, and then each choice's position."""
    names = [*names, *choices]
    if not isinstance(params, Mapping):
        raise ValueError(f"Give the parameters as a dict with the keys {names}.")
    for name in params:
        if name not in names:
            raise unknown(name, names, "parameter")
    missing = [name for name in names if name not in params]
    if missing:
        raise ValueError(f"No value was given for {missing}. Give all of {names}.")
    given: Any = params
    values = {
        name: _index(name, given[name], choices[name])
        if name in choices
        else as_floats(given[name])
        for name in names
    }
    for name, value in values.items():
        if value.ndim:
            raise ValueError(
                f"{name!r} has shape {value.shape}, but must be one number. "
                "Use `jax.vmap` for a batch."
            )
    return values


def _check_choices(choices: Mapping[str, Sequence[Any]], bounds: Collection[str]) -> Choices:
    if not isinstance(choices, Mapping):
        raise ValueError("Give `choices` as a dict, as in {'trip': ['gen_1_1', 'gen_2_1']}.")
    found = {}
    for name, given in choices.items():
        found[name] = labels = tuple(map(str, given)) if np.ndim(given) == 1 else ()
        if not labels or len(set(labels)) < len(labels):
            raise ValueError(
                f"The choices of {name!r} are {given!r}. Give a list of distinct names."
            )
        if name in bounds:
            raise ValueError(f"{name!r} is in both `bounds` and `choices`. Keep it in one.")
    return found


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


def takes(function: Callable[..., Any], option: str, by_name: bool = False) -> bool:
    """Return whether a function or a study can be given a keyword argument."""
    taken = inspect.signature(function.fn if isinstance(function, Study) else function).parameters
    return option in taken or (not by_name and any(p.kind is p.VAR_KEYWORD for p in taken.values()))


class Study:
    """A function from named parameters to a `Solution`, with the range of each parameter.

    Args:
        fn: Called as `fn(params, **options)`, where `params` is a dict of scalars. A surrogate's
            fit compiles and differentiates it if JAX can, and otherwise calls it as ordinary
            Python. The fit passes `ts=` and `throw=False` if `fn` takes them.
        bounds: The lowest and highest value of each parameter.
        nominal: The parameter values of the base case. The default is the middle of each range.
        choices: Parameters that take one of a list of names, such as the unit that trips. A call
            takes the name or its position. `fn` gets the position, which may be a traced JAX value.
    """

    _training_options: Mapping[str, Any] = {}  # Defaults for the runs of a surrogate's fit.
    choices: Choices = MappingProxyType({})

    def __init__(
        self,
        fn: Callable[..., Solution],
        bounds: Mapping[str, tuple[float, float]],
        nominal: Mapping[str, float | str] | None = None,
        *,
        choices: Mapping[str, Sequence[Any]] | None = None,
    ) -> None:
        self.fn = fn
        self.bounds = check_bounds(bounds)
        if nominal is None:
            nominal = {name: (low + high) / 2 for name, (low, high) in self.bounds.items()}
        self.choices = _check_choices({} if choices is None else choices, self.bounds)
        given: Any = nominal
        if isinstance(given, Mapping):
            given = dict.fromkeys(self.choices, 0) | dict(given)
        found = check_parameters(given, self.bounds, self.choices)
        self.nominal: dict[str, Any] = {name: float(given[name]) for name in self.bounds}
        self.nominal |= {name: int(found[name]) for name in self.choices}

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
            bounds: The lowest and highest value of each parameter, by path. A pattern counts as one
                parameter, which sets every value that it matches.
            relative: Whether a parameter multiplies the system's present values instead of
                replacing them.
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
            rhs: The right-hand side, written in JAX. Its argument `y` and its result have the same
                form as `y0`.
            y0: The state at the start: a dict of numbers, whose keys name the outputs; or an array,
                with outputs `y0`, `y1` and so on; or a function of `params` that returns either.
            options: `start=`, the initial time, if that is before `ts[0]`; `rtol=` (1e-8), `atol=`
                (1e-12) and `max_steps=` (20,000). A call takes these too, and `ts=`, `outputs=` and
                `throw=`.
        """
        return Study(ode_function(rhs, y0, ts, options), bounds, nominal)

    def __call__(self, params: Parameters, **options: Any) -> Solution:
        """Run the study at `params`. `options`, such as `ts=` and `outputs=`, go to `fn`."""
        return self.fn(check_parameters(params, self.bounds, self.choices), **options)

    def __repr__(self) -> str:
        choices = f", choices={dict(self.choices)}" if self.choices else ""
        return f"Study(bounds={self.bounds}, nominal={self.nominal}{choices})"
