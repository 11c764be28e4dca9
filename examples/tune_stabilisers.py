"""Tune all stabiliser gains for the least damped mode, with and without each of some branches.

With no files it takes Kundur's two-area system, with gains that are too low, and opens each tie.
"""

import argparse
from typing import Any

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
import scipy
from _cases import build, case_parser, launch, read
from tqdm import trange

import jaxgrid as jg

jax.config.update("jax_enable_x64", True)

OPEN = 1e6  # pu; a branch with this reactance is out, and the system's structure stays.


def outages(system: jg.System, branches: list[str]) -> dict[str, np.ndarray]:
    """Return branch values with a first row for the whole grid, and one for each outage."""
    rows = {}
    for i, branch in enumerate(branches, 1):
        for name, value in (("x", OPEN), ("b", 0.0)):
            ((path, usual),) = system.get(f"{branch}.{name}").items()
            rows[path] = np.where(np.arange(len(branches) + 1) == i, value, usual)
    return rows


def tune(system: jg.System, gains: dict, rows: dict, bounds: Any, steps: int) -> dict:
    def loss(gains: dict) -> jax.Array:
        def least(row: dict) -> jax.Array:
            return jg.modes(system.set(gains | row)).least_damping(smooth=0.005)

        damping = jax.lax.map(least, rows) if rows else least({})
        return jax.nn.logsumexp(-200 * damping) / 200

    optimiser = optax.adam(optax.cosine_decay_schedule(np.ptp(bounds) / 20, steps))

    @jax.jit
    def step(gains: dict, state: Any) -> tuple[dict, Any]:
        updates, state = optimiser.update(jax.grad(loss)(gains), state)
        return jax.tree.map(lambda x: x.clip(*bounds), optax.apply_updates(gains, updates)), state

    state = optimiser.init(gains)
    for _ in trange(steps, disable=None, leave=False):
        gains, state = step(gains, state)
    return gains


def ring_down(system: jg.System, pair: list[str], ts: np.ndarray) -> np.ndarray:
    """Return how two units swing against each other after a short push on one, mHz."""
    push = jg.Step(f"{pair[0].partition('.')[0]}.v_ref", by=0.002, at=0.0)
    events = [push, jg.Step(push.path, by=-0.002, at=0.5)]
    sol = jg.simulate(system, ts, events, outputs=pair, rtol=1e-9, atol=1e-9)
    return 1e3 * sol.frequency * np.subtract(*sol[pair])


def decay(ts: np.ndarray, swing: np.ndarray) -> float:
    """Return the damping ratio that the heights of the second and third swings give."""
    turns = np.sort(np.concatenate([scipy.signal.argrelmax(s * swing)[0] for s in (1, -1)]))
    heights = np.abs(np.diff(swing[turns[ts[turns] > 1.5]]))
    decrement = np.log(heights[0] / heights[2]) if len(heights) > 2 else np.nan
    return float(decrement / np.hypot(decrement, 2 * np.pi))


def run(args: argparse.Namespace) -> tuple[np.ndarray, np.ndarray, float]:
    system, branches = build(read(args), args), args.open
    if not args.raw:
        system, branches = (
            system.set({args.gains: 2.0}),
            branches or ["branch_7_8_1", "branch_8_9_1"],
        )
    gains, rows = system.get(args.gains), outages(system, branches)
    if not args.bounds[0] < args.bounds[1]:
        raise ValueError(f"No gain lies from {args.bounds[0]} to {args.bounds[1]}. Mend --bounds.")

    def dampings(gains: dict) -> np.ndarray:
        each = [{path: x[i] for path, x in rows.items()} for i in range(len(branches) + 1)]
        return np.array([jg.modes(system.set(gains | row)).least_damping() for row in each])

    before, modes = dampings(gains), jg.modes(system)
    print(f"Before\n{modes.to_dataframe((0.1, 2.5)).head(3).round(3).to_string()}\n")
    modes.plot().savefig(args.output / "modes.png", dpi=110)
    tuned = tune(system, gains, rows, args.bounds, args.steps)
    after = dampings(tuned)
    for path, gain in tuned.items():
        print(f"{path}: {gains[path]:.3g} to {gain:.3g}")
    for name, old, new in zip(["nothing", *branches], before, after, strict=True):
        print(f"Least damping with {name} open: {old:.1%} to {new:.1%}")

    shape = modes.shapes[:, modes.to_dataframe((0.1, 2.5)).index[0]].real
    pair, ts = [modes.signals[i] for i in (shape.argmax(), shape.argmin())], np.arange(1501) / 100
    swings = [ring_down(system.set(x), pair, ts) for x in (gains, tuned)]
    simulated = decay(ts, swings[1])
    print(f"Damping in a fresh simulation: {decay(ts, swings[0]):.1%} to {simulated:.1%}")
    figure, ax = plt.subplots(layout="constrained")
    ax.plot(ts, jnp.stack(swings, axis=1), label=["Before", "Tuned"])
    ax.set(xlabel="Time, s", ylabel=f"{pair[0]} less {pair[1]}, mHz")
    ax.legend()
    figure.savefig(args.output / "stabilisers.png", dpi=110)
    print(f"Wrote modes.png and stabilisers.png in {args.output}")
    return before, after, simulated


def main(argv: list[str] | None = None) -> Any:
    parser = case_parser(__doc__)
    add = parser.add_argument
    add("--gains", default="gen_*.stabiliser.K_T", metavar="PATTERN", help="what to tune")
    add("--bounds", nargs=2, type=float, default=(0.0, 30.0), metavar=("LOW", "HIGH"))
    add("--open", nargs="+", default=[], metavar="BRANCH", help="the outages")
    add("--steps", type=int, default=60)
    return launch(parser, run, argv)


if __name__ == "__main__":
    jg.speed_up_compiles()
    main()
