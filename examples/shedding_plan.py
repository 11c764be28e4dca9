"""Design an under-frequency load shedding plan by gradients, beside the WECC's standard plan.

The plan is to shed the least load, summed over several large losses of generation, that keeps the
nadir of the centre of inertia above a limit in each. Every load has a relay for each stage, at its
own bus. A loss is made of the largest units that fit it, bar any whose trip would cost the grid its
synchronism. The unknowns are the stages' thresholds and shares.

The load that is shed jumps wherever a relay only just fires, which no gradient shows. The search
therefore counts each relay's load by a smooth function of its margin. Both plans are then judged by
fresh runs at the default tolerance.

With no files it takes Kundur's two-area system, with each plant as four units.
"""

import argparse
from typing import Any

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from _cases import build, by_output, case_parser, in_units, launch, read
from scipy.optimize import linprog
from tqdm import trange

import jaxgrid as jg

jax.config.update("jax_enable_x64", True)

STANDARD = np.array([[59.1, 58.9, 58.7, 58.5, 58.3], [0.053, 0.059, 0.065, 0.067, 0.067]])
DELAY, BREAKER = 0.1, 0.08  # s
GAP, MOST = 0.1, 0.15  # The least step between thresholds, Hz, and the largest share of a stage.
SCALE = np.array([[0.1], [0.02]])  # The longest move of a threshold, and of a share.
CANDIDATES = 30  # The largest units, of which the losses are made.
SPARE, WIDTH = 0.005, 0.01  # Hz: kept above the limit, and over which a relay's load fades.


class Problem:
    """A plan is two rows: the thresholds, Hz, and the shares."""

    def __init__(self, case: jg.Case, system: jg.System, losses: list[float], until: float) -> None:
        self.system, self.ts = system, np.arange(round(20 * until) + 1) / 20
        self.units = by_output(case)[:-1][:CANDIDATES]
        drawn = {x.name: x.p + x.p_current + x.p_impedance for x in case.loads if x.in_service}
        self.loads = [name for name in drawn if drawn[name] > 0]
        self.power = case.base_power * np.array([drawn[name] for name in self.loads])
        self.values = system.get("gen_*.H", "gen_*.rating")
        flow = jg.power_flow(system)
        output = case.base_power * flow.p[np.array([*map(flow.generators.index, self.units)])]
        self.trips = self.chosen(np.asarray(output), case.base_power * flow.p.sum(), losses)
        self.lost = self.trips @ output

    def chosen(self, output: np.ndarray, total: Any, losses: list[float]) -> np.ndarray:
        """Return which units trip in each loss: the largest that leave the others in step."""
        trips, found = np.zeros(len(output), bool), []
        for loss in sorted(losses):
            for i in np.flatnonzero(~trips):
                trips[i] = True
                fits = trips @ output <= loss * total
                trips[i] = fits and self.run(0 * STANDARD, trips, 1e-4)[0].ok
            if not trips.any() or (found and np.array_equal(trips, found[-1])):
                raise ValueError(f"No further unit fits a loss of {loss}. Give other --losses.")
            found.append(trips.copy())
        return np.array(found)

    def run(self, plan: Any, trips: Any, tolerance: float, throw: bool = False) -> tuple[Any, Any]:
        """Return the run in which those units trip, and its centre of inertia's frequency."""
        times = np.where(trips, 0.0, np.inf)
        stages = jg.ShedLoad(self.loads, below=plan[0], share=plan[1], delay=DELAY, breaker=BREAKER)
        events = [stages, *map(jg.TripGenerator, self.units, times)]
        options = {"rtol": tolerance, "atol": tolerance, "outputs": "gen_*.speed"}
        sol = jg.simulate(self.system, self.ts, events, max_angle=np.pi, throw=throw, **options)
        names = [name.removesuffix(".speed") for name in sol.machines]
        inertia = np.array([self.values[f"{x}.H"] * self.values[f"{x}.rating"] for x in names])
        centre = jnp.average(sol[sol.machines], axis=0, weights=inertia * sol.online)
        return sol, jnp.where(sol.ok, sol.frequency * centre, 0)

    def linearised(self, plan: np.ndarray, trips: np.ndarray) -> tuple[Any, ...]:
        """Return the load shed, MW, and the nadir, Hz, and then the gradients of both."""

        def both(plan: jax.Array) -> tuple[jax.Array, Any]:
            sol, hertz = self.run(plan, trips, 1e-4)
            fired = jax.nn.sigmoid(-sol.margin().reshape(len(self.loads), -1) / WIDTH)
            return jnp.stack([self.power @ fired @ plan[1], hertz.min()]), sol.shed

        values, pull, shed = jax.vjp(both, plan, has_aux=True)
        return np.array([shed, values[1]]), np.array([pull(one)[0] for one in jnp.eye(2)])


