"""The examples that take minutes, at smaller sizes, and a quick check of what each is built on."""

import damping_controller
import jax.numpy as jnp
import newton_tuning
import numpy as np
import pytest
import secure_dispatch
import shedding_plan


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
