from dataclasses import replace
from fnmatch import fnmatch

import equinox as eqx
import jax
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

from jaxgrid import devices as d

BASE_SPEED = 120 * np.pi


@pytest.fixture(scope="session")
def started():
    """Return a function that gives a model with its set-points, and its `Start`."""

    def start(model, signals):
        start = model.initialize(d.Signals(**signals, base_speed=BASE_SPEED))
        return replace(model, **start.set_points), start

    return start


@pytest.fixture(scope="session")
def transfer_function(started):
    def response(model, signals, drive, output, s):
        """Return the linearised response of `output` to the signals that `drive(change)` gives."""
        model, start = started(model, signals)
        x0, unravel = ravel_pytree(jax.tree.map(lambda x: 1.0 * x, start.state))
        given = signals | dict(start.signals) | {"base_speed": BASE_SPEED}

        def equations(x, u):
            x, seen = unravel(x), d.Signals(**given | drive(u))
            rates = ravel_pytree(model.dynamics(x, seen))[0]
            return (rates, model.outputs(x, seen)[output]), rates

        ((A, B), (C, D)), rates = eqx.filter_jit(jax.jacfwd(equations, (0, 1), has_aux=True))(
            x0, 0.0
        )
        drifts = [any(fnmatch(name, x) for x in model.tallies) for name in start.state._fields]
        np.testing.assert_allclose(np.where(drifts, 0, rates), 0, atol=1e-10)
        masses = model.mass()
        mass = np.diag([masses.get(name, 1.0) for name in start.state._fields])
        return np.array([C @ np.linalg.solve(z * mass - A, B) + D for z in s])

    return response
