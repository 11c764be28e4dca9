"""Train a neural damping controller through a batch of faults in Kundur's two-area system.

Every 0.1 s it reads the four machines' speeds and moves their voltage set-points by up to 0.1 pu.
It is shown on other faults, beside no controller and the system's own stabilisers. Those are tuned
on the same faults, for the same loss, with as many gradients and the same limit.
"""

import argparse
from pathlib import Path
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
from tqdm import trange

import jaxgrid as jg

jax.config.update("jax_enable_x64", True)

DT, LIMIT = 0.1, 0.1  # s, pu
TRAINING, UNSEEN = (5, 7, 9, 11), (6, 8, 10)  # The faulted buses.
TUNED = [f"gen_*.stabiliser.{name}" for name in ("K_T", "T1_T3", "T2_T4")]


class Controls(eqx.Module):
    """A network, the logarithms of the stabilisers' settings, and which of the two are on."""

    network: eqx.nn.MLP
    settings: dict[str, jax.Array]
    on: jax.Array


def faults(system: jg.System, buses: tuple[int, ...], count: int, seed: int) -> tuple[Any, Any]:
    """Return the buses and the durations of some faults, of 30 to 100 ms."""
    indices = [system.index(f"bus_{n}") for n in np.resize(buses, count)]
    return jnp.array(indices), np.random.default_rng(seed).uniform(0.03, 0.1, count)


def episode(system: jg.System, periods: int, controls: Controls, fault: Any) -> tuple[Any, Any]:
    """Return each machine's frequency less their mean, mHz, and whether the run succeeded."""
    settings = {
        path: jnp.exp(x) * (controls.on[1] if path.endswith("K_T") else 1)
        for path, x in controls.settings.items()
    }
    stepper = jg.Stepper(
        system.set(settings), DT, "gen_*.v_ref", "gen_*.speed", rtol=1e-4, atol=1e-4
    )

    def swings(seen: dict[str, jax.Array]) -> jax.Array:
        speeds = jnp.array([seen[name] for name in stepper.observations])
        return 6e4 * (speeds - speeds.mean())

    def period(carried: Any, _: None) -> tuple[Any, jax.Array]:
        state, now, before = carried
        action = controls.network(jnp.concatenate([now, 2 * (now - before)]) / 50)
        state, seen = stepper.step(state, {"gen_*.v_ref": LIMIT * controls.on[0] * action})
        return (state, swings(seen), now), swings(seen)

    state, seen = stepper.reset([jg.BusFault(fault[0], at=0.0, clear=fault[1])])
    (state, _, _), series = jax.lax.scan(
        period, (state, swings(seen), swings(seen)), length=periods
    )
    return series, state.ok


def run(args: argparse.Namespace) -> dict[str, np.ndarray]:
    system, periods = jg.cases.kundur().build(), round(args.duration / DT)
    # With no biases it is still at rest, and with a last layer of zeros it starts as no controller.
    network = eqx.nn.MLP(
        8, 4, 16, 1, jnp.tanh, jnp.tanh, False, False, key=jax.random.key(args.seed)
    )
    network = eqx.tree_at(lambda n: n.layers[-1].weight, network, replace_fn=jnp.zeros_like)
    settings = jax.tree.map(jnp.log, system.get(*TUNED))

    @eqx.filter_jit
    @eqx.filter_value_and_grad(has_aux=True)
    def judge(controls: Controls, batch: Any) -> Any:
        series, ok = jax.vmap(lambda fault: episode(system, periods, controls, fault))(batch)
        return jnp.log(jnp.mean(series**2, axis=(1, 2))).mean(), (series, ok)

    def checked(controls: Controls, batch: Any) -> tuple[Any, Any]:
        (_, (series, ok)), slopes = judge(controls, batch)
        if not ok.all():
            raise jg.SimulationError("A run failed. Try another --seed or a shorter --duration.")
        return series, slopes

    def trained(controls: Controls, rate: float) -> Controls:
        optimiser = optax.adam(optax.cosine_decay_schedule(rate, args.steps))
        state, batch = (
            optimiser.init(eqx.filter(controls, eqx.is_array)),
            faults(system, TRAINING, args.faults, 0),
        )
        for _ in trange(args.steps, disable=None, leave=False):
            slopes = checked(controls, batch)[1]
            updates, state = optimiser.update(
                eqx.tree_at(lambda x: x.on, slopes, jnp.zeros(2)), state
            )
            controls = eqx.apply_updates(controls, updates)
        return controls

    none, neural, stabilisers = (
        Controls(network, settings, jnp.array(on, float)) for on in ((0, 0), (1, 0), (0, 1))
    )
    contenders = {
        "No controller": none,
        "The book's stabilisers": stabilisers,
        "Tuned stabilisers": trained(stabilisers, 0.1),
        "Neural controller": trained(neural, 0.05),
    }
    unseen, found = faults(system, UNSEEN, args.faults, 1), {}
    figure, ax = plt.subplots(layout="constrained")
    print(f"RMS swing in {args.faults} faults at other buses, mHz:  mean  worst")
    for name, controls in contenders.items():
        series = np.asarray(checked(controls, unseen)[0])
        found[name] = rms = np.sqrt(np.mean(series**2, axis=(1, 2)))
        print(f"{name:<42} {rms.mean():5.1f}  {rms.max():5.1f}")
        ax.plot(DT * np.arange(1, periods + 1), series[0, :, 0] - series[0, :, 2], label=name)
    ax.set(
        xlabel="Time, s", ylabel="gen_1_1 less gen_3_1, mHz", title=f"A fault at bus {UNSEEN[0]}"
    )
    ax.legend()
    args.output.mkdir(parents=True, exist_ok=True)
    figure.savefig(args.output / "damping.png", dpi=110)
    print(f"Wrote damping.png in {args.output}")
    return found


def main(argv: list[str] | None = None) -> dict[str, np.ndarray]:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--steps", type=int, default=40, help="gradients for each controller")
    add("--faults", type=int, default=4, help="how many to train on, and how many to test on")
    add("--duration", type=float, default=5.0, help="of a run, s")
    add("--seed", type=int, default=0, help="of the network's first weights")
    add("--output", type=Path, default=Path("results"))
    args = parser.parse_args(argv)
    if min(args.steps, args.faults) < 1 or not DT <= args.duration <= 100:
        parser.error(f"--steps and --faults must be 1 or more, and --duration from {DT} to 100.")
    return run(args)


if __name__ == "__main__":
    jg.speed_up_compiles()
    main()
