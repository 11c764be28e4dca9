"""The search: its winner, resuming, divergence and several workers."""

import multiprocessing

import jax
import numpy as np
import pytest

import jaxgrid as jg
from jaxgrid.identification import _search, search

pytestmark = [pytest.mark.xdist_group("identification"), pytest.mark.long]


@pytest.fixture
def run(plant, options, tmp_path):
    def run(rates, **more):
        fixed = options | {"test": plant(400, 3), "folder": tmp_path, "key": jax.random.key(0)}
        return search(plant(1500, 0), space={"learning_rate": rates}, **fixed | more)

    return run


def test_a_search_resumes_and_outlives_diverging_trials(run, plant, options, error):
    rates = [1e-6, 1e-2, 1e6]
    first = [trial.params for trial in run(rates, trials=3).study.trials]
    result = run(rates, trials=8)
    trials = result.study.trials
    assert len(trials) == 8 and [trial.params for trial in trials[:3]] == first
    failed = [trial.params["learning_rate"] for trial in trials if trial.state.name == "FAIL"]
    assert set(failed) == {1e6}
    assert result.options["learning_rate"] == 1e-2 and error(result.model).max() < 0.1
    again = jg.identify(
        plant(1500, 0), key=jax.random.key(0), validation=options["validation"], **result.options
    )
    np.testing.assert_array_equal(again.losses, result.model.losses)


@pytest.mark.slow
def test_workers_share_one_study(run):
    result = run((3e-3, 2e-2), trials=4, workers=2, steps=40)
    trials = result.study.trials
    assert len({trial.params["learning_rate"] for trial in trials}) == len(trials) == 4
    assert result.loss == min(trial.value for trial in trials)


def test_an_interrupted_trial_is_run_again(run, error, monkeypatch):
    write, written = _search.write_predictor, []

    def write_or_stop(*arguments):
        written.append(1)
        if len(written) == 2:
            raise KeyboardInterrupt
        write(*arguments)

    monkeypatch.setattr(_search, "write_predictor", write_or_stop)
    with pytest.raises(KeyboardInterrupt) as stop:
        run([1e-2], trials=2)
    assert error(stop.value.result().model).max() < 0.1
    states = [trial.state.name for trial in run([1e-2], trials=2).study.trials]
    assert states == ["COMPLETE", "FAIL", "COMPLETE"]


def test_an_interrupt_ends_the_workers(run, monkeypatch):
    def stop(*arguments, **options):
        assert len(multiprocessing.active_children()) == 2
        raise KeyboardInterrupt

    monkeypatch.setattr(_search, "wait", stop)
    with pytest.raises(KeyboardInterrupt):
        run([1e-2], trials=10**5, workers=2)
    assert not multiprocessing.active_children()


def test_bad_searches(run):
    with pytest.raises(FloatingPointError, match="Every trial diverged"):
        run([1e6], trials=1)
    with pytest.raises(ValueError, match="Cannot search 'learning_rate'"):
        run((1.0, 0.1))
