"""Criteria on signals whose margins are known in closed form, and on the two-area system."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxgrid as jg

pytestmark = pytest.mark.xdist_group("test_kundur")

TS = np.arange(1051) * 0.02
OUTPUTS = ["gen_*.speed", "gen_*.rotor_angle", "bus_*.voltage_magnitude"]


def voltages(v, **options):
    flat = np.ones_like(TS)
    series = {"bus_1.voltage_magnitude": flat, "bus_2.voltage_magnitude": 1.05 * v}
    return jg.Solution(
        TS, series | {"bus_3.voltage_magnitude": 1.0 * (TS < 1)}, event_times=[1.0], **options
    )


def speeds(*hertz):
    series = {f"gen_{k}_1.speed": f / 60 for k, f in enumerate(hertz, 1)}
    return jg.Solution(TS, series, machines=list(series), event_times=[0.0])


def test_a_slow_recovery_fails_passes_or_is_undecided():
    sol = voltages(np.where(TS <= 1, 1, 0.5 + 0.01 * (TS - 1)))
    late = jg.VoltageRecovery(0.8, within=10)(sol)
    assert (late.worst, float(late.time), bool(late.decided)) == ("bus_2", 11.0, True)
    assert float(late.value) == pytest.approx(-0.2) and not late.passed
    assert jg.VoltageRecovery(0.65, within=30)(sol).passed
    unknown = jg.VoltageRecovery(0.8, within=30)(sol)
    assert not unknown.decided and not unknown.passed and "undecided" in repr(unknown)
    assert jg.VoltageRecovery(0.8, 10, buses="bus_1")(sol).passed


@given(st.floats(0.05, 2.5), st.floats(0.1, 0.5))
def test_a_dip_is_judged_by_the_level_that_it_stays_below(duration, depth):
    """The dip is a triangle 3 s wide, so it is below that level for `duration`."""
    sol = voltages(1 - depth * np.clip(1 - np.abs(TS - 8) / 1.5, 0, 1))
    margin = jg.VoltageDip(0.7, duration)(sol)
    assert float(margin.value) == pytest.approx(0.3 - depth * (1 - duration / 3), abs=depth / 140)
    assert margin.worst == "bus_2" and float(margin.time) == pytest.approx(
        8 + duration / 2, abs=0.021
    )


def test_settled_voltages():
    sol = voltages(np.where(TS <= 1, 1, 0.9))
    assert float(jg.SettledVoltage()(sol).value) == pytest.approx(0.045)
    assert float(jg.SettledVoltage(change=0.08)(sol).value) == pytest.approx(-0.021)


def test_frequency_and_its_rate_leave_out_a_unit_that_trips():
    fall = 60 - np.interp(TS, [1, 3, 7], [0, 0.6, 0.2])
    sol = speeds(60 + 0 * TS, fall, 60.0 * (TS < 1))
    sol = jg.Solution(TS, sol._table, machines=sol.machines, online=[True, True, False])
    low, held, rate = (
        jg.FrequencyLimit(59.5)(sol),
        jg.FrequencyLimit(59.5, duration=2)(sol),
        jg.RocofLimit(0.25)(sol),
    )
    assert (low.worst, float(low.time)) == ("gen_2_1", 3.0)
    np.testing.assert_allclose([low.value, held.value, rate.value], [-0.1, 0.05, -0.05], atol=1e-3)
    assert float(jg.FrequencyLimit(high=60.5)(sol).value) == pytest.approx(0.5)


@given(st.floats(-0.01, 0.15), st.floats(0.2, 0.9), st.floats(1.1, 2.2))
def test_damping_finds_the_least_damped_of_two_modes_over_a_trend(ratio, slow, fast):
    def mode(ratio, hertz, phase):
        w = 2 * np.pi * hertz
        return np.exp(-ratio * w / np.sqrt(1 - ratio**2) * (TS - 1)) * np.cos(w * TS + phase)

    trend, first, second = 60 - 0.1 * np.exp(-TS / 6), mode(ratio, slow, 0), mode(0.2, fast, 1)
    margin = jg.Damping(0.03)(speeds(trend + 0.02 * first + 0.02 * second, trend - 0.05 * first))
    assert (
        float(margin.value) == pytest.approx(ratio - 0.03, abs=1e-4) and margin.worst == "gen_2_1"
    )


def test_no_oscillation_passes_and_a_short_run_is_undecided():
    assert float(jg.Damping(0.03)(speeds(60 + 0 * TS, 60 - 0.1 * np.exp(-TS))).value) == 0.97
    assert not jg.Damping(0.03, after=17.0)(speeds(60 + np.cos(5 * TS), 60 + 0 * TS)).decided


def test_damping_multiplies_in_full_single_precision():
    """Its fit is ill-conditioned, and a GPU would otherwise round the factors to 11 bits."""

    def margin(size):
        return jg.Damping(0.03)(speeds(60 + size * np.cos(5 * TS), 60 + 0 * TS)).value

    with jax.enable_x64(False):
        text = jax.jit(jax.grad(margin)).lower(0.1).as_text()
    assert text.count("dot_general") == text.count("[HIGHEST, HIGHEST]") > 0


def test_a_batch_with_a_failed_run_has_finite_gradients():
    def margin(depth, ok):
        sol = voltages(1 - depth * jnp.exp(-((TS - 8) ** 2)), ok=ok)
        return jg.VoltageDip(0.7, 0.0)(sol).value

    found = jax.vmap(jax.value_and_grad(margin))(np.array([0.2, 0.2]), np.array([True, False]))
    np.testing.assert_allclose(found, [[0.1, -1], [-1, 0]], atol=1e-9)
    batch = jax.vmap(lambda depth: voltages(1 - depth * (TS > 2)))(np.array([0.0, 0.4]))
    assert jg.VoltageDip()(batch).passed.tolist() == [True, False]


@pytest.fixture(scope="module")
def system():
    return jg.cases.kundur().build()


def fault(system, clear=1.1, x=1e-4, **options):
    return jg.simulate(
        system, TS, [jg.BusFault("bus_7", 1.0, clear, x=x)], outputs=OUTPUTS, **options
    )


@pytest.mark.parametrize("gain", [1e-6, 3.0, 8.0, 20.0])
def test_the_ring_down_has_the_damping_of_the_modes(system, documented, gain):
    system = system.set({"gen_*.stabiliser.K_T": gain})
    measured = jg.Damping(0.0)(fault(system, 1.05, 0.5)).value
    assert 100 * abs(measured - jg.modes(system).least_damping()) < documented(
        "Damping from a ring-down"
    )


def test_the_margins_of_a_simulation(system):
    sol = fault(system)
    v = np.asarray(sol["bus_7.voltage_magnitude"])
    dip = jg.VoltageDip(0.7, 0.0, buses="bus_7")(sol)
    assert float(dip.value) == pytest.approx(
        v[TS > 1.11].min() / v[0] - 0.7
    )  # The fault is no dip.
    assert jg.VoltageRecovery()(sol).worst in ("bus_7", "bus_9")  # Only those serve a load.
    moved = np.degrees(sol["gen_*.rotor_angle"] - sol["gen_*.rotor_angle"][:, :1])
    assert float(jg.Synchronism(90)(sol).value) == pytest.approx(90 - np.ptp(moved, axis=0).max())
    assert float(jg.FrequencyLimit(59.9)(sol).value) == pytest.approx(float(jg.nadir(sol)) - 59.9)
    rate = float(jg.rocof(sol, window=0.5))
    assert float(jg.RocofLimit(1.0)(sol).value) == pytest.approx(1 - abs(rate))
    curve = {"voltage_below": [(0.9, 0.05)]}
    terminal = np.asarray(sol["bus_2.voltage_magnitude"])[(TS > 1.03) & (TS < 1.11)]
    ride = jg.WithinRideThrough("gen_*", curve)(sol)
    assert ride.worst == "gen_2_1" and terminal.min() <= ride.value + 0.9 <= terminal.max()
    assert jg.WithinRideThrough("gen_*")(sol).passed and all(
        x(sol).passed for x in jg.wecc_criteria()
    )


def test_angles_are_drawn_in_degrees_from_the_centre_of_inertia(system):
    sol = fault(system)
    (ax,) = sol.plot("gen_*.rotor_angle").axes
    angles, inertia = np.degrees(sol["gen_*.rotor_angle"]), [6.5, 6.5, 6.175, 6.175]
    expected = angles - np.average(angles, axis=0, weights=inertia)
    np.testing.assert_allclose([line.get_ydata() for line in ax.lines], expected, atol=1e-9)
    assert "degrees" in ax.get_ylabel() and "1 s: fault bus_7" in ax.texts[0].get_text()


@pytest.mark.long
def test_every_margin_has_the_gradient_of_finite_differences(system):
    criteria = [*jg.wecc_criteria(), jg.FrequencyLimit(59.9), jg.RocofLimit(1.0)]
    criteria += [jg.SettledVoltage(), jg.WithinRideThrough("gen_*")]

    def margins(x):
        changed = system.set({"gen_*.stabiliser.K_T": x[0], "load_7_1.q": x[2]})
        sol = fault(changed, x[1], rtol=1e-9, atol=1e-9)
        return jnp.stack([criterion(sol).value for criterion in criteria])

    x, direction = np.array([5.0, 1.11, 1.0]), np.array([1.0, 0.02, 0.3])
    differences = (margins(x + 1e-2 * direction) - margins(x - 1e-2 * direction)) / 2e-2
    assert np.abs(differences).min() > 1e-4
    np.testing.assert_allclose(jax.jvp(margins, (x,), (direction,))[1], differences, rtol=1e-2)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: jg.Damping(3), "Give 3% as 0.03"),
        (lambda: jg.VoltageDip(0.7, -1), "duration=-1"),
        (lambda: jg.Damping()(voltages(TS)), "needs frequencies"),
        (lambda: jg.VoltageDip()(speeds(TS)), "needs the voltages"),
        (lambda: jg.VoltageDip(buses="bus_9")(voltages(TS)), "No bus whose voltage"),
        (lambda: jg.Synchronism()(speeds(TS)), "rotor_angle"),
        (lambda: jg.FrequencyLimit(59, signals="bus_*.frequency")(speeds(TS)), "when it is asked"),
    ],
)
def test_bad_criteria(make, message):
    with pytest.raises(ValueError, match=message):
        make()
