"""The examples that take minutes, at smaller sizes, and a quick check of what each is built on."""

import connect_plant
import damping_controller
import grid_forming_share
import jax.numpy as jnp
import newton_tuning
import numpy as np
import pytest
import secure_dispatch
import shedding_plan
import stalled_motors


def test_both_methods_of_the_tuning_find_a_valleys_floor():
    def valley(x):
        return jnp.sum(10 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

    for found in newton_tuning.race(valley, np.zeros(3)).values():
        np.testing.assert_allclose(found.x, 1, atol=2e-3)


@pytest.mark.slow
def test_training_damps_faults_that_it_has_not_seen(tmp_path):
    flags = ["--steps", "8", "--faults", "2", "--duration", "3", "--output", str(tmp_path)]
    none, book, tuned, neural = (x.mean() for x in damping_controller.main(flags).values())
    assert tuned < book < none and neural < 0.8 * none


@pytest.mark.slow
def test_a_designed_plan_keeps_a_limit_that_the_standard_one_misses(tmp_path):
    results = shedding_plan.main(["--output", str(tmp_path)])
    assert results["Designed"][:, 1].min() >= 58.8 > results["Standard"][:, 1].min()
    assert results["Designed"][:, 0].sum() < 1.2 * results["Standard"][:, 0].sum()


@pytest.mark.slow
def test_the_surrogates_dispatch_is_secure_and_cheaper_than_the_rules():
    results = secure_dispatch.main([])
    cost, worst = results["Surrogate"]
    assert np.all(worst >= secure_dispatch.LIMITS)
    assert cost < min(results["Largest unit"][0], results["Least equal"][0])
    assert cost < 1.002 * results["Simulator"][0]


def files(folder, output):
    return [str(folder / "case.raw"), str(folder / "case.dyr"), "--output", str(output)]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_stalled_air_conditioners_delay_the_recovery(reference_dir, tmp_path):
    times = stalled_motors.main(files(reference_dir / "grids" / "ieee39_motors", tmp_path))
    assert times == pytest.approx({"With stalling": 12.1, "Without": 0.08}, abs=0.05)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_the_map_of_hawaii_beats_plain_interpolation(reference_dir, tmp_path):
    flags = ["--reactive-limits", "--limits", "widen"]
    errors = grid_forming_share.main(files(reference_dir / "grids" / "hawaii40", tmp_path) + flags)
    assert errors["CTESN"] < min(1.0, errors["Plain interpolation"] / 5)


@pytest.mark.slow
def test_the_tuned_plant_meets_every_criterion(reference_dir, tmp_path):
    before, after, tuned = connect_plant.main(
        files(reference_dir / "psse-large" / "wecc240", tmp_path)
    )
    assert set(before["failures"]) == {"", "settled voltage"} and tuned["passed"].all()
    assert after["failures"].tolist() == ["voltage ride-through", "", "", "", ""]
    assert len(list(tmp_path.glob("*.html"))) == 3 and (tmp_path / "planned.raw").exists()
