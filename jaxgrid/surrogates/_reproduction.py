"""The check that a surrogate gives back the runs that it was fitted to."""

import warnings

import jax
import numpy as np
from jaxtyping import Array

from ._model import Model
from ._runs import Runs

_CHECKED = 32  # runs
_MISS = 0.05  # Of how much an output differs between the runs.
_NOISE = 1e-4  # Of its size: an output that differs by less is that of the solver's tolerance.


@jax.jit
def _weights(model: Model) -> Array:
    return jax.vmap(model._interpolant)(model._unit(model._centres))[:, : len(model._traces.core)]


def checked(model: Model, runs: Runs) -> Model:
    """Return the model, with a warning if it misses one of its own runs."""
    store, traces, times = runs.store, jax.device_get(model._traces), runs.default_places()
    weights, mix = np.asarray(_weights(model)), store.mix[:: runs.known.shape[1]]
    chosen = np.unique(np.linspace(0, len(mix) - 1, _CHECKED, dtype=int))
    misses, variation = [], 0.0
    for i in chosen:
        found = np.tensordot(weights[i], traces.core, 1)
        found = found if traces.outputs is None else traces.outputs @ found
        found = found[:, times] if traces.times is None else found @ traces.times[:, times]
        wanted = np.tensordot(mix[i], store.modes, 1)[:, times]
        misses.append(np.abs(found - wanted).max(axis=1))
        variation = np.maximum(variation, np.abs(wanted).max(axis=1))
    allowed = np.maximum(_MISS * variation, _NOISE * np.abs(store.origin).max(axis=1)) + 1e-9
    run, output = np.unravel_index(np.argmax(misses / allowed), np.shape(misses))
    if (miss := misses[run][output]) > allowed[output]:
        where = runs.space.named(runs.points[chosen[run]])
        warnings.warn(
            f"The surrogate misses its own run at {where} by {miss:.3g} in "
            f"{model.names[output]!r}, so it is not to be trusted. The study's results jump or "
            "are noisy as its parameters change: narrow the bounds, or tighten its solver's "
            "tolerances.",
            stacklevel=5,
        )
    return model
