"""Events, batches and failures on a small grid. Every run has one trip and one step."""

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgrid as jg

pytestmark = pytest.mark.xdist_group("small grid")
TS = np.arange(601) / 10
NEVER = np.inf


def run(system, trip=NEVER, unit="gen_2_2", path="load_4_1.p", by=0.1, at=NEVER, **options):
    events = [jg.TripGenerator(unit, at=trip), jg.Step(path, by=by, at=at)]
    return jg.simulate(system, TS, events, **options)


def test_a_trip_settles_where_the_droops_put_it(system):
    sol = run(system, trip=1.0)
    slip = 1 - float(sol["gen_1_1.speed"][-1])
    picked_up = np.diff(sol[["gen_1_1.active_power", "gen_2_1.active_power"]][:, [0, -1]])[:, 0]
    assert slip > 1e-3
    np.testing.assert_allclose(picked_up, np.array([2, 1]) * (1 / 0.05 + 2) * slip, rtol=1e-4)
    # Angles are in the nominal frame, so they fall at the slip.
    for name in ("gen_1_1.rotor_angle", "bus_4.voltage_angle"):
        assert np.diff(sol[name])[-1] == pytest.approx(-0.1 * 120 * np.pi * slip, rel=1e-4)


def test_a_tripped_unit_reads_zero_after_the_event_and_enters_no_metric(system):
    sol = run(system, trip=1.0)
    assert sol["gen_2_2.active_power"][10] == pytest.approx(0.1)
    assert not sol["gen_2_2.*"][:, 11:].any()
    assert sol.online.tolist() == [True, True, False]
    assert jg.nadir(sol) == 60 * sol[["gen_1_1.speed", "gen_2_1.speed"]].min() > 59


def test_power_balances_at_a_bus_throughout(system):
    sol = run(system, trip=1.0, at=3.0)
    leaving = sol["branch_1_*.active_power"].sum(axis=0)
    np.testing.assert_allclose(sol["gen_1_1.active_power"], leaving, atol=1e-4)
    demand = (
        np.where(TS > 3, 1.6, 1.5)
        * (sol["bus_4.voltage_magnitude"] / jg.power_flow(system).magnitude[3]) ** 2
    )
    np.testing.assert_allclose(sol["load_4_1.active_power"], demand, rtol=1e-10)


@pytest.mark.parametrize("at", [0.0, 0.3])
def test_a_sample_at_an_event_is_from_before_it(system, at):
    voltage = run(system, at=at)["bus_4.voltage_magnitude"]
    i = round(10 * at)
    assert abs(voltage[i] - jg.power_flow(system).magnitude[3]) < 1e-9
    assert voltage[i + 1] < voltage[i] - 1e-3


def test_simultaneous_events_both_happen(system):
    together, apart = (run(system, trip=1.0, at=t)["gen_1_1.speed"] for t in (1.0, 1.0 + 1e-7))
    np.testing.assert_allclose(together, apart, atol=1e-6)
    assert together[-1] < run(system, trip=1.0)["gen_1_1.speed"][-1] - 1e-3


def test_a_regulator_stops_at_its_limit(system):
    sol = run(system.set({"gen_2_1.exciter.vr_max": 2.2}), path="gen_2_1.v_ref", by=0.2, at=1.0)
    assert sol["gen_2_1.exciter.r1"].max() == pytest.approx(2.2, abs=1e-5)
    assert sol["gen_2_1.field_voltage"][-1] == pytest.approx(2.2, abs=1e-5)


def test_a_time_constant_of_zero_is_just_a_value(system):
    zero, tiny = (system.set({"gen_*.governor.Ts": T}) for T in (0.0, 1e-7))
    assert len(zero.differential) == len(tiny.differential) - 3
    speeds = [run(s, trip=1.0)["gen_1_1.speed"] for s in (zero, tiny, system)]
    np.testing.assert_allclose(speeds[0], speeds[1], atol=1e-6)
    assert np.abs(speeds[0] - speeds[2]).max() > 3e-5


def test_new_values_times_targets_and_tolerances_compile_nothing(system, caplog):
    run(system.set({"gen_1_1.H": 4.0}), trip=1.0)
    with jax.log_compiles():
        run(system.set({"gen_2_1.D": 1.0}), 2, "gen_2_1", "gen_1_1.p_ref", 0.2, 5.0, rtol=1e-5)
        assert caplog.text.count("Compiling") == 0
        jax.jit(lambda x: x + 1)(1.0)
        assert caplog.text.count("Compiling") == 1


