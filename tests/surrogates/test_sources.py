"""Surrogates of a system, of an ODE, of plain Python, and of another simulator's runs."""

import math
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.integrate import solve_ivp
from scipy.stats import qmc

import jaxgrid as jg

pytestmark = pytest.mark.xdist_group("surrogates")
TS, BOUNDS = np.linspace(0, 5, 51), {"decay": (0.5, 1.0), "speed": (1.0, 2.0)}
POINT, KEY = {"decay": 0.63, "speed": 1.42}, jax.random.key(0)


def ringing(p, ts=TS):
    x = [math.exp(-p["decay"] * t) * math.cos(p["speed"] * t) for t in ts]
    return jg.Solution(ts, {"x": x})


def robertson(t, y, k):
    slow, back, fast = k["k1"] * y[0], k["k3"] * y[1] * y[2], k["k2"] * y[1] ** 2
    return [back - slow, slow - back - fast, fast]


@pytest.mark.slow
def test_robertson_over_eight_decades():
    bounds = {name: (0.9 * k, 1.1 * k) for name, k in {"k1": 0.04, "k2": 3e7, "k3": 1e4}.items()}
    study = jg.Study.from_ode(robertson, [1, 0, 0], np.logspace(-4, 4, 81), bounds, start=0.0)
    surrogate = jg.CTESN.fit(study, key=KEY)
    k, ts = {"k1": 0.0435, "k2": 2.75e7, "k3": 1.07e4}, np.logspace(-4, 4, 100)
    options = {"t_eval": ts, "args": (k,), "rtol": 1e-8, "atol": 1e-13}
    expected = solve_ivp(robertson, (0, 1e4), [1, 0, 0], "Radau", **options).y
    errors = np.abs(surrogate(k, ts=ts)["*"] - expected).max(axis=1)
    assert len(surrogate.points["k1"]) == 80 and not surrogate.sensitivities
    assert (errors < 1e-3 * np.ptp(expected, axis=1)).all()


def test_an_ode_with_named_states_a_varied_start_and_a_blow_up():
    def rhs(t, y, p):
        return {"x": p["gain"] * y["x"] ** 2, "clock": 1.0}

    bounds = {"gain": (-1.0, 1.0), "start": (1.0, 2.0)}
    study = jg.Study.from_ode(rhs, lambda p: {"x": p["start"], "clock": 0.0}, TS, bounds)
    sol = study({"gain": -0.5, "start": 2.0})
    assert sol.names == ("x", "clock")
    np.testing.assert_allclose(sol["*"], [2 / (1 + TS), TS], atol=1e-7)
    with pytest.raises(jg.SimulationError, match=r"t = (0\.5|0\.49999)"):
        study({"gain": 1.0, "start": 2.0})
    assert not study({"gain": 1.0, "start": 2.0}, throw=False).ok


@pytest.mark.xdist_group("test_kundur")
@pytest.mark.slow
def test_a_system_in_a_line():
    system, trip = jg.cases.kundur().build(), [jg.TripGenerator("gen_2_1", at=1.0)]
    bounds = {"gen_*.H": (0.8, 1.2), "gen_1_1.governor.R": (0.5, 2.0)}
    study = jg.Study.from_system(system, TS, trip, bounds, relative=True, outputs="gen_*.speed")
    point = {"gen_*.H": 1.1, "gen_1_1.governor.R": 0.7}
    changes = {path: x * point[name] for name in point for path, x in system.get(name).items()}
    expected = jg.simulate(system.set(changes), TS, trip, outputs="gen_*.speed")
    np.testing.assert_allclose(study(point)["*"], expected["*"], atol=1e-10)
    surrogate = jg.CTESN.fit(study, 12, key=KEY, sensitivities=False)
    assert abs(jg.nadir(expected) - jg.nadir(study(study.nominal))) > 0.01
    assert jg.nadir(surrogate(point)) == pytest.approx(float(jg.nadir(expected)), abs=1e-3)
    for bad, message in [
        ({"gen_1_1.h": (1, 2)}, "gen_1_1.H"),
        ({"gen_*.H": (1, 2), "gen_1_1.H": (1, 2)}, "Keep one"),
        ({"gen_1_1.H": (2, 1)}, "low < high"),
    ]:
        with pytest.raises(ValueError, match=message):
            jg.Study.from_system(system, TS, trip, bad)


def test_plain_python_with_runs_that_raise():
    def fragile(p):
        if p["decay"] > 0.8 and p["speed"] > 1.7:
            raise OSError("no licence")
        return ringing(p)

    with pytest.warns(UserWarning, match=r"\d of 20 runs failed.*no licence"):
        surrogate = jg.CTESN.fit(jg.Study(fragile, BOUNDS), 20, key=KEY)
    assert len(surrogate._centres) + len(surrogate.failed["decay"]) == 20
    assert (surrogate.failed["decay"] > 0.8).all() and not surrogate.sensitivities
    np.testing.assert_allclose(surrogate(POINT)["x"], ringing(POINT)["x"], atol=1e-3)
    with pytest.raises(ValueError, match="forward derivatives"):
        jg.CTESN.fit(jg.Study(ringing, BOUNDS), key=KEY, sensitivities=True)


