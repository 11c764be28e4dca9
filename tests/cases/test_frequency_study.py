"""The 14-bus study against a separate implementation, which used SUNDIALS IDA at 1e-10."""

import jax
import numpy as np
import pytest

import jaxgrid as jg
from jaxgrid.grid.assembly._system import start

pytestmark = pytest.mark.xdist_group("14 buses")
POINT = {"cig": 0.6, "gfm": 0.34}


@pytest.fixture(scope="module")
def study():
    return jg.cases.frequency_study(14)


@pytest.mark.parametrize(
    ("cig", "gfm", "metrics"),
    [
        (0.6, 0.34, (59.62817, -0.36134, 21.3)),
        (0.2, 0.17, (59.53484, -0.26778, 30.0)),
        (0.8, 0.15, (59.39211, -0.49963, 23.3)),
    ],
)
def test_traces_and_metrics(study, check_trace, cig, gfm, metrics):
    sol = study({"cig": cig, "gfm": gfm})
    check_trace(sol, 14, cig, gfm)
    np.testing.assert_allclose(
        [jg.nadir(sol), jg.rocof(sol), jg.settling_time(sol)], metrics, atol=2e-4
    )


def test_sizes_and_stiffness(study):
    system = study.system(POINT)
    assert (len(system.unknowns), len(system.differential), len(study.outputs)) == (262, 244, 47)
    eigenvalues = jg.modes(system).eigenvalues
    assert abs(eigenvalues[0]) < 1e-7 and eigenvalues[1].real < 0
    sizes = np.abs(eigenvalues[1:])
    assert sizes.max() / sizes.min() == pytest.approx(6.15e6, rel=0.01)


def test_least_damped_mode(study):
    modes = jg.modes(study.system({"cig": 0.8, "gfm": 0.25}))
    assert modes.damping.min() == pytest.approx(0.01, abs=0.002)
    assert modes.frequency[modes.damping.argmin()] == pytest.approx(15869 / 2 / np.pi, rel=0.01)


@pytest.mark.parametrize("point", [POINT, {"cig": 0.1, "gfm": 0.1}])
def test_initial_values(study, point):
    system = study.system(point)
    flow, buses = jg.power_flow(system), np.array([1, 2, 3, 6, 8, 14]) - 1
    np.testing.assert_allclose(
        flow.magnitude[buses], [1.05, 1.04, 1.01, 1.06, 1.06, 1.009383], atol=1e-6
    )
    angles = np.degrees(flow.angle[buses])
    np.testing.assert_allclose(angles, [0, -0.2523, -2.8753, -0.6084, 5.4613, -2.8471], atol=1e-4)
    np.testing.assert_allclose([flow.p[0], flow.q[0]], [0.255703, 0.175122], atol=1e-6)

    values = dict(zip(system._layout.unknown_names, start(system).y, strict=True))
    values |= system.get("gen_*.v_ref", "gen_*.p_ref", "gen_*.q_ref")
    machines = {
        "1_1": (0.531886, 2.107565, 1.060538),
        "2_1": (0.796267, 1.890947, 1.049455),
        "2_Trip": (0.728402, 1.765611, 1.048828),
        "3_1": (0.819553, 1.831922, 1.019160),
        "6_1": (0.764032, 1.902282, 1.069511),
        "8_1": (0.821433, 2.004301, 1.070022),
    }
    inverters = {
        "2_gfm": (0.808051, 0.264175, 1.144133),
        "3_gfm": (0.808283, 0.204081, 1.095202),
        "6_gfm": (0.807867, 0.277337, 1.166862),
        "8_gfm": (0.808166, 0.367085, 1.197234),
    }
    for table, names in (
        (machines, ("shaft.delta", "exciter.vf", "v_ref")),
        (inverters, ("p_ref", "q_ref", "v_ref")),
    ):
        found = [[values[f"gen_{unit}.{name}"] for name in names] for unit in table]
        np.testing.assert_allclose(found, list(table.values()), atol=1e-6)


def run(study, system, events, **options):
    options |= {"outputs": study.outputs, "frame": "gen_1_1"}
    return jg.simulate(system, study.ts, events, **options)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"gen_*.H": 2.5},
        {"gen_*.governor.R": 0.05, "gen_*.outer.Rp": 0.03},
        {"branch_2_4_1.x": 0.3, "branch_1_2_1.b": 0.1},
    ],
)
def test_nothing_moves_without_an_event(study, changes):
    sol = run(study, study.system(POINT).set(changes), [jg.TripGenerator("gen_2_Trip", np.inf)])
    assert np.ptp(sol["*"], axis=1).max() < 1e-9
    assert jg.nadir(sol) == pytest.approx(60, abs=1e-9)


@pytest.mark.slow
def test_nadir_gradient_matches_central_differences(study, documented):
    paths = ("gen_3_1.H", "gen_6_1.governor.R", "gen_2_gfm.outer.Rp", "branch_2_4_1.x")
    values = POINT | study.system(POINT).get(*paths)

    def nadir(x, **options):
        cig, gfm, *rest = x
        system = study.system({"cig": cig, "gfm": gfm}).set(dict(zip(paths, rest, strict=True)))
        return jg.nadir(run(study, system, study.events, **options))

    x, tight = np.array(list(values.values())), {"rtol": 1e-10, "atol": 1e-10}
    expected = np.array([nadir(x + d, **tight) - nadir(x - d, **tight) for d in np.diag(2e-3 * x)])
    expected /= 4e-3 * x
    droops = ["A governor's droop, and an inverter's"] * 2
    rows = ["`cig`", "`gfm`", "An inertia", *droops, "A line's reactance"]
    for mode in (jax.grad, jax.jacfwd):
        found = jax.jit(mode(nadir))(x)
        print(dict(zip(values, np.abs(found / expected - 1).tolist(), strict=True)))
        assert np.all(100 * np.abs(found / expected - 1) < [documented(row) for row in rows])


@pytest.mark.slow
def test_surrogate_of_the_study(study):
    """Its training runs, a vmapped batch, equal single runs; between them it errs by a few mHz."""
    surrogate = jg.CTESN.fit(study, samples=20, key=jax.random.key(0), method="paper")
    for i in (0, 3, 11):
        point = {name: values[i] for name, values in surrogate.points.items()}
        single = study(point, ts=surrogate.grid)["*"]
        np.testing.assert_allclose(surrogate(point, ts=surrogate.grid)["*"], single, atol=1e-8)
    sol, predicted = study(POINT), surrogate(POINT)
    assert predicted.names == sol.names and predicted.ok
    assert 60 * np.abs(predicted["gen_*.speed"] - sol["gen_*.speed"]).max() < 0.01
    assert jg.settling_time(predicted) == pytest.approx(float(jg.settling_time(sol)), abs=1.0)


def test_bad_input(study):
    with pytest.raises(ValueError, match="no study of 20 buses"):
        jg.cases.frequency_study(20)
    with pytest.raises(ValueError, match=r"'gmf'.*'gfm'"):
        study({"cig": 0.5, "gmf": 0.2})
    with pytest.raises(ValueError, match="'cig' is 60"):
        study({"cig": 60, "gfm": 0.2})