@pytest.mark.long
def test_a_batch_and_its_gradient_survive_failed_members(system):
    """Member 1 has no power flow, member 2 a NaN, and member 3 an index that is no generator's."""
    loads, inertias = jnp.array([1.5, 40, 1.5, 1.5, 1.4]), jnp.array([5, 5, jnp.nan, 5, 3])
    units = jnp.array([2, 2, 2, 7, 1])

    def member(shared, load, H, unit, **options):
        params = {"gen_*.governor.R": shared[0], "load_4_1.p": load, "gen_1_1.H": H}
        return run(system.set(params), shared[1], unit, **options)

    def loss(sol):
        return jnp.sum(jnp.where(sol.ok, jg.nadir(sol) + 60 * sol["gen_1_1.speed"][..., 20], 0))

    def batch(shared):
        sol = jax.vmap(lambda *x: member(shared, *x, throw=False))(loads, inertias, units)
        return loss(sol), sol

    def singles(shared, **options):
        return [member(shared, loads[i], inertias[i], units[i], **options) for i in (0, 4)]

    shared = jnp.array([0.05, 1.03])  # A droop, and the time of the trip.
    gradient, sol = jax.jit(jax.grad(batch, has_aux=True))(shared)
    assert sol.ok.tolist() == [True, False, False, False, True]
    assert np.isfinite(sol["*"]).all()
    alone, _ = jax.vjp(
        lambda shared: [s["*"] for s in singles(shared)], shared
    )  # On the same steps.
    np.testing.assert_allclose(sol["*"][::4], alone, atol=1e-8)
    for found, step in zip(gradient, 1e-4 * np.eye(2), strict=True):
        up, down = (
            sum(map(loss, singles(shared + d, rtol=1e-10, atol=1e-10))) for d in (step, -step)
        )
        np.testing.assert_allclose(found, (up - down) / 2e-4, rtol=5e-3)


def test_a_run_that_fails_gives_the_time_and_the_device(system):
    runaway = system.set({"gen_2_1.D": -3e3})
    with pytest.raises(jg.SimulationError, match=r"stopped at t = 1\.\d+ s.*'(gen|bus)_\d"):
        run(runaway, trip=1.0)
    sol = run(runaway, trip=1.0, throw=False)
    assert not sol.ok and np.isfinite(sol["*"]).all()
    np.testing.assert_array_equal(sol["*"][:, -1], sol["*"][:, 30])


def test_a_failure_under_jit_keeps_its_message(system):
    set_point = jax.jit(lambda p: system.set({"gen_2_2.p": p}).get("gen_2_2.p_ref"))
    assert set_point(0.2)["gen_2_2.p_ref"] == pytest.approx(1.0)
    with pytest.raises(Exception, match=r"above gen_2_2\.governor\.p_max"):
        jax.block_until_ready(set_point(0.3))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"unit": "gen_3_1"}, r"No generator in service matches 'gen_3_1'"),
        ({"unit": "gen_2_*"}, r"is a pattern"),
        ({"unit": 3}, r"no generator's"),
        ({"path": "gen_1_1.vref"}, r"Did you mean 'gen_1_1.v_ref'"),
        ({"path": "gen_1_1.H"}, r"that an event can step"),
        ({"trip": -1.0}, r"due at -1.0 s"),
        ({"by": np.nan}, r"must be finite"),
        ({"outputs": "gen_1_1.sped"}, r"Did you mean 'gen_1_1.speed'"),
        ({"atol": 0}, r"`atol` is 0"),
        ({"solver": diffrax.Kvaerno5()}, r"has no mass matrix"),
    ],
)
def test_bad_arguments(system, options, message):
    with pytest.raises(ValueError, match=message):
        run(system, **options)


@pytest.mark.parametrize("ts", [[], [0, 2, 1], [0, np.nan], 5.0])
def test_bad_times(system, ts):
    with pytest.raises(ValueError, match="`ts` must"):
        jg.simulate(system, ts)


def test_arrays_from_outside_a_trace_serve_as_numbers_inside_it():
    system = jg.cases.kundur().build()
    ts, at, small, window, unit = map(jnp.asarray, (np.arange(51) / 10, 1.0, 1e-3, 0.2, 1))
    fault = jg.BusFault("bus_7", at, at + window, r=small, x=small)
    events = [fault, jg.TripGenerator(unit, at), jg.Step("gen_1_1.v_ref", by=small, at=at)]

    def metrics(system):
        sol = jg.simulate(system, ts, events, rtol=small, atol=small, max_step=window)
        return jg.rocof(sol, window=window) + jg.settling_time(sol, band=small)

    assert jax.eval_shape(metrics, system).shape == ()
