"""A short test of a generator: two minutes at rest, and one step of voltage up and down.

The tests train for a ninth of the default steps. Run this file to try the default.
"""

import equinox as eqx
import jax
import numpy as np
import pytest
import scipy.signal

import jaxgrid as jg
from jaxgrid.identification._data import Series
from jaxgrid.identification._stability import Trials, stable

pytestmark = pytest.mark.long

DT = 0.1


def recording(seed, size, rest):
    """Voltage and reactive power follow a regulator, and active power swings and wanders."""
    rng = np.random.default_rng(seed)
    ts = np.arange(round((rest + 40) / DT)) * DT
    u = size * ((ts >= rest) & (ts < rest + 20))

    def through(top, bottom, x):
        return scipy.signal.lsim((top, bottom), x, ts, interp=False)[1]

    ambient = rng.normal(size=(2, len(ts)))
    v = through([4], [1, 2.4, 4], u) + through([2e-3], [3, 1], ambient[0])
    p = through([8, 0], [1, 1.2, 50], v) + through([0.02], [1, 1.2, 50], ambient[1])
    y = np.c_[1 + v, 0.8 + p, 0.1 + 6 * v + 3 * v**2]
    return jg.Record(inputs=u, outputs=y + rng.normal(size=y.shape) * [2e-4, 5e-4, 1e-3], dt=DT)


TRAIN, TEST = recording(0, 0.02, 120), recording(1, -0.03, 30)


def error(model):
    predicted = model.predict(TEST[:50], TEST.inputs[50:])
    return np.sqrt(np.mean(((predicted - TEST.outputs[50:]) / TRAIN.outputs.std(axis=0)) ** 2))


def ratios(models):
    return np.array([error(model) for model in models]) / error(jg.identification.ARX.fit(TRAIN))


def trained(key):
    return jg.identify(TRAIN, key=key, steps=100, epochs=4)


@pytest.mark.filterwarnings("ignore:Every trained network")
@pytest.mark.slow
def test_no_seed_is_much_worse_than_the_linear_baseline():
    assert ratios(trained(jax.random.split(jax.random.key(0), 20))).max() < 1.2


def test_an_unstable_member_is_found_and_makes_a_prediction_warn():
    model = trained(jax.random.split(jax.random.key(0), 20)[0])
    assert ratios([model]) < 1.2
    networks = jax.tree.map(lambda w: np.repeat(np.asarray(w)[:1], 3, axis=0), model._networks)
    last, states = networks.field.layers[-1], networks.architecture.states
    width = networks.architecture.width
    last[1, width : width + states] += 0.5 / networks.architecture.rate * np.eye(states)
    trials = Trials.of(Series.of([TRAIN], model._channels), model.history, 50)
    assert trials.resting.any() and stable(networks, trials).tolist() == [True, False, True]
    with pytest.warns(UserWarning, match="members disagree on 'y"):
        eqx.tree_at(lambda m: m._networks, model, networks).predict(TEST[:50], TEST.inputs[50:])


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    found = ratios(jg.identify(TRAIN, key=jax.random.split(jax.random.key(0), 20)))
    print("Each seed's error over that of ARX:", np.sort(found).round(2))
    assert found.max() < 1.2
