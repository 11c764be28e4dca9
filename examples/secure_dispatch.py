"""Buy the cheapest dispatch and reserve that stay secure for every trip, through a surrogate.

Each of the four plants of Kundur's system is split into three units. The unknowns are the outputs
of three plants, while the fourth balances the load, and the headroom of each plant's governors.
After the trip of a unit of any plant, the nadir, the RoCoF and the lowest voltage must keep to
their limits, with the surrogate's error bound as a margin.

The surrogate is refitted with more runs near its optimum. The answer is confirmed on the full
model, and shown beside optimising through the simulator and beside two rules: a reserve of the
largest unit, shared equally, and the least equal reserve that is secure. Times include compiling.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from _cases import in_units
from scipy.optimize import brentq, minimize
from scipy.stats import qmc

import jaxgrid as jg

jax.config.update("jax_enable_x64", True)

TS, PLANTS, FREE, UNITS = np.arange(201) / 10, (1, 2, 3, 4), (1, 2, 4), 3
TRIPS = [f"gen_{plant}_1" for plant in PLANTS]
BOUNDS = {f"output_{n}": (600.0, 760.0) for n in FREE} | {
    f"reserve_{n}": (10.0, 110.0) for n in PLANTS
}
LOW, HIGH = np.transpose(list(BOUNDS.values()))
ENERGY, CURVE = np.array([22, 26, 34, 30]), 0.01  # $/MWh, and $/MWh for each MW
RESERVE = np.array([12, 9, 3, 6])  # $/h for each MW
NAMES = ("Nadir, Hz", "RoCoF, Hz/s", "Voltage, pu")
LIMITS, SIZES = np.array([59.72, -0.45, 0.85]), np.array([0.1, 0.1, 0.02])
SPARE = 2e-3  # Of those sizes: the optimiser meets its constraints no more closely.


class Grid:
    """A point `x` is in the unit box, and holds the outputs and then the reserves."""

    def __init__(self) -> None:
        self.system = in_units(jg.cases.kundur(), UNITS).build()
        self.targets = jnp.array([self.system.index(name) for name in TRIPS])
        self.study = jg.Study(self.run, BOUNDS, choices={"trip": TRIPS})
        self.prepared = jax.jit(self._prepared)

    def _outputs(self, params: dict[str, Any]) -> tuple[jg.System, jax.Array]:
        """Return the system, and the four plants' outputs, MW, which the power flow gives."""
        system = self.system.set(
            {f"gen_{n}_*.p": params[f"output_{n}"] / 100 / UNITS for n in FREE}
        )
        return system, 100 * jg.power_flow(system, throw=False).p.reshape(-1, UNITS).sum(axis=1)

    def _prepared(self, params: dict[str, Any]) -> jg.System:
        system, outputs = self._outputs(params)
        most = {n: outputs[i] + params[f"reserve_{n}"] for i, n in enumerate(PLANTS)}
        return system.set({f"gen_{n}_*.governor.VMAX": x / 900 + 0.002 for n, x in most.items()})

    def run(self, params: dict[str, Any], ts: Any = TS, **options: Any) -> jg.Solution:
        trip = jg.TripGenerator(self.targets[params["trip"]], at=0.0)
        outputs = ["gen_*.speed", "bus_*.voltage_magnitude"]
        return jg.simulate(self.prepared(params), ts, [trip], outputs=outputs, **options)

    def cost(self, x: Any) -> jax.Array:
        params = at(x)
        outputs, reserves = self._outputs(params)[1], jnp.array([*params.values()][len(FREE) :])
        return (ENERGY + CURVE * outputs) @ outputs + RESERVE @ reserves


def at(x: Any) -> dict[str, Any]:
    return dict(zip(BOUNDS, LOW + x * (HIGH - LOW), strict=True))


def security(sol: jg.Solution) -> jax.Array:
    return jnp.stack([jg.nadir(sol), jg.rocof(sol, window=0.5), sol["bus_*"].min()])


def cheapest(
    cost: Any, margins: Callable[[Any], Any], slopes: Any, start: np.ndarray
) -> np.ndarray:
    """Minimise a cost, given with its gradient, by sequential quadratic programming."""
    return minimize(
        lambda x: jax.tree.map(lambda y: np.asarray(y) / 1000, cost(x)),
        start,
        jac=True,
        method="SLSQP",
        bounds=[(0, 1)] * len(start),
        constraints={"type": "ineq", "fun": lambda x: np.ravel(margins(x)) - SPARE, "jac": slopes},
        options={"ftol": 1e-3, "maxiter": 30},
    ).x


