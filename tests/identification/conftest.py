import jax
import numpy as np
import pytest

import jaxgrid as jg


@pytest.fixture(scope="session")
def plant():
    """Return a record of a damped oscillator with a hidden speed and a curved second output."""

    def record(rows, seed, noise=0.01):
        rng = np.random.default_rng(seed)
        u, x, states = rng.uniform(-1, 1, rows // 25 + 1).repeat(25)[:rows], np.zeros(2), []
        for held in u:
            states.append(x[0])
            for _ in range(10):
                x[1] += 0.01 * (4 * (held - x[0]) - 0.8 * x[1])
                x[0] += 0.01 * x[1]
        y = np.c_[states, np.square(states)] + noise * rng.normal(size=(rows, 2))
        return jg.Record(inputs=u, outputs=y, dt=0.1, output_names=["x", "x²"])

    return record


@pytest.fixture(scope="session")
def options(plant):
    """Fits that share these and the length of their record share their compiled programs."""
    return {"history": 7, "horizon": 24, "steps": 400, "epochs": 4, "members": 1} | {
        "states": 3,
        "rate": 3.0,
        "validation": plant(400, 1),
    }


@pytest.fixture(scope="session")
def model(plant, options):
    return jg.identify(plant(1500, 0), key=jax.random.key(0), **options)


@pytest.fixture(scope="session")
def error(plant):
    """Return a model's free-run RMS error in each output, on a new record without noise."""
    truth, measured = plant(300, 2, noise=0), plant(300, 2)

    def error(model):
        predicted = model.predict(measured[:30], measured.inputs[30:])
        return np.sqrt(np.mean((predicted - truth.outputs[30:]) ** 2, axis=0))

    return error
