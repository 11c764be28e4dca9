"""Ctrl-C, as a real signal, stops long work and keeps what is finished."""

import math
import os
import shutil
import signal
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgrid as jg
from jaxgrid.common._interrupt import uninterrupted

pytestmark = [pytest.mark.xdist_group("surrogates"), pytest.mark.long]
TS, BOUNDS = np.linspace(0, 5, 51), {"decay": (0.5, 1.0), "speed": (1.0, 2.0)}
POINT, KEY = {"decay": 0.63, "speed": 1.42}, jax.random.key(0)


@pytest.fixture(autouse=True)
def foreground():
    """A process that is started in the background ignores Ctrl-C."""
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, usual)


class Keyboard:
    """It counts calls, and presses Ctrl-C in one of them."""

    def __init__(self, when):
        self.when, self.calls = when, 0

    def __call__(self, x):
        self.calls += 1
        if self.calls == self.when:
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(1)
        return x

    def traced(self, x):
        return jax.pure_callback(self.__call__, jnp.asarray(x), x, vmap_method="sequential")


def test_a_sweep_keeps_its_rows_in_memory_and_on_disk(tmp_path):
    keyboard, scenarios = Keyboard(11), np.arange(50.0)
    with pytest.raises(KeyboardInterrupt, match=r"`result\(\)` gives the sweep") as stop:
        jg.sweep(keyboard.traced, scenarios, folder=tmp_path, workers=1)
    partial = stop.value.result()
    assert repr(partial) == "SweepResult(40 pending, 10 ok)" and keyboard.calls == 11
    np.testing.assert_array_equal(partial.values, np.where(scenarios < 10, scenarios, np.nan))
    whole = jg.sweep(keyboard.traced, scenarios, folder=tmp_path, workers=1)
    assert np.array_equal(whole.values, scenarios) and keyboard.calls == 11 + 1 + 40


def test_a_sweep_keeps_a_row_that_ends_as_the_key_is_pressed():
    def last_act(x):
        if x == 3:
            os.kill(os.getpid(), signal.SIGINT)
        return x

    with pytest.raises(KeyboardInterrupt) as stop:
        jg.sweep(lambda x: jax.pure_callback(last_act, x, x), np.arange(50.0), workers=1)
    assert repr(stop.value.result()) == "SweepResult(46 pending, 4 ok)"


@pytest.mark.parametrize("compiled", [True, False])
def test_a_fit_gives_a_surrogate_of_its_runs_and_resumes(compiled, tmp_path):
    keyboard = Keyboard(16)

    def ringing(p, scale=1.0):
        if compiled:
            x = jnp.exp(-keyboard.traced(p["decay"]) * TS) * jnp.cos(p["speed"] * TS)
        else:
            decay = keyboard(float(p["decay"]))
            x = np.array([math.exp(-decay * t) * math.cos(p["speed"] * t) for t in TS])
        return jg.Solution(TS, {"x": scale * x})

    def fit(**options):
        study = jg.Study(ringing, BOUNDS)
        return jg.CTESN.fit(study, 20, key=KEY, sensitivities=False, folder=tmp_path, **options)

    with pytest.raises(KeyboardInterrupt) as stop:
        fit()
    partial = stop.value.result()
    finished, before = len(partial.points["decay"]), keyboard.calls
    assert 14 <= finished < 20
    whole = fit()
    assert len(whole.points["decay"]) == 20 and keyboard.calls - before == 1 + 20 - finished
    for surrogate in (partial, whole):
        np.testing.assert_allclose(surrogate(POINT)["x"], ringing(POINT)["x"], atol=0.01)
    with pytest.raises(ValueError, match="another study"):
        fit(scale=1.001)


def test_runs_of_format_1_are_not_run_again(root, tmp_path):
    folder = shutil.copytree(root / "tests" / "data" / "runs-format-1", tmp_path / "runs")
    counter, points = Keyboard(0), {"decay": [0.5, 0.625, 0.875, 1.0]}

    def decay(p):
        return jg.Solution(TS, {"x": np.exp(-counter(float(p["decay"])) * TS)})

    study = jg.Study(decay, {"decay": (0.5, 1.0)})
    surrogate = jg.CTESN.fit(study, points=points, key=KEY, sensitivities=False, folder=folder)
    assert counter.calls == 1
    np.testing.assert_allclose(surrogate({"decay": 0.7})["x"], np.exp(-0.7 * TS), atol=0.005)


def test_a_calibration_gives_its_best_parameters(monkeypatch):
    keyboard = Keyboard(5)
    monkeypatch.setattr("tqdm.tqdm.update", lambda *_: keyboard(0))

    def decay(p):
        return jg.Solution(TS, {"x": jnp.exp(-p["rate"] * TS)})

    with pytest.raises(KeyboardInterrupt) as stop:
        jg.calibrate(decay, decay({"rate": 1.0}), {"rate": 1.6})
    assert stop.value.result() == {"rate": pytest.approx(1, abs=0.05)}


def test_an_update_is_finished_first():
    done = []
    with pytest.raises(KeyboardInterrupt), uninterrupted():
        done.append(Keyboard(1)("all"))
    assert done == ["all"]