@jax.jit
def predicted(surrogate: jg.CTESN, x: jax.Array) -> jax.Array:
    def one(trip: jax.Array) -> jax.Array:
        params = at(x) | {"trip": trip}
        return security(surrogate(params)) - surrogate.error(params, security)

    return jnp.ravel((jax.vmap(one)(jnp.arange(len(TRIPS))) - LIMITS) / SIZES)


_predicted_slopes = jax.jit(jax.jacfwd(predicted, 1))


def through_surrogate(grid: Grid, cost: Any, args: argparse.Namespace) -> tuple[np.ndarray, int]:
    """Return the optimum and the number of runs. The folder keeps the runs between the fits."""
    sobol, x = qmc.Sobol(len(BOUNDS), rng=0), np.full(len(BOUNDS), 0.5)
    unit = sobol.random_base2(9)
    points, later = unit[: args.samples], iter(unit[args.samples :])
    with tempfile.TemporaryDirectory() as folder:
        for done in range(args.rounds + 1):
            if done:
                near = [x + (next(later) - 0.5) * 0.3 / done for _ in range(2 * len(TRIPS))]
                points = np.vstack([points, np.clip(near, 0, 1), *[x] * len(TRIPS)])
            trips = np.random.default_rng(0).permuted(np.indices((128, len(TRIPS)))[1], axis=1)
            rows = np.column_stack([LOW + points * (HIGH - LOW), trips.ravel()[: len(points)]])
            surrogate = jg.CTESN.fit(
                grid.study, points=rows, sensitivities=False, folder=folder, key=jax.random.key(0)
            )
            x = cheapest(
                cost,
                lambda x, s=surrogate: predicted(s, x),
                lambda x, s=surrogate: _predicted_slopes(s, x),
                x,
            )
    return x, len(points)


def main(argv: list[str] | None = None) -> dict[str, tuple[float, np.ndarray]]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=96, help="of the first fit")
    parser.add_argument("--rounds", type=int, default=2, help="of runs near the optimum")
    args = parser.parse_args(argv)
    if not (args.samples in range(16, 257, 4) and 0 <= args.rounds <= 10):
        parser.error("--samples must be a multiple of 4 from 16 to 256, and --rounds from 0 to 10.")
    grid, middle = Grid(), np.full(len(BOUNDS), 0.5)
    cost, runs = jax.jit(jax.value_and_grad(grid.cost)), [0]

    def one(x: Any, trip: str) -> jax.Array:
        runs[0] += 1
        return security(grid.study(at(x) | {"trip": trip}))

    def simulated(x: Any) -> jax.Array:
        return (jnp.array([one(x, trip) for trip in TRIPS]) - LIMITS) / SIZES

    def slopes(x: np.ndarray) -> np.ndarray:
        rows = [jax.vjp(partial(one, trip=trip), x)[1] for trip in TRIPS]
        return np.array([pull(seed)[0] for pull in rows for seed in jnp.diag(1 / SIZES)])

    def equally(reserve: float) -> np.ndarray:
        """Keep the present dispatch, and give every plant this reserve, MW."""
        return (np.where(np.arange(len(LOW)) < len(FREE), 700, reserve) - LOW) / (HIGH - LOW)

    def least_equal() -> np.ndarray:
        return equally(brentq(lambda r: simulated(equally(r)).min() - SPARE, 10, 110, xtol=0.05))

    jax.block_until_ready((simulated(middle), cost(middle)))  # All methods share these programs.
    methods = {
        "Largest unit": lambda: equally(240 / len(PLANTS)),
        "Least equal": least_equal,
        "Surrogate": lambda: through_surrogate(grid, cost, args),
        "Simulator": lambda: cheapest(cost, simulated, slopes, middle),
    }
    results = {}
    print(f"{'':15} {'Cost, $/h':>10} {'Runs':>5} {'Time, s':>8}  {'  '.join(NAMES)}")
    print(f"{'Limit':15} {'':>25}  " + "  ".join(f"{x:10.3f}" for x in LIMITS))
    for name, method in methods.items():
        runs[0], started = 0, time.perf_counter()
        x = method()
        x, count = x if isinstance(x, tuple) else (x, runs[0])
        seconds, worst = time.perf_counter() - started, LIMITS + SIZES * simulated(x).min(axis=0)
        results[name] = float(cost(x)[0]), np.asarray(worst)
        cells = "  ".join(f"{value:10.4f}" for value in worst)
        mark = "" if np.all(worst >= LIMITS) else "  past a limit"
        print(f"{name:15} {results[name][0]:10,.0f} {count:5} {seconds:8.1f}  {cells}{mark}")
        print("   ", ", ".join(f"{key} {value:.0f}" for key, value in at(x).items()), "MW")
    return results


if __name__ == "__main__":
    jg.speed_up_compiles()
    main()
