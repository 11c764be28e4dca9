"""How few inverters must be grid-forming to keep the nadir and RoCoF inside their limits?

Fits a surrogate of the frequency study, descends through it with a margin for its own error, and
confirms the answer on the full model.
"""

import argparse
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from matplotlib.figure import Figure

import jaxgrid as jg

jax.config.update("jax_enable_x64", True)

STEPS = 400


def metrics(solution: jg.Solution) -> jax.Array:
    """Return how far the frequency falls, Hz, and how fast, Hz/s."""
    return jnp.stack([solution.frequency - jg.nadir(solution), jnp.abs(jg.rocof(solution))])


def at_worst(surrogate: jg.CTESN, cig: float, gfm: Any) -> jax.Array:
    """Return the predicted metrics plus their 95% error bounds."""
    params, outputs = {"cig": cig, "gfm": gfm}, "gen_*.speed"
    margin = surrogate.error(params, metrics, outputs=outputs)
    return metrics(surrogate(params, outputs=outputs)) + jax.lax.stop_gradient(margin)


@jax.jit
def descend(surrogate: jg.CTESN, cig: float, limits: jax.Array, box: Any) -> tuple[Any, Any]:
    """Minimise the share, with a penalty past a limit. Return each step's share and excess."""
    optimiser = optax.adam(optax.exponential_decay(0.01, STEPS, 1e-3), b1=0.5, b2=0.9)

    def loss(gfm: jax.Array) -> tuple[jax.Array, jax.Array]:
        excess = jnp.max(at_worst(surrogate, cig, gfm) / limits - 1)
        return gfm + 10 * jnp.maximum(excess, 0), excess

    def step(carry: Any, _: None) -> Any:
        gfm, state = carry
        slope, excess = jax.grad(loss, has_aux=True)(gfm)
        update, state = optimiser.update(slope, state)
        return (jnp.clip(gfm + update, *box), state), (gfm, excess)

    start = jnp.asarray(box[1], float)
    return jax.lax.scan(step, (start, optimiser.init(start)), length=STEPS)[1]


def draw(surrogate: jg.CTESN, cig: float, limits: np.ndarray, gfm: float, true: Any) -> Figure:
    shares = np.linspace(*surrogate.bounds["gfm"], 61)
    curves = jax.vmap(lambda x: metrics(surrogate({"cig": cig, "gfm": x})))(shares)
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    labels = "Fall in frequency, Hz", "RoCoF, Hz/s"
    for i, axes in enumerate(figure.subplots(1, 2)):
        axes.plot(shares, curves[:, i], label="surrogate")
        axes.axhline(limits[i], color="C3", ls="--", label="limit")
        axes.plot(gfm, true[i], "ko", label="full model at the answer")
        axes.set(xlabel="Grid-forming share of the inverters", ylabel=labels[i])
        axes.legend()
    return figure


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cig", type=float, default=0.7, help="inverter share, 0.1 to 0.8")
    parser.add_argument("--nadir", type=float, default=59.6, help="lowest frequency allowed, Hz")
    parser.add_argument("--rocof", type=float, default=0.45, help="steepest change allowed, Hz/s")
    parser.add_argument("--output", type=Path, default=Path("results"), help="folder for files")
    args = parser.parse_args(argv)
    if not (0.1 <= args.cig <= 0.8 and args.nadir < 60 and args.rocof > 0):
        parser.error("--cig lies from 0.1 to 0.8, --nadir below 60, and --rocof above 0")
    args.output.mkdir(parents=True, exist_ok=True)

    print("Fitting a surrogate to 20 runs of the 14-bus study, which takes about a minute.")
    study = jg.cases.frequency_study(14)
    surrogate = jg.CTESN.fit(study, samples=20, key=jax.random.key(0))
    limits = np.array([60 - args.nadir, args.rocof])
    shares, excess = descend(surrogate, args.cig, limits, study.bounds["gfm"])
    if not (excess <= 0).any():
        raise SystemExit(f"No share up to {shares.max():.0%} is sure to meet the limits.")
    gfm = float(shares[excess <= 0].min())

    params = {"cig": args.cig, "gfm": gfm}
    predicted, bound = metrics(surrogate(params)), surrogate.error(params, metrics)
    true = metrics(study(params, rtol=1e-9, atol=1e-9))
    print(f"With {args.cig:.0%} inverters, the least grid-forming share is {gfm:.4f}.")
    print(f"{'':12}{'Nadir, Hz':>12}{'RoCoF, Hz/s':>14}")
    for name, (fall, rocof) in {
        "Limit": limits,
        "Surrogate": predicted,
        "Full model": true,
    }.items():
        print(f"{name:12}{60 - fall:12.5f}{rocof:14.5f}")
    print(f"{'95% bound':12}{bound[0]:12.5f}{bound[1]:14.5f}")
    print(f"The full model {'confirms' if (true <= limits).all() else 'does NOT confirm'} it.")
    draw(surrogate, args.cig, limits, gfm, true).savefig(args.output / "least_share.png", dpi=110)
    print(f"Wrote {args.output / 'least_share.png'}")


if __name__ == "__main__":
    jg.speed_up_compiles()
    main()
