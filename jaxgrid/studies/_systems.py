"""A study of a system, over some of its parameters."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, ArrayLike

from ..common import is_known
from ..grid.assembly import System
from ..grid.run import AbstractEvent, simulate
from ..results import Solution, check_times


def system_function(
    system: System,
    ts: ArrayLike | Sequence[float],
    events: Sequence[AbstractEvent],
    bounds: dict[str, tuple[float, float]],
    relative: bool,
    defaults: Mapping[str, Any],
) -> tuple[Callable[..., Solution], dict[str, float]]:
    """Return the function of `Study.from_system`, and its nominal point."""
    if not isinstance(system, System) or not is_known(system):
        raise ValueError("A study needs a System from `case.build()`, outside `jit` and `grad`.")
    present = {name: system.get(name) for name in bounds}
    owners: dict[str, str] = {}
    nominal = {}
    for name, (low, high) in bounds.items():
        for path in present[name]:
            if owners.setdefault(path, name) != name:
                raise ValueError(f"Both {owners[path]!r} and {name!r} set {path!r}. Keep one.")
        values = np.array(list(present[name].values()))
        if relative and not values.any():
            raise ValueError(f"{name!r} is 0, so no factor changes it. Leave out `relative=True`.")
        value = 1.0 if relative else float(values.mean())
        nominal[name] = value if low <= value <= high else (low + high) / 2

    @jax.jit
    def changed(system: System, params: dict[str, Array]) -> System:
        factors = ((name, *pair) for name in params for pair in present[name].items())
        return system.set({p: params[name] * x for name, p, x in factors} if relative else params)

    changed(system, nominal)  # A set-point is refused now.
    times = np.asarray(check_times(ts))

    def run(params: dict[str, Array], **options: Any) -> Solution:
        options = {"ts": times, "start": times[0], "events": events, **defaults, **options}
        if "inputs" in defaults:  # They keep their times, whichever are sampled.
            options.setdefault("input_ts", times)
        return simulate(changed(system, params), **options)

    return run, nominal
