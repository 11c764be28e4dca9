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
import scipy.sparse
from after_trip import AfterTrip
from sksundae.ida import IDA
from timing import compile_and_time

from jaxgrid.dae._kernel import in_kernel

_REPEATS = 200


def _sparse_jacobian(problem: AfterTrip) -> tuple[Any, Callable[..., jax.Array]]:
    """Return the pattern of `c M - df/dy`, and a function of `y` and `c` that gives its entries."""
    equations, structure = problem.equations, problem.equations.layout.structure
    kinds, n = (structure.active, structure.passive), len(problem.y0)
    functions = (lambda entries: equations._active(entries)[0]), equations._passive

    def derivatives(y: jax.Array) -> list[jax.Array]:
        return [kind.derivatives(f, y) for kind, f in zip(kinds, functions, strict=True)]

    probes = jax.jit(derivatives)(problem.y0 + np.random.default_rng(0).uniform(0, 1e-3, n))
    active, found = np.asarray(equations.active()), []
    for kind, probe in zip(kinds, jax.device_get(probes), strict=True):
        sources, rows, columns = kind.entries()
        found.append(
            np.array([sources, columns * n + rows])[:, (probe[sources] != 0) & active[rows]]
        )
    places = np.concatenate([found[0][1], found[1][1], np.arange(n) * (n + 1)])
    keys, slots = np.unique(places, return_inverse=True)
    pattern = scipy.sparse.csc_array((np.ones(len(keys)), (keys % n, keys // n)), (n, n))

    def entries(y: jax.Array, c: jax.Array) -> jax.Array:
        terms = [-x[sources] for x, (sources, _) in zip(derivatives(y), found, strict=True)]
        return jnp.zeros(len(keys)).at[slots].add(jnp.concatenate([*terms, c * problem.mass]))

    pattern.indices, pattern.indptr = (
        x.astype(np.int32) for x in (pattern.indices, pattern.indptr)
    )
    return pattern, entries


def _compiled_time(function: Callable[[jax.Array], jax.Array], y: np.ndarray) -> float:
    """Return the time of one call, s, inside a compiled loop as our own solver makes it."""

    def repeat(y: jax.Array) -> jax.Array:
        def again(_: Any, both: Any) -> Any:
            result = function(both[0])
            return both[0].at[0].add(1e-300 * result[0]), result

        return jax.lax.fori_loop(
            0, _REPEATS, again, (y, jnp.zeros_like(jax.eval_shape(function, y)))
        )[1]

    return compile_and_time(partial(in_kernel, repeat), y)[1] / _REPEATS


class Solver:
    """IDA on the frequency study at some parameters."""

    def __init__(self, study: Any, params: dict[str, float]) -> None:
        self._problem = problem = AfterTrip(study, params)
        equations, mass = problem.equations, np.asarray(problem.mass)
        self._y0 = y0 = np.asarray(problem.consistent(problem.y0))
        pattern, entries = _sparse_jacobian(problem)
        active = np.asarray(equations.active())

        def moving(y: jax.Array) -> jax.Array:
            return jnp.where(active, equations.rhs(0.0, y), 0)

        self._functions = moving, partial(entries, c=1.0)
        rhs = jax.jit(partial(in_kernel, moving)).lower(y0).compile()
        jacobian = jax.jit(partial(in_kernel, entries)).lower(y0, np.float64(1)).compile()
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