def designed(problem: Problem, limit: float, highest: float, steps: int) -> np.ndarray:
    """Return the best plan of a sequence of linear programs, whose moves shrink after a bad one."""
    stages, cases = STANDARD.shape[1], len(problem.trips)
    price = 100 * problem.power.sum()  # MW for each Hz below the limit
    low, high = (np.repeat([[a], [b]], stages, 1) for a, b in ((57, 0), (highest, MOST)))
    order = np.diff(np.eye(2 * stages + cases)[:stages], axis=0)
    trial, best, reach = np.array([STANDARD[0] - STANDARD[0, 0] + highest, STANDARD[1]]), None, 1.0
    for _ in trange(steps, disable=None, leave=False):
        found = [problem.linearised(trial, trips) for trips in problem.trips]
        (shed, nadir), slopes = np.array([x[0] for x in found]).T, np.array([x[1] for x in found])
        cost = shed.sum() + price * np.maximum(limit + SPARE / 2 - nadir, 0).sum()
        if best is None or cost < best[0]:
            best = cost, trial, nadir, slopes.reshape(cases, 2, -1)
        else:
            reach /= 2
        _, plan, nadir, slopes = best
        ends = np.maximum(low - plan, -reach * SCALE), np.minimum(high - plan, reach * SCALE)
        move = linprog(
            np.append(slopes[:, 0].sum(axis=0), np.full(cases, price)),
            np.vstack([-np.hstack([slopes[:, 1], np.eye(cases)]), order]),
            np.append(nadir - limit - SPARE, -np.diff(plan[0]) - GAP + 1e-9),
            bounds=[*zip(*(x.ravel() for x in ends), strict=True), *[(0, None)] * cases],
        ).x
        trial = np.clip(plan + move[: 2 * stages].reshape(2, -1), low, high)
    return best[1]


def run(args: argparse.Namespace) -> dict[str, np.ndarray]:
    if args.steps < 1 or min(args.losses) <= 0 or not 58 <= args.highest < 60:
        raise ValueError(
            "Give --steps of 1 or more, positive --losses, and --highest from 58 to 60."
        )
    case = read(args) if args.raw else in_units(jg.cases.kundur(), 4)
    problem = Problem(case, build(case, args), args.losses, args.until)
    plans = {
        "Standard": STANDARD,
        "Designed": designed(problem, args.limit, args.highest, args.steps),
    }
    figure, ax = plt.subplots(layout="constrained")
    results = {}
    for (name, plan), style in zip(plans.items(), ("--", "-"), strict=True):
        print(f"{name} plan:", ", ".join(f"{share:.1%} at {f:.2f} Hz" for f, share in plan.T))
        rows = []
        for i, (trips, lost) in enumerate(zip(problem.trips, problem.lost, strict=True)):
            sol, hertz = problem.run(plan, trips, 5e-7, throw=True)
            rows.append((float(sol.shed), float(hertz.min())))
            mark = "" if hertz.min() >= args.limit else ", below the limit"
            print(
                f"  {lost:,.0f} MW lost: {sol.shed:,.0f} MW shed, nadir {hertz.min():.3f} Hz{mark}"
            )
            ax.plot(problem.ts, hertz, style, color=f"C{i}", label=f"{name}, {lost:,.0f} MW lost")
        results[name] = np.array(rows)
    ax.axhline(args.limit, color="0.5", lw=0.8)
    ax.set(xlabel="Time, s", ylabel="Frequency of the centre of inertia, Hz")
    ax.legend()
    figure.savefig(args.output / "shedding.png", dpi=110)
    print(f"Wrote shedding.png in {args.output}")
    return results


def main(argv: list[str] | None = None) -> dict[str, np.ndarray]:
    parser = case_parser(__doc__)
    add = parser.add_argument
    add("--losses", type=float, nargs="+", default=[0.35, 0.4, 0.45], help="shares of generation")
    add("--limit", type=float, default=58.8, help="for the nadir, Hz")
    add("--highest", type=float, default=59.3, help="that a threshold may be, Hz")
    add("--until", type=float, default=10.0, help="the end of a run, s")
    add("--steps", type=int, default=12, help="of the search")
    return launch(parser, run, argv)


if __name__ == "__main__":
    jg.speed_up_compiles()
    main()
