"""Faults, trips and zero time constants on the built-in two-area system."""

import runpy

import jax
import numpy as np
import pytest

import jaxgrid as jg

TS, NEVER = np.arange(2001) / 100, np.inf
TIME_CONSTANTS = ("exciter.TE", "governor.T1", "machine.Tq2")
OUTPUTS = ["gen_*.speed", "gen_*.rotor_angle", "bus_*.voltage_magnitude", "branch_7_8_*"]


@pytest.fixture(scope="module")
def system():
    return jg.cases.kundur().build()


def run(system, bus="bus_7", fault=NEVER, clear=1.1, trip=NEVER, reclose=NEVER, **options):
    events = [
        jg.BusFault(bus, at=fault, clear=clear, x=0.0),
        jg.TripBranch("branch_8_7_2", at=trip, reclose=reclose),
    ]
    return jg.simulate(system, TS, events, outputs=OUTPUTS, **options)


def test_the_network_is_the_published_one(system, reference_dir):
    stored = jg.read(reference_dir / "psse" / "fault_kundur" / "case.raw").buses
    expected = [bus.voltage * np.exp(1j * bus.angle) for bus in stored]
    np.testing.assert_allclose(jg.power_flow(system).voltage, expected, atol=3e-5)


@pytest.mark.parametrize("bus", [f"bus_{n}" for n in range(1, 12)])
def test_a_bolted_fault_clears(system, bus):
    sol = run(system, bus, fault=1.0)
    assert sol[f"{bus}.voltage_magnitude"][101:111].max() < 1e-5
    for name in ("gen_*.speed", "bus_*.voltage_magnitude"):
        assert np.ptp(sol[name]) > 3e-3
        np.testing.assert_allclose(sol[name][:, -1], sol[name][:, 0], atol=0.01)
    assert np.ptp(sol["gen_*.rotor_angle"], axis=0).max() < np.pi / 2


def test_a_line_carries_nothing_until_it_recloses(system):
    sol = run(system, trip=1.0, reclose=1.5)
    kept, opened = sol["branch_7_8_*.active_power"]
    assert not opened[101:151].any() and kept[101:151].min() > 1.3 * kept[0]
    np.testing.assert_allclose(opened[151:], kept[151:], atol=1e-9)
    np.testing.assert_allclose(opened[-1], opened[0], atol=0.01)


def test_time_constants_of_zero_and_of_a_microsecond_agree(system):
    """Units 1 and 3 keep theirs, so one model holds both kinds."""
    paths = [f"gen_{n}_1.{name}" for n in (2, 4) for name in TIME_CONSTANTS]
    zero, tiny = (system.set(dict.fromkeys(paths, T)) for T in (0.0, 1e-6))
    assert len(zero.differential) == len(tiny.differential) - 6
    speeds = [run(s, fault=1.0)["gen_*.speed"] for s in (zero, tiny, system)]
    np.testing.assert_allclose(speeds[0], speeds[1], atol=1e-6)
    assert np.abs(speeds[0] - speeds[2]).max() > 1e-4
    slow, other = (jg.modes(s).eigenvalues for s in (zero, tiny))
    assert np.abs(slow[:, None] - other).min(axis=1).max() < 0.01


@pytest.mark.parametrize("T", [0.0, 1e-6, 0.02])
def test_gradients_through_a_fault_with_limits_reached(system, T):
    system = system.set({f"gen_2_1.{name}": T for name in TIME_CONSTANTS})

    def swing(params, **options):
        values = {path: x for path, x in params.items() if path != "clear"}
        sol = run(system.set(values), fault=1.0, clear=params["clear"], **options)
        return 1e3 * (sol["gen_1_1.speed"] - sol["gen_3_1.speed"])[150:400].var() ** 0.5

    params = system.get("gen_2_1.*") | {"clear": jax.numpy.array(1.105)}
    gradient, fine = (jax.grad(swing)(params, rtol=tol, atol=tol) for tol in (5e-7, 1e-9))
    assert np.isfinite(list(gradient.values())).all()
    for path in ("clear", "gen_2_1.H", "gen_2_1.exciter.EMAX", "gen_2_1.stabiliser.HLIM"):
        step = 1e-3 * params[path]
        up, down = (
            swing(params | {path: params[path] + d}, rtol=1e-9, atol=1e-9) for d in (step, -step)
        )
        expected = (up - down) / (2 * step)
        np.testing.assert_allclose(fine[path], expected, 0.005, err_msg=path)
        # A step places a limiter's corner only roughly, which the slope in that limit feels.
        allowed = 0.025 if path.endswith(("EMAX", "HLIM")) else 0.01
        np.testing.assert_allclose(gradient[path], expected, allowed, err_msg=path)


