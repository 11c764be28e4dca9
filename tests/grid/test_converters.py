"""A solar plant on Kundur's system: bolted faults, islands, rate limits, and runs that fail."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgrid as jg

TS = np.arange(301) / 100
NEVER = np.inf


@pytest.fixture(scope="module")
def case(reference_dir):
    folder = reference_dir / "made" / "solar"
    return jg.read(folder / "case.raw", folder / "case.dyr")


@pytest.fixture(scope="module")
def system(case):
    return case.build()


def run(system, bus=None, branch=None, unit=None, clear=1.15, x=1e-4, reclose=NEVER, **options):
    """All runs have the same kinds of event, and so share one program."""
    events = [
        jg.BusFault(bus or "bus_1", 1.0 if bus else NEVER, clear, x=x),
        jg.TripBranch(branch or "branch_5_6_1", 1.0 if branch else NEVER, reclose),
        jg.TripGenerator(unit or "gen_1_1", 1.0 if unit else NEVER),
    ]
    return jg.simulate(system, TS, events, max_angle=2 * np.pi, **{"throw": False} | options)


@pytest.mark.long
def test_every_bolted_fault_and_every_trip_has_an_answer(case, system):
    runs = [{"bus": bus.name, "clear": clear} for bus in case.buses for clear in (1.05, 1.15)]
    runs += [{"branch": b.name} for b in case.branches] + [
        {"unit": g.name} for g in case.generators
    ]
    reasons = {str(options): run(system, **options).reason for options in runs}
    assert len(reasons) == 42 and not any(reasons.values())


def test_the_plant_feeds_a_bolted_fault_and_recovers(system):
    sol = run(system, "bus_8", throw=True)
    v, p, q = (
        np.asarray(sol[name])
        for name in ("bus_13.voltage_magnitude", "gen_13_1.active_power", "gen_13_1.reactive_power")
    )
    assert sol["bus_8.voltage_magnitude"][110] < 0.01 and 0.01 < v[110] < 0.3
    assert abs(p[110]) < 0.05 and q[110] > 0 and p[-1] == pytest.approx(p[0], rel=0.02)


def test_an_island_of_followers_goes_dark_and_stays_off(system):
    opened, tripped = run(system, branch="branch_13_8_1", reclose=2.0), run(system, unit="gen_13_1")
    assert opened.ok and not opened["gen_13_1.active_power"][101:].any()
    voltage = opened["bus_13.voltage_magnitude"]
    assert voltage[101:201].max() < 1e-6 and voltage[201:].min() > 0.8
    np.testing.assert_allclose(opened["gen_*.speed"], tripped["gen_*.speed"], atol=1e-5)
    assert jg.nadir(opened) < 59.9


def test_a_rate_limit_of_zero_is_off(system):
    def most(up, down):
        limits = {"gen_13_1.converter.Iqrmax": up, "gen_13_1.converter.Iqrmin": down}
        sol = run(system.set(limits), "bus_8", x=0.05, throw=True)
        return np.ptp(sol["gen_13_1.converter.iq"])

    assert most(0, 0) == pytest.approx(most(np.inf, -np.inf), abs=1e-9)
    assert most(0, 0) > 0.4 > 0.25 > most(0.1, -0.1)


def test_a_battery_charges_and_rides_through_a_fault(case):
    lowest = {"gen_13_1.control.PMIN": -1.0, "gen_13_1.plant.Pmin": -1.0}
    system = case.set({"gen_13_1.p": -1.0, **lowest}).build(limits="widen")
    power = np.asarray(run(system, "bus_8", clear=1.05, throw=True)["gen_13_1.active_power"])
    np.testing.assert_allclose(power[:101], -1, atol=1e-7)
    assert power[103] > -0.05 and power[-1] == pytest.approx(-1, abs=0.03)


def test_a_run_that_cannot_start_is_the_worst_and_says_why(system):
    stranded = system.set({"gen_1_1.p": 1.7 * system.get("gen_1_1.p")["gen_1_1.p"]})
    sol = run(stranded)
    assert (jg.nadir(sol), jg.rocof(sol), jg.settling_time(sol)) == (0, -600, 3)
    assert not sol.ok and "not ok: the run cannot start, because" in sol.summary()
    assert "parameter is out of range" in run(system.set({"gen_1_1.H": -1})).reason
    assert "no power flow" in run(system.set({"load_7_1.p": 500})).reason
    both = jax.tree.map(lambda *x: jnp.stack(x), run(system), sol)
    assert "1 not ok, first scenario 1: the run cannot start" in both.summary()


def test_a_stack_of_systems_is_set_member_by_member(system):
    stack = jax.tree.map(lambda *x: jnp.stack(x), system, system.set({"gen_2_1.H": 3.0}))
    changed = stack.set({"gen_1_1.H": 9.0, "gen_*.governor.R": np.array([0.03, 0.04])})
    for i, (inertia, droop) in enumerate([(6.5, 0.03), (3.0, 0.04)]):
        alone = system.set({"gen_1_1.H": 9.0, "gen_2_1.H": inertia, "gen_*.governor.R": droop})
        np.testing.assert_array_equal(jax.tree.leaves(changed)[0][i], jax.tree.leaves(alone)[0])
    assert changed.get("gen_2_1.H")["gen_2_1.H"].tolist() == [6.5, 3.0]
    with pytest.raises(ValueError, match=r"has shape \(2,\), but was given \(3,\)"):
        stack.set({"gen_1_1.H": np.ones(3)})
    with pytest.raises(ValueError, match=r"stack of shape \(2,\).*jax.vmap"):
        jg.simulate(stack, TS)
