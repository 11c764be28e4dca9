"""The same equations through diffrax's own Kvaerno5, compared at equal error."""

from typing import Any

import diffrax
import jax
import numpy as np
from after_trip import after_trip
from timing import compile_and_time, warm_time

_STOCK_TOLERANCE = 1e-6
_TOLERANCES = (1e-5, 5e-6, 2e-6, 1e-6, 5e-7, 2e-7, 1e-7, 5e-8, 2e-8, 1e-8)


def stock_run(study: Any, params: dict[str, float]) -> tuple[float, float, np.ndarray, int]:
    """Return the compile time, the run time, the speeds after the trip, and the steps.

    diffrax has no mass matrix, so the algebraic unknowns are eliminated.
    """
    equations, ts, speeds = after_trip(study, params)
    y0, algebraic = equations.y0, np.flatnonzero(equations.mass == 0)
    (trip,) = study.events
    online = [not name.startswith(f"{trip.name}.") for name in equations.names]
    moving = np.flatnonzero((equations.mass != 0) & np.array(online))
    speeds = np.searchsorted(moving, speeds)

    def mismatch(z: jax.Array, y: jax.Array) -> jax.Array:
        return equations.f(0.0, y.at[algebraic].set(z))[algebraic]

    # With stator-flux machines the algebraic equations are linear, with a constant matrix.
    inverse = np.linalg.inv(jax.jit(jax.jacfwd(mismatch))(y0[algebraic], y0))

    def rate(t: Any, x: jax.Array, args: None) -> jax.Array:
        y = y0.at[moving].set(x)
        y = y.at[algebraic].add(-inverse @ mismatch(y[algebraic], y))
        return equations.f(t, y)[moving] / equations.mass[moving]

    def solve(x0: jax.Array) -> diffrax.Solution:
        return diffrax.diffeqsolve(
            diffrax.ODETerm(rate),
            diffrax.Kvaerno5(),
            ts[0],
            ts[-1],
            1e-6,
            x0,
            saveat=diffrax.SaveAt(ts=ts, fn=lambda t, x, args: x[speeds]),
            stepsize_controller=diffrax.PIDController(_STOCK_TOLERANCE, _STOCK_TOLERANCE),
            adjoint=diffrax.ForwardMode(),
            max_steps=100_000,
        )

    compile_s, run_s, solution = compile_and_time(solve, equations.y0[moving])
    return compile_s, run_s, np.asarray(solution.ys).T, int(solution.stats["num_steps"])


def compare_with_stock(study: Any, params: dict[str, float]) -> dict[str, Any]:
    """Time the stock solver, then ours at the loosest tolerance whose error is no larger."""

    def run(tolerance: float) -> jax.Array:
        return study(params, rtol=tolerance, atol=tolerance)["gen_*.speed"]

    reference = np.asarray(run(1e-10))

    def error(speeds: Any) -> float:
        return 6e4 * float(np.abs(speeds - reference[:, -speeds.shape[1] :]).max())

    compile_s, stock_s, speeds, steps = stock_run(study, params)
    tolerance = next((t for t in _TOLERANCES if error(run(t)) <= error(speeds)), _TOLERANCES[-1])
    run_s, ours = warm_time(lambda: run(tolerance))
    return {
        "stock_tolerance": _STOCK_TOLERANCE,
        "stock_compile_s": compile_s,
        "stock_s": stock_s,
        "stock_steps": steps,
        "stock_error_mhz": error(speeds),
        "tolerance": tolerance,
        "run_s": run_s,
        "error_mhz": error(ours),
        "speedup": stock_s / run_s,
    }
