"""Pick set-points by gradient descent through a learned model, and check them on the plant.

Power moves from the first unit of the IEEE 9-bus grid to the second. Done in one step, that sets
the rotors swinging. The optimiser shapes the first 2 s of all three set-points to keep frequency
still. It sees only the model that `identify_ieee9.py` saves, so run that first.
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

HOLD = 10  # Rows for which a set-point holds: 0.2 s.
BEFORE, FREE, AFTER = 5, 10, 20  # Such holds: before the move, chosen, and at the target.
SHIFT = np.array([-0.15, 0.15, 0.0])  # pu
START = BEFORE * HOLD


def plan(study: Any, chosen: jax.Array) -> jax.Array:
    """Return a row of set-points for each hold. `chosen` is relative to nominal, pu."""
    return study.nominal + jnp.vstack([jnp.zeros((BEFORE, 3)), chosen, jnp.tile(SHIFT, (AFTER, 1))])


def deviation(study: Any, inputs: jax.Array, outputs: jax.Array) -> jax.Array:
    """Return each unit's frequency less the one before the move, mHz."""
    hertz = study.frequency(inputs, outputs) / (2 * np.pi)
    return 1e3 * (hertz + study.case.frequency - study.case.initial_frequency)


def rms(x: jax.Array) -> jax.Array:
    return jnp.sqrt(jnp.mean(x**2))


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("results"), help="holds ieee9.npz")
    folder = parser.parse_args(argv).output
    if not (folder / "ieee9.npz").exists():
        parser.error(f"{folder / 'ieee9.npz'} is missing. Run examples/identify_ieee9.py first.")
    model, study = jg.load(folder / "ieee9.npz"), jg.cases.identification_study(9)
    plain = jnp.tile(SHIFT, (FREE, 1))
    history = study.simulate(plan(study, plain), HOLD)[:START]

    def predicted(chosen: jax.Array) -> jax.Array:
        inputs = plan(study, chosen).repeat(HOLD, axis=0)[START:]
        return deviation(study, inputs, model.predict(history, inputs))

    optimiser = optax.adam(optax.cosine_decay_schedule(0.01, 300))

    def step(_: int, carry: Any) -> Any:
        gradient = jax.grad(lambda chosen: rms(predicted(chosen)))(carry[0])
        update, state = optimiser.update(gradient, carry[1])
        # The model knows only the range in which it was trained.
        return jnp.clip(carry[0] + update, -study.amplitude, study.amplitude), state

    best = jax.lax.fori_loop(0, 300, step, (plain, optimiser.init(plain)))[0]

    figure = Figure((11, 6), layout="constrained")
    axes = figure.subplots(2, 2, sharex=True, sharey="row")
    print("RMS frequency deviation over 6 s, mHz:")
    for (name, chosen), (top, bottom) in zip(
        {"One step": plain, "Optimised": best}.items(), axes.T, strict=True
    ):
        run = study.simulate(plan(study, chosen), HOLD)[START:-1]
        true, expected = deviation(study, run.inputs, run.outputs), predicted(chosen)
        print(f"{name:9}   model {rms(expected):.3f}   plant {rms(true):.3f}")
        t = study.dt * np.arange(len(run))
        top.step(t, run.inputs - study.nominal, where="post", label=["Bus 1", "Bus 2", "Bus 3"])
        bottom.plot(t, true)
        bottom.plot(t, expected, "k:", lw=1)
        top.set(title=name, ylabel="Set-point less nominal, pu")
        bottom.set(xlabel="Time, s", ylabel="Frequency, mHz (dotted: model)")
    axes[0, 0].legend()
    figure.savefig(folder / "set_points.png", dpi=110)
    print(f"Wrote {folder / 'set_points.png'}")


if __name__ == "__main__":
    jg.speed_up_compiles()
    main()