def test_a_bug_in_the_study_reaches_the_user():
    def buggy(p):
        return ringing(p if p["decay"] < 0.9 else {})

    with pytest.raises(KeyError, match="decay"):
        jg.CTESN.fit(jg.Study(buggy, BOUNDS), 20, key=KEY)


@pytest.mark.parametrize("fact", ["gen_1_1 trips", "event 0 is off"])
def test_runs_that_differ_in_what_is_held_fixed_are_refused(fact):
    def run(p):
        other = p["decay"] > 0.9
        changes = {"online": jnp.array([~other])}
        if fact != "gen_1_1 trips":
            changes = {"event_times": jnp.array([jnp.where(other, jnp.inf, 1.0)])}
        speed = {"gen_1_1.speed": 1 - 0.001 * p["decay"] * TS}
        return jg.Solution(TS, speed, machines=list(speed), **changes)

    with pytest.raises(ValueError, match=f"In some runs {fact}, and in others not"):
        jg.CTESN.fit(jg.Study(run, BOUNDS), 20, key=KEY)
    decays = jnp.linspace(0.5, 1, 6)
    with pytest.raises(ValueError, match=f"In some runs {fact}"):
        jg.CTESN.from_runs({"decay": decays}, [run({"decay": x}) for x in decays])


def test_a_fit_gives_back_its_runs_or_warns():
    """A jump makes the error between runs large, which is no reason to lose the runs themselves."""
    decays = np.linspace(0.5, 1, 12)
    runs = [ringing({"decay": x, "speed": 1 + 3 * (x > 0.7) + 2 * (x > 0.9)}) for x in decays]
    with warnings.catch_warnings(action="error"):
        surrogate = jg.CTESN.from_runs({"decay": decays}, runs)
    for decay, run in zip(decays, runs, strict=True):
        np.testing.assert_allclose(surrogate({"decay": decay})["x"], run["x"], atol=0.05)
    with pytest.warns(UserWarning, match="misses its own run at .* in 'x'"):
        jg.CTESN.from_runs({"decay": [*decays, 0.5 + 2e-6]}, [*runs, runs[-1]])


def test_a_study_that_fails_everywhere():
    study = jg.Study(lambda p: jg.Solution(TS, {"x": jnp.log(-p["decay"] - TS)}), BOUNDS)
    with pytest.raises(ValueError, match=r"nominal point.*not finite"):
        jg.CTESN.fit(study, key=KEY)


@pytest.fixture(scope="module")
def foreign():
    rng = np.random.default_rng(0)
    rows = qmc.scale(qmc.Halton(2, rng=rng).random(24), [0.5, 1], [1, 2])
    points = pd.DataFrame(rows, columns=list(BOUNDS))
    steps = [np.cumsum(rng.uniform(0.5, 1.5, rng.choice([80, 95, 110]))) for _ in rows]
    grids = [np.append(0, 5 * x / x[-1]) for x in steps]
    return points, [ringing(*pair) for pair in zip(points.to_dict("records"), grids, strict=True)]


def test_runs_of_another_simulator_at_uneven_times(foreign):
    surrogate = jg.CTESN.from_runs(*foreign, bounds=BOUNDS)
    assert surrogate.bounds == BOUNDS and len(surrogate.ts) == 111
    np.testing.assert_allclose(surrogate(POINT, ts=TS)["x"], ringing(POINT)["x"], atol=5e-4)


def test_unusable_runs_are_named_and_left_out(foreign):
    points, runs = foreign[0], list(foreign[1])
    runs[3] = ringing(POINT, TS[:20])
    runs[5] = jg.Solution(TS, {"x": TS * np.nan})
    runs[7] = jg.Solution(TS, {"y": TS})
    with pytest.warns(UserWarning, match=r"3 of 24.*spans 0 to 1.9 s.*not finite.*lacks.*'x'"):
        surrogate = jg.CTESN.from_runs(points, runs)
    np.testing.assert_array_equal(surrogate.failed["decay"], points["decay"][[3, 5, 7]])
    np.testing.assert_allclose(surrogate(POINT, ts=TS)["x"], ringing(POINT)["x"], atol=1e-3)
    with pytest.raises(ValueError, match="24 points and 23 runs"):
        jg.CTESN.from_runs(points, runs[1:])


def test_a_repeated_time_holds_a_jump(foreign):
    points, ts = foreign[0], np.array([0, 0.5, 1, 1, 1.5, 2])
    runs = [jg.Solution(ts, {"x": size * (np.arange(6) > 2)}) for size in points["decay"]]
    found = jg.CTESN.from_runs(points, runs)(POINT, ts=[0.9, 1.0, 1.01, 1.9])["x"]
    np.testing.assert_allclose(found, [0, 0, 0.63, 0.63], atol=1e-4)
