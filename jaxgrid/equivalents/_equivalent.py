"""Replace the part of a grid beyond some buses by one learned unit."""

import warnings
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from ..common import Patterns, as_key, as_patterns, check_positive, require_float64, select
from ..grid import Case
from ._cut import Cut
from ._linear import Linearised
from ._model import NeuralEquivalent, Weights
from ._runs import draw, record
from ._training import train

_KEPT_STATES = 60  # Of the linear model that stands for the kept grid in training.
_POOR = 0.15  # The error on held-out runs, as a share of the swing, from which a warning is given.
_MOST = {"states": 200, "width": 256, "runs": 1000, "steps": 100_000}


def model_of(cut: Cut, linear: Linearised, network: Weights, ranges: Any) -> NeuralEquivalent:
    v: Any = linear.voltage[cut.terminals]
    known: Any = (
        np.append(v.real, v.imag),
        ranges,
        cut.names,
        linear.holds_frame,
        np.zeros(4 * len(v)),
    )
    return NeuralEquivalent(network, float(linear.inertia.sum()), *known)


def equivalent(
    case: Case,
    keep: Patterns,
    *,
    key: PRNGKeyArray | None = None,
    model: NeuralEquivalent | None = None,
    name: str = "equivalent",
    states: int = 32,
    width: int = 16,
    runs: int = 64,
    duration: float = 8.0,
    steps: int = 300,
    leave_out: Patterns = (),
    **options: Any,
) -> Case:
    """Return a case with the buses in `keep`, and one learned `Unit` in place of all the rest.

    It simulates faults and trips in the kept area of the whole grid, and trains the unit on those
    runs. The unit's `model` is a `NeuralEquivalent`, which you can save with `jg.save`.

    Args:
        keep: Names or patterns of the buses to keep. Those with a branch to the rest of the grid
            become the unit's terminals.
        model: A model that was trained earlier for the same kept buses. Training is then skipped.
        name: The name of the new unit.
        states: The maximum number of states in the model. Run time grows with its square.
        width: The number of hidden units.
        runs: How many disturbances to simulate, each for `duration` seconds.
        steps: The number of training steps. With 0 the model is the linear one that training starts
            from.
        leave_out: Buses, generators and branches that no training run may disturb, so that you can
            use them for an independent test.
        options: Options of `Case.build`. Pass the same ones when you build the result.
    """
    require_float64("An equivalent")
    if not isinstance(case, Case):
        raise ValueError(f"`equivalent` takes a Case, not a {type(case).__name__}.")
    for what, count in dict(states=states, width=width, runs=runs, steps=steps).items():
        least = {"runs": 4, "steps": 0}.get(what, 1)
        if not isinstance(count, int | np.integer) or not least <= count <= _MOST[what]:
            raise ValueError(
                f"`{what}` is {count!r}, but must be a whole number from {least} to {_MOST[what]}."
            )
    check_positive(duration=duration)
    if not 1 <= duration <= 120:
        raise ValueError(f"`duration` is {duration} s, but must be from 1 to 120.")
    if (key is None) == (model is None):
        raise ValueError("Give a `key` to train an equivalent, or else a `model` that is trained.")
    if options.get("lines") == "dynamic" or case.initial_frequency not in (None, case.frequency):
        raise ValueError(
            "An equivalent must be trained with static lines, and must start from nominal "
            "frequency."
        )
    cut = Cut(case, keep)
    if model is not None and model.buses != cut.names:
        raise ValueError(
            f"The model has the terminals {model.buses}, but the kept buses have the terminals "
            f"{cut.names}."
        )
    targets = [r.name for kind in cut.grid for r in kind]
    left_out = (
        select(as_patterns(leave_out), targets, "bus, generator or branch") if leave_out else ()
    )
    system = case.build(**options)
    linear = Linearised(system, cut)
    if model is None:
        seed = int(jax.random.bits(as_key(key)))
        recorded = record(system, cut, linear, draw(system, cut, runs, left_out, seed), duration)
        rest, own = linear.bases(states, _KEPT_STATES)
        sides = linear.rest_model(*rest), linear.project(linear.own, *own)
        fitted = train(*sides, recorded, int(linear.inside.sum()), width, steps, seed)
        if not (fitted.error < _POOR and fitted.growth < 0.01):
            problem = f"errs by about {fitted.error:.0%} of the swing on runs that were held out"
            if fitted.growth >= 0.01:
                problem = (
                    f"is likely to be unstable, with a mode that grows at {fitted.growth:.2g}/s"
                )
            warnings.warn(
                f"The equivalent {problem}. Give it more `states` or `runs`, or keep more buses.",
                stacklevel=2,
            )
        model = model_of(cut, linear, fitted.network, fitted.ranges)
    return cut.reduced(name, model, linear.voltage)
