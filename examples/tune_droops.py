"""Share a fixed total of droop gain among the units, so as to raise the worst nadir of some trips.

The nadir is that of the centre of inertia: in a large grid a single machine's lowest speed is often
a swing in the first tenth of a second, which no droop can change.

With no files it takes Kundur's two-area system. Other parameters, such as virtual inertias, are
shared in the same way: each counts by its value times its unit's rating, and a droop `R` by 1 / R.
"""

import argparse
from typing import Any

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
import scipy
from _cases import build, by_output, case_parser, launch, read
from tqdm import trange

import jaxgrid as jg

jax.config.update("jax_enable_x64", True)


class Problem:
    """The unknowns are factors on the units' gains, with `shares @ factors == 1`."""

    def __init__(
        self, system: jg.System, pattern: str, trips: list[str], bounds: Any, until: float
    ) -> None:
        if not 0 < bounds[0] <= 1 <= bounds[1]:
            raise ValueError(
                f"Factors from {bounds[0]:g} to {bounds[1]:g} cannot keep the total. Give --bounds "
                "above 0 and on either side of 1."
            )
        self.system, self.bounds, self.given = system, bounds, system.get(pattern)
        self.powers = np.array([-1 if path.endswith(".R") else 1 for path in self.given])
        ratings = system.get("gen_*.rating")
        ratings = np.array([ratings[f"{path.partition('.')[0]}.rating"] for path in self.given])
        gains = ratings * np.array(list(self.given.values())) ** self.powers
        if not np.all((gains > 0) & np.isfinite(gains)):
            raise ValueError(f"Every parameter that {pattern!r} fits must be positive.")
        self.shares = gains / gains.sum()
        self.trips = jnp.stack([system.index(name) for name in trips])
        self.ts = np.arange(round(10 * until) + 1) / 10

    def params(self, factors: Any) -> dict[str, Any]:
        values = jnp.array(list(self.given.values())) * factors**self.powers
        return dict(zip(self.given, jnp.unstack(values), strict=True))

    def runs(self, factors: Any, tolerance: Any = 1e-4) -> jg.Solution:
        """Return the speed of the centre of inertia after each trip."""
        system = self.system.set(self.params(factors))
        options = {"rtol": tolerance, "atol": tolerance, "max_angle": 2 * np.pi, "throw": False}
        values = system.get("gen_*.H", "gen_*.rating")

        def run(unit: jax.Array) -> jg.Solution:
            trip = jg.TripGenerator(unit, at=0.0)
            sol = jg.simulate(system, self.ts, [trip], outputs="gen_*.speed", **options)
            units = [name.removesuffix(".speed") for name in sol.machines]
            inertia = jnp.array([values[f"{x}.H"] * values[f"{x}.rating"] for x in units])
            centre = jnp.average(sol[sol.machines], axis=0, weights=inertia * sol.online)
            return jg.Solution(
                sol.ts, {"centre": centre}, ok=sol.ok, frequency=sol.frequency, machines=["centre"]
            )

        return jax.lax.map(run, self.trips)

    def loss(self, factors: Any) -> tuple[jax.Array, jax.Array]:
        """Return a smooth form of the worst nadir to minimise, and the nadir itself, or 0."""
        sol = self.runs(factors)
        smooth = 0.005 * jax.nn.logsumexp(-jg.nadir(sol, smooth=0.005) / 0.005)
        return smooth, jnp.where(sol.ok.all(), jg.nadir(sol).min(), 0)

    def projected(self, factors: np.ndarray) -> np.ndarray:
        """Return the nearest factors within the bounds that keep the total."""

        def excess(shift: float) -> float:
            return self.shares @ np.clip(factors + shift, *self.bounds) - 1

        ends = self.bounds[0] - factors.max() - 1, self.bounds[1] - factors.min() + 1
        if excess(ends[0]) * excess(ends[1]) >= 0:  # A bound of 1 leaves no choice.
            return np.ones_like(factors)
        return np.clip(factors + scipy.optimize.brentq(excess, *ends), *self.bounds)


def tune(problem: Problem, gradient: Any, steps: int) -> np.ndarray:
    """Return the best factors met. `gradient` is that of `problem.loss`, with the nadir."""
    optimiser = optax.sgd(optax.cosine_decay_schedule(np.ptp(problem.bounds) / 3, steps))
    factors = np.ones(len(problem.shares))
    state, best = optimiser.init(factors), (0.0, factors)
    for _ in trange(steps, disable=None, leave=False):
        slopes, nadir = jax.device_get(gradient(factors))
        if nadir == 0:  # A run has failed, so go back half of the way.
            factors = (factors + best[1]) / 2
            continue
        best = max(best, (nadir, factors), key=lambda pair: pair[0])
        slopes = slopes / problem.shares - slopes.sum()  # For each share of the total moved.
        size = np.sqrt(problem.shares @ slopes**2) + 1e-12
        updates, state = optimiser.update(slopes / size, state)
        factors = problem.projected(factors + np.asarray(updates))
    return best[1]


def run(args: argparse.Namespace) -> tuple[np.ndarray, np.ndarray, float]:
    case = read(args)
    trips = args.trips or (by_output(case)[:3] if args.raw else ["gen_1_1", "gen_2_1"])
    problem = Problem(build(case, args), args.gains, trips, args.bounds, args.until)
    fresh = jax.jit(lambda factors: problem.runs(factors, 1e-6))
    before = fresh(np.ones(len(problem.shares)))
    for name in np.array(trips)[~np.asarray(before.ok)]:
        raise ValueError(f"The system does not survive the trip of {name}. Choose other --trips.")

    factors = tune(problem, jax.jit(jax.grad(problem.loss, has_aux=True)), args.steps)
    after = fresh(factors)
    lines = [f"{path},{value}\n" for path, value in problem.params(factors).items()]
    (args.output / "droops.csv").write_text("".join(["parameter,value\n", *lines]))
    print("Nadirs in fresh simulations, Hz")
    figure, ax = plt.subplots(layout="constrained")
    for i, name in enumerate(trips):
        print(f"{name}: {jg.nadir(before)[i]:.4f} to {jg.nadir(after)[i]:.4f}")
        for sol, style, label in ((before, ":", None), (after, "-", name)):
            ax.plot(problem.ts, sol.frequency * sol["centre"][i], style, c=f"C{i}", label=label)
    ax.set(xlabel="Time, s", ylabel="Centre of inertia, Hz", title="Before (dotted) and after")
    ax.legend(title="Tripped")
    figure.savefig(args.output / "droops.png", dpi=110)
    print(f"Wrote droops.csv and droops.png in {args.output}")
    return np.asarray(jg.nadir(before)), np.asarray(jg.nadir(after)), problem.shares @ factors


def main(argv: list[str] | None = None) -> Any:
    parser = case_parser(__doc__)
    add = parser.add_argument
    add("--gains", default="gen_*.governor.R", metavar="PATTERN", help="what to share")
    add("--bounds", nargs=2, type=float, default=(0.5, 2.0), help="factors on each unit's gain")
    add("--trips", nargs="+", metavar="UNIT", help="the three largest by default")
    add("--until", type=float, default=10.0, help="the end of each run, s")
    add("--steps", type=int, default=8)
    return launch(parser, run, argv)


if __name__ == "__main__":
    jg.speed_up_compiles()
    main()
