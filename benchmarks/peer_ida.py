"""SUNDIALS IDA on the frequency study: our jitted equations, their exact Jacobian, and SuperLU.

Its highest order stays at 5: with 2 it is slower, and with 3 or 4 slower by a hundred times.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from after_trip import AfterTrip
from sksundae.ida import IDA


def _sparse_jacobian(problem: AfterTrip) -> tuple[Any, Callable[..., jax.Array]]:
    """Return the pattern of `c M - df/dy`, and a function of `y` and `c` that gives its entries."""
    equations, structure = problem.equations, problem.equations.layout.structure
    spread = np.append(np.arange(structure.n_local), structure.n_local + structure.targets)
    n = len(problem.y0)

    def derivatives(y: jax.Array) -> jax.Array:
        return structure.derivatives(equations._function, y[spread])

    elements = [
        np.append(local[local >= 0], structure.n_local + ports[ports >= 0])
        for bucket in structure.buckets
        for local, ports in zip(*bucket, strict=True)
    ]
    rows, columns = np.hstack([np.reshape(np.meshgrid(e, e), (2, -1)) for e in elements])
    colours = structure.colours[columns]
    probe = jax.jit(derivatives)(problem.y0 + np.random.default_rng(0).uniform(0, 1e-3, n))
    active = np.asarray(equations.active())
    kept = (np.asarray(probe)[rows, colours] != 0) & active[spread[rows]]
    rows, columns, colours = rows[kept], columns[kept], colours[kept]
    diagonal = np.arange(n) * (n + 1)
    keys, slots = np.unique(
        np.append(spread[columns] * n + spread[rows], diagonal), return_inverse=True
    )
    pattern = scipy.sparse.csc_array((np.ones(len(keys)), (keys % n, keys // n)), (n, n))

    def entries(y: jax.Array, c: jax.Array) -> jax.Array:
        terms = jnp.append(-derivatives(y)[rows, colours], c * problem.mass)
        return jnp.zeros(len(keys)).at[slots].add(terms)

    pattern.indices, pattern.indptr = (
        x.astype(np.int32) for x in (pattern.indices, pattern.indptr)
    )
    return pattern, entries


def solver(study: Any, params: dict[str, float]) -> Callable[[float], np.ndarray | None]:
    """Return a function from a tolerance to the machines' speeds from the trip on."""
    problem = AfterTrip(study, params)
    equations, mass = problem.equations, np.asarray(problem.mass)
    y0 = np.asarray(problem.consistent(problem.y0))
    pattern, entries = _sparse_jacobian(problem)
    active = np.asarray(equations.active())
    rhs = jax.jit(lambda y: jnp.where(active, equations.rhs(0.0, y), 0)).lower(y0).compile()
    jacobian = jax.jit(entries).lower(y0, np.float64(1)).compile()
    slopes = np.asarray(rhs(y0)) / np.where(mass == 0, np.inf, mass)

    def residual(t: float, y: np.ndarray, slope: np.ndarray, out: np.ndarray) -> None:
        np.subtract(mass * slope, np.asarray(rhs(y)), out=out)

    def fill(t: float, y: np.ndarray, slope: Any, res: Any, c: float, out: np.ndarray) -> None:
        out[:] = jacobian(y, np.float64(c))

    @cache
    def configured(tolerance: float) -> IDA:
        return IDA(
            residual,
            jacfn=fill,
            linsolver="sparse",
            sparsity=pattern,
            algebraic_idx=np.flatnonzero(mass == 0).tolist() or None,
            rtol=tolerance,
            atol=tolerance,
            max_num_steps=20_000,
        )

    def run(tolerance: float) -> np.ndarray | None:
        result = configured(tolerance).solve(problem.ts, y0, slopes)
        return result.y[:, problem.speeds].T if result.success else None

    return run