def test_gradients_in_the_times_of_events(system):
    def swing(times):
        sol = run(system, "bus_8", **times, rtol=1e-9, atol=1e-9)
        return 1e3 * (sol["gen_1_1.speed"] - sol["gen_3_1.speed"])[170:400].var() ** 0.5

    times = {"fault": 1.003, "clear": 1.105, "trip": 1.117, "reclose": 1.604}
    gradient = jax.grad(swing)(times)
    for name, t in times.items():
        up, down = (swing(times | {name: t + d}) for d in (1e-4, -1e-4))
        assert abs(gradient[name]) > 1e-2
        np.testing.assert_allclose(gradient[name], (up - down) / 2e-4, 0.01, err_msg=name)


def test_a_changed_case_builds_the_changed_system(system):
    case, params = jg.cases.kundur(), {"gen_*.H": 5.0, "gen_2_1.exciter.K": 150.0, "load_7_1.p": 9}
    assert case.set(params).build().get() == system.set(params).get() != system.get()
    opened = case.set({"branch_7_8_1.in_service": False}).branches
    assert [branch.name for branch in opened if not branch.in_service] == ["branch_7_8_1"]
    with pytest.raises(ValueError, match="must be real"):
        case.set({"gen_1_1.H": "5"})


def test_a_run_that_is_too_large_is_refused_at_once(system):
    with pytest.raises(ValueError, match=r"need \d+ GB, and the limit is 16"):
        jg.simulate(system, np.linspace(0, 1, 10**7))
    with pytest.raises(ValueError, match="`max_steps` is"):
        run(system, max_steps=10**12)


def test_a_unit_outside_a_limit_is_reported_or_the_limit_widened(system):
    tight = {"gen_1_1.governor.VMAX": 0.7, "gen_4_1.exciter.EMAX": 1.5}
    with pytest.raises(ValueError, match=r"(?s)2 units.*VMAX = 0.7.*EMAX = 1.5.*widen"):
        run(system.set(tight))
    sol = run(jg.cases.kundur().build(limits="widen").set(tight))
    assert np.ptp(sol["*"], axis=1).max() < 1e-9


@pytest.mark.parametrize(
    ("event", "message"),
    [
        (jg.BusFault("bus_12", at=1), "No bus in service matches 'bus_12'"),
        (jg.BusFault("bus_7", at=1, clear=0.1), "not its duration"),
        (jg.BusFault("bus_7", at=1, r=-1), "r zero or more"),
        (jg.TripBranch("branch_7_8_3", at=1), "Did you mean"),
        (jg.TripBranch(0, at=1), "no branch's"),
        (jg.TripGenerator("bus_1", at=1), "No generator in service"),
    ],
)
def test_bad_events(system, event, message):
    with pytest.raises(ValueError, match=message):
        jg.simulate(system, TS, [event])


def test_the_example(root, tmp_path, capsys):
    main = runpy.run_path(str(root / "examples" / "simulate_psse.py"))["main"]
    main(["--output", str(tmp_path), "--trip", "gen_2_1"])
    printed = capsys.readouterr().out
    for line in ("4 STAB1", "bus_8 0.9486", "machines tripped: gen_2_1", "frequency: 59."):
        assert line in printed
    assert {path.name for path in tmp_path.iterdir()} == {"simulation.csv", "simulation.png"}
    with pytest.raises(SystemExit):
        main([str(tmp_path / "none.raw"), "none.dyr"])
    assert "none.raw" in capsys.readouterr().err
