"""A user's differential equations as a function from parameters to a `Solution`."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from ..common import (
    Patterns,
    SimulationError,
    as_floats,
    is_known,
    raise_unless,
    require_float64,
    select,
)
from ..compiling import jit
from ..dae._integrate import integrate
from ..dae._plan import Report
from ..dae._problem import DAE
from ..results import Cause, Solution, Table, check_times, first_cause


def _vector(y: Any, keys: tuple[str, ...] | None) -> Float[Array, " n"]:
    if keys is None:
        return jnp.ravel(jnp.asarray(y, float))
    if not isinstance(y, Mapping) or set(y) != set(keys) or any(np.ndim(y[k]) for k in keys):
        raise ValueError(f"`y0` and the result of `rhs` need one number for each of {list(keys)}.")
    return jnp.array([y[key] for key in keys], float)


@partial(jit, static_argnums=(0, 1, 2))
def _solve(
    rhs: Callable[..., Any],
    keys: tuple[str, ...] | None,
    max_steps: int,
    y0: Any,
    params: dict[str, Array],
    ts: Float[Array, " times"],
    settings: tuple[Array, ...],
) -> tuple[Float[Array, "n times"], Report]:
    def f(t: Array, y: Array, params: Any, piece: Array) -> Array:
        state = y.reshape(np.shape(y0)) if keys is None else dict(zip(keys, y, strict=True))
        rate = _vector(rhs(t, state, params), keys)
        if rate.shape != y.shape:
            raise ValueError(f"`rhs` returns {rate.size} rates, but `y0` has {y.size} states.")
        return rate

    (start, rtol, atol), first = settings, _vector(y0, keys)
    span = jnp.concatenate([start[None], ts])
    length = jax.lax.stop_gradient(jnp.minimum(ts[-1] - start, 1))
    steps = {"first_step": 1e-6 * length, "min_step": 1e-15 * length, "max_steps": max_steps}
    dae = DAE(f=f, mass=jnp.ones_like(first), args=params)
    samples, report = integrate(dae, first, span, rtol=rtol, atol=atol, **steps)
    return samples[1:].T, report


def _explain(report: Report) -> Exception:
    cause = (
        "it used all its `max_steps`"
        if report.exhausted
        else "it did not converge, even at the smallest step size"
    )
    return SimulationError(
        f"The solver stopped at t = {report.t:.6g} because {cause}. Check that the equations have "
        "a finite solution there, or loosen `rtol` and `atol`."
    )


def ode_function(
    rhs: Callable[..., Any], y0: Any, ts: ArrayLike | Sequence[float], defaults: Mapping[str, Any]
) -> Callable[..., Solution]:
    """Return the function of `Study.from_ode`."""
    require_float64("Solving an ODE")
    times = np.asarray(check_times(ts))

    def solve(
        params: dict[str, Array],
        *,
        ts: ArrayLike = times,
        outputs: Patterns = "*",
        start: ArrayLike = times[0],
        rtol: ArrayLike = 1e-8,
        atol: ArrayLike = 1e-12,
        max_steps: int = 20_000,
        throw: bool = True,
    ) -> Solution:
        wanted = check_times(ts)
        if is_known(ts, start) and np.asarray(ts)[0] < np.asarray(start):
            raise ValueError(f"The run starts at {start}, so `ts` cannot start before that.")
        first: Any = y0(params) if callable(y0) else y0
        keys = tuple(first) if isinstance(first, Mapping) else None
        first = jnp.asarray(first, float) if keys is None else dict(first)
        settings = tuple(as_floats(x) for x in (start, rtol, atol))
        values, report = _solve(rhs, keys, max_steps, first, params, wanted, settings)
        rows = {name: i for i, name in enumerate(keys or (f"y{i}" for i in range(len(values))))}
        names = select(outputs, rows, "state")
        table = Table.of(names, values[np.array([rows[name] for name in names])])
        causes = {Cause.OUT_OF_STEPS: report.exhausted, Cause.NO_CONVERGENCE: ~report.ok}
        solution = Solution(
            wanted, table, ok=report.ok, step_times=report.step_times, _cause=first_cause(causes)
        )
        return raise_unless(report.ok, report, _explain, solution) if throw else solution

    return partial(solve, **defaults)
