"""SUNDIALS IDA on the frequency study: our jitted equations, their exact Jacobian, and SuperLU.

Its highest order stays at 5: with 2 it is slower, and with 3 or 4 slower by a hundred times.
"""

import time
from collections.abc import Callable
from functools import cache, partial, wraps
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from after_trip import after_trip
from sksundae.ida import IDA
from timing import compile_and_time

import jaxgrid as jg

_REPEATS = 200


def _sparse_jacobian(equations: jg.Equations) -> tuple[Any, Callable[..., jax.Array]]:
    """Return the pattern of `c M - df/dy`, and a function of `y` and `c` that gives its entries."""
    pattern, n = equations.sparsity, len(equations.y0)
    diagonal = pattern.indices == np.repeat(np.arange(n), np.diff(pattern.indptr))
    masses = np.where(diagonal, np.asarray(equations.mass)[pattern.indices], 0)
    # Entries that these parameters make zero would only slow SuperLU.
    probe = equations.jacobian(0.0, equations.y0 + np.random.default_rng(0).uniform(0, 1e-3, n))
    pattern.data[:] = kept = diagonal | (np.asarray(probe) != 0)
    pattern.eliminate_zeros()
    return pattern, lambda y, c: (c * masses - equations.jacobian(0.0, y))[np.flatnonzero(kept)]


def _compiled_time(function: Callable[[jax.Array], jax.Array], y: np.ndarray) -> float:
    """Return the time of one call, s, inside a compiled loop as our own solver makes it."""

    def repeat(y: jax.Array) -> jax.Array:
        def again(_: Any, both: Any) -> Any:
            result = function(both[0])
            return both[0].at[0].add(1e-300 * result[0]), result

        return jax.lax.fori_loop(
            0, _REPEATS, again, (y, jnp.zeros_like(jax.eval_shape(function, y)))
        )[1]

    return compile_and_time(repeat, y)[1] / _REPEATS


class Solver:
    """IDA on the frequency study at some parameters."""

    def __init__(self, study: Any, params: dict[str, float]) -> None:
        self._problem = after_trip(study, params)
        equations = self._problem.equations
        mass, y0 = np.asarray(equations.mass), np.asarray(equations.y0)
        pattern, entries = _sparse_jacobian(equations)
        self._y0, self._functions = y0, (partial(equations.f, 0.0), partial(entries, c=1.0))
        rhs = jax.jit(self._functions[0]).lower(y0).compile()
        jacobian = jax.jit(entries).lower(y0, np.float64(1)).compile()
        self._slopes = np.asarray(rhs(y0)) / np.where(mass == 0, np.inf, mass)

        def residual(t: float, y: np.ndarray, slope: np.ndarray, out: np.ndarray) -> None:
            np.subtract(mass * slope, np.asarray(rhs(y)), out=out)

        def fill(t: float, y: np.ndarray, slope: Any, res: Any, c: float, out: np.ndarray) -> None:
            out[:] = jacobian(y, np.float64(c))

        self._callbacks = residual, fill
        algebraic = np.flatnonzero(mass == 0).tolist() or None
        self._options = {"linsolver": "sparse", "sparsity": pattern, "algebraic_idx": algebraic}
        self._plain = cache(partial(self._configured, *self._callbacks))

    def _configured(self, residual: Any, fill: Any, tolerance: float) -> IDA:
        limits = {"rtol": tolerance, "atol": tolerance, "max_num_steps": 20_000}
        return IDA(residual, jacfn=fill, **self._options, **limits)

    def run(self, tolerance: float) -> np.ndarray | None:
        """Return the machines' speeds from the trip on."""
        result = self._plain(tolerance).solve(self._problem.ts, self._y0, self._slopes)
        return result.y[:, self._problem.speeds].T if result.success else None

    def python_share(self, tolerance: float) -> float:
        """Return the share of a run's time that compiled calls of the equations would save."""
        spent: list[list[float]] = [[], []]

        def clocked(function: Any, times: list[float]) -> Any:
            @wraps(function)
            def call(*args: Any) -> None:
                started = time.perf_counter()
                function(*args)
                times.append(time.perf_counter() - started)

            return call

        solver = self._configured(*map(clocked, self._callbacks, spent), tolerance)
        compiled = [_compiled_time(function, self._y0) for function in self._functions]
        started = time.perf_counter()
        for _ in range(5):
            solver.solve(self._problem.ts, self._y0, self._slopes)
        total = time.perf_counter() - started
        return sum(sum(x) - len(x) * each for x, each in zip(spent, compiled, strict=True)) / total
