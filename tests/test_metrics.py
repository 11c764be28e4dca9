"""Solutions and their metrics, on curves with known answers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxgrid as jg


def solution(ts, speed, **options):
    outputs = {"gen_1_1.speed": speed, "gen_2_1.speed": 0 * speed, "bus_1.voltage": ts}
    machines = ["gen_1_1.speed", "gen_2_1.speed"]
    return jg.Solution(ts, outputs, machines=machines, online=np.array([1, 0]), **options)


@pytest.mark.parametrize("count", [2001, 10001])
def test_metrics_of_an_exponential(count):
    ts = np.linspace(0, 40, count)
    speed = 1 - 0.01 * (1 - np.exp(-np.maximum(ts - 2, 0) / 3))
    sol = solution(ts, speed, event_times=[np.inf, 2.0], frequency=50)
    assert jg.nadir(sol) == pytest.approx(49.5, abs=1e-5)
    assert jg.rocof(sol) == pytest.approx(-0.5 * (1 - np.exp(-0.1 / 3)) / 0.1)
    assert jg.rocof(sol, window=1) == pytest.approx(-0.5 * (1 - np.exp(-1 / 3)))
    assert jg.settling_time(sol) == pytest.approx(3 * np.log(0.01 / 0.000333), abs=0.021)


@given(slope=st.floats(-0.01, 0.01), seed=st.integers(0, 99))
def test_rocof_of_a_ramp_on_any_grid(slope, seed):
    ts = np.cumsum(np.random.default_rng(seed).uniform(0.001, 0.5, 30))
    assert jg.rocof(solution(ts, 1 + slope * ts)) == pytest.approx(60 * slope, abs=1e-10)


def test_metrics_of_a_batch():
    ts = jnp.linspace(0, 1, 11)
    batch = jax.vmap(lambda slope: solution(ts, 1 + slope * ts))(jnp.array([-0.01, 0.02]))
    np.testing.assert_allclose(jg.nadir(batch), [59.4, 60])
    np.testing.assert_allclose(jg.rocof(batch), [-0.6, 1.2])
    assert "2 of 2 ok" in repr(batch)


def test_metrics_need_a_machine_or_signals():
    sol = jg.Solution(np.arange(3.0), {"gen_1_1.frequency": np.array([1, 0.99, 1])})
    with pytest.raises(ValueError, match="signals="):
        jg.nadir(sol)
    assert jg.nadir(sol, signals="gen_*.frequency") == pytest.approx(59.4)


def test_units_that_trip_are_left_out_of_named_signals():
    ts = np.linspace(0, 2, 21)
    speed, gone = 1 - 0.01 * ts, 1.0 * (ts <= 1)
    outputs = {"gen_1_1.speed": speed, "gen_2_1.speed": gone}
    outputs |= {"gen_3_1.frequency": speed, "gen_4_1.frequency": gone}
    sol = jg.Solution(ts, outputs, machines=list(outputs)[:2], online=np.array([1, 0]))
    for signals in ("gen_*.speed", "gen_*.frequency", "*"):
        assert jg.nadir(sol, signals) == pytest.approx(58.8)
        assert jg.rocof(sol, signals) == pytest.approx(-0.6)
        assert jg.settling_time(sol, signals) == pytest.approx(1.9)
    with pytest.raises(ValueError, match=r"All the units of 'gen_4_1\.frequency' trip"):
        jg.nadir(sol, "gen_4_1.frequency")


@pytest.mark.parametrize("smooth", [None, 0.1])
@pytest.mark.parametrize(
    ("metric", "worst"), [(jg.nadir, 0), (jg.rocof, -600), (jg.settling_time, 8)]
)
def test_a_run_that_failed_has_the_worst_metrics_and_can_be_masked(metric, worst, smooth):
    ts = jnp.linspace(0, 10, 101)

    def both(slope):
        run = jax.vmap(lambda ok: solution(ts, 1 + slope * ts, ok=ok, event_times=[2.0]))
        return metric(run(jnp.array([True, False])), smooth=smooth)

    values, slopes = both(-0.001), jax.jacrev(both)(-0.001)
    assert values[1] == worst != values[0] and slopes[1] == 0 and np.isfinite(slopes[0])


def test_outputs_by_name_pattern_and_list():
    ts = np.arange(3.0)
    sol = solution(ts, ts + 1)
    np.testing.assert_array_equal(sol["gen_*.speed"], [ts + 1, 0 * ts])
    np.testing.assert_array_equal(sol[["bus_1.voltage", "gen_1_1.speed"]], [ts, ts + 1])
    with pytest.raises(KeyError, match=r"Did you mean 'gen_1_1\.speed'"):
        sol["gen_1_1.Speed"]


@pytest.mark.parametrize(
    ("metric", "smooth", "exact"),
    [
        (jg.nadir, 0.0001, -0.6),
        (jg.rocof, 0.0001, -0.6 * (1 - np.exp(-0.1 / 3)) / 0.1),
        (jg.settling_time, 0.05, 3.0),
    ],
)
def test_smooth_metrics_are_near_the_exact_ones_and_have_their_slopes(metric, smooth, exact):
    """The slope in the size of the fall. That of the settling time is the time constant."""
    ts = np.linspace(0, 40, 2001)

    def measure(size, **options):
        return metric(solution(ts, 1 - 0.01 * size * (1 - np.exp(-ts / 3))), **options)

    assert measure(1.0, smooth=smooth) == pytest.approx(float(measure(1.0)), rel=0.003)
    assert jax.grad(measure)(1.0, smooth=smooth) == pytest.approx(exact, rel=0.003)
