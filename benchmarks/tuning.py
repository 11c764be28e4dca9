"""Tuning droops by gradients, beside CMA-ES with 20 times the computing, and finite differences.

It needs the extra `peers`. Times are seconds of CPU, after compiling.
"""

import argparse
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cma
import jax
import numpy as np
from tqdm import tqdm

import jaxgrid as jg

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from _cases import build, by_output, case_parser, launch, read
from tune_droops import Problem, tune


def search(problem: Problem, nadir: Callable, seconds: float, workers: int) -> list:
    """Return the time, the number of evaluations and the best factors after each generation."""
    first = np.ones(len(problem.shares))
    options = {"seed": 1, "verbose": -9, "CMA_diagonal": True}
    strategy = cma.CMAEvolutionStrategy(first, np.ptp(problem.bounds) / 3, options)
    started, best, history = time.process_time(), (0.0, first), []
    with ThreadPoolExecutor(workers) as pool, tqdm(total=round(seconds), disable=None) as bar:
        while (spent := time.process_time() - started) < seconds:
            bar.update(round(spent) - bar.n)
            asked = strategy.ask()
            feasible = [problem.projected(x) for x in asked]
            nadirs = list(pool.map(lambda x: float(nadir(x)), feasible))
            strategy.tell(asked, [-x for x in nadirs])
            best = max(best, *zip(nadirs, feasible, strict=True), key=lambda pair: pair[0])
            history.append((time.process_time() - started, strategy.countevals, best[1]))
    return history


def run(args: argparse.Namespace) -> None:
    case = read(args)
    trips = args.trips or by_output(case)[:3]
    problem = Problem(build(case, args), "gen_*.governor.R", trips, (0.5, 2.0), args.until)
    first, started = np.ones(len(problem.shares)), time.process_time()
    gradient = jax.jit(jax.grad(problem.loss, has_aux=True)).lower(first).compile()
    print(f"{len(first)} droops, {trips}. Compiling: {time.process_time() - started:.0f} s")
    runs = jax.jit(problem.runs)

    def nadir(factors: np.ndarray, tolerance: float = 1e-4) -> jax.Array:
        sol = runs(factors, tolerance)
        return jg.nadir(sol).min() * sol.ok.all()

    print(f"Start: {nadir(first, 1e-6):.4f} Hz", flush=True)
    started = time.process_time()
    tuned = tune(problem, gradient, args.steps)
    spent = time.process_time() - started
    print(f"Gradients: {nadir(tuned, 1e-6):.4f} Hz, {args.steps} steps, {spent:.0f} s", flush=True)
    history = search(problem, nadir, args.factor * spent, args.workers)
    for limit in sorted({1, 5, args.factor}):
        seconds, count, best = next((h for h in history if h[0] >= limit * spent), history[-1])
        print(f"CMA-ES: {nadir(best, 1e-6):.4f} Hz, {count} evaluations, {seconds:.0f} s")
    each = history[-1][0] / history[-1][1]
    print(f"One evaluation: {each:.2f} s. One gradient: {spent / args.steps:.1f} s.")
    count = len(first) + 1
    print(f"By forward differences it is {count} evaluations: {count * each:.0f} s")


if __name__ == "__main__":
    parser = case_parser(__doc__)
    parser.add_argument("--trips", nargs="+", help="the three largest by default")
    parser.add_argument("--until", type=float, default=10.0)
    parser.add_argument("--steps", type=int, default=6)
    parser.add_argument("--factor", type=int, default=20)
    parser.add_argument("--workers", type=int, default=2)
    jg.speed_up_compiles()
    launch(parser, run, None)
