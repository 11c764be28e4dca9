"""A run that goes on from another, and one that is stepped, are one long run."""

import json
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from scipy.sparse import csc_array

import jaxgrid as jg
from jaxgrid.gym import GridEnv

TS = np.arange(121) / 20
OUTPUTS = ["gen_*.speed", "gen_1_1.exciter.r1", "bus_4.voltage_*", "gen_1_1.rotor_angle"]
OPTIONS = {"outputs": OUTPUTS, "rtol": 1e-9, "atol": 1e-9}


def events(size=0.4, clear=2.06):
    """The fault is still on at 2 s, the step is due just then, and the line closes much later."""
    return [
        jg.TripGenerator("gen_2_2", at=0.5),
        jg.TripBranch("branch_1_2_1", at=1.0, reclose=4.5),
        jg.BusFault("bus_3", at=1.95, clear=clear, x=0.05),
        jg.Step("load_4_1.p", by=size, at=2.0),
    ]


def part(system, i, listed, initial=None, **options):
    """Return the `i`-th third of the run."""
    ts = TS[40 * i : 40 * i + 41]
    return jg.simulate(system, ts, listed, initial=initial, **OPTIONS | options)


@pytest.fixture(scope="module")
def limited(system):
    return system.set({"gen_1_1.exciter.vr_max": 2.5})


@pytest.fixture(scope="module")
def whole(limited):
    """Each third's samples, from runs that all start at 0 s."""
    return [part(limited, i, events(), start=0.0) for i in range(3)]


def assert_same(found, expected):
    np.testing.assert_allclose(found["*"], expected["*"], rtol=0, atol=2e-6)
    np.testing.assert_array_equal(found.online, expected.online)


@pytest.mark.parametrize("again", [events(), []], ids=["the same list", "no list"])
def test_runs_in_a_row_are_one_long_run(limited, whole, again):
    assert whole[0]["gen_1_1.exciter.r1"][-1] == pytest.approx(2.5), "It is cut on a limit."
    assert whole[2]["bus_4.voltage_angle"].min() < -2 * np.pi
    sol = whole[0]
    for i in (1, 2):
        sol = part(limited, i, again, sol.final)
        assert_same(sol, whole[i])
    assert repr(sol.final) == f"State({len(limited.unknowns)} unknowns at 6 s, ok)"


def test_a_saved_state_resumes_whatever_the_order_of_its_names(limited, whole, tmp_path):
    jg.save(path := tmp_path / "state.npz", whole[0].final)
    assert_same(part(limited, 1, [], jg.load(path)), whole[1])
    arrays = dict(np.load(path))
    header = json.loads(arrays["jaxgrid"].item())
    header |= {key: header[key][::-1] for key in ("unknowns", "values")}
    arrays |= {f"memory.{key}": arrays[f"memory.{key}"][::-1] for key in ("y", "origin", "varying")}
    arrays["memory.agenda.target"] = len(header["values"]) - 1 - arrays["memory.agenda.target"]
    np.savez(path, **arrays | {"jaxgrid": json.dumps(header)})
    assert_same(part(limited, 1, [], jg.load(path)), whole[1])


def test_a_state_of_format_1_resumes(limited, whole, root):
    assert_same(part(limited, 1, [], jg.load(root / "tests/data/state_format_1.npz")), whole[1])


def test_a_new_load_acts_as_a_step_and_set_points_stay(limited, whole):
    changed = limited.set({"load_4_1.p": 1.6, "gen_2_1.p": 0.3})
    stepped = [*events()[:3], jg.Step("load_4_1.p", by=0.1, at=2.0 + 1e-9)]
    found, expected = (
        part(changed, 1, [], whole[0].final),
        part(limited, 1, stepped, whole[0].final),
    )
    np.testing.assert_allclose(found["*"][:, 1:], expected["*"][:, 1:], atol=2e-6)
    assert abs(found["gen_1_1.speed"] - whole[1]["gen_1_1.speed"]).max() > 1e-4


def test_what_cannot_go_on_is_refused(case, limited, whole):
    state = whole[0].final
    failed = part(limited, 0, events(), max_step=1e-9, throw=False).final
    earlier = [*events()[:3], jg.Step("load_4_1.p", by=0.1, at=1.0)]
    other = case.set({"gen_2_2.in_service": False}).build()
    for arguments, message in [
        ((limited, 0, events(), state), "starts before the time of the initial state"),
        ((limited, 1, earlier, state), r"events\[3\] is due before"),
        ((limited, 1, events(clear=2.1), state), r"events\[2\].*only unchanged"),
        ((limited, 1, events(), failed), "ended early"),
        ((other, 1, [], state), "another grid. The system has no 'gen_2_2"),
        ((limited, 1, [], whole[0]), "sol.final"),
        ((limited, 1, [], jax.tree.map(lambda x: x[None], state)), "vmap"),
    ]:
        with pytest.raises(ValueError, match=message):
            part(*arguments)
    sol = part(limited, 1, events(), failed, throw=False)
    assert not sol.ok and not sol.final.ok and "initial state" in sol.reason


@pytest.mark.slow
def test_the_gradient_passes_from_run_to_run(limited):
    """In an inertia, the load, a step that is carried over, and the end of a fault that is."""

    def loss(x, cut):
        system = limited.set({"gen_1_1.H": x[0], "load_4_1.p": x[1]})
        if cut:
            sol = part(system, 1, events(*x[2:]), part(system, 0, events(*x[2:])).final)
        else:
            sol = part(system, 1, events(*x[2:]), start=0.0)
        return 1e3 * sol["gen_1_1.speed"][-9] + sol["bus_4.voltage_angle"][-1]

    x = np.array([5.0, 1.5, 0.4, 2.06])
    expected = [(loss(x + d, False) - loss(x - d, False)) / 2e-4 for d in 1e-4 * np.eye(4)]
    for cut in (True, False):
        np.testing.assert_allclose(jax.grad(loss)(x, cut), expected, rtol=1e-3)


def test_a_run_in_which_nothing_moves_has_the_right_derivative(limited):
    """At the default tolerance, and also when the run goes on in another."""

    def loss(size, tolerance):
        quiet = [
            jg.TripGenerator("gen_2_2", at=np.inf),
            jg.TripBranch("branch_1_2_1", at=np.inf),
            jg.BusFault("bus_3", at=np.inf),
            jg.Step("load_4_1.p", by=size, at=1.0),
        ]
        first = part(limited, 0, quiet, rtol=tolerance, atol=tolerance)
        second = part(limited, 1, quiet, first.final, rtol=tolerance, atol=tolerance)
        return jnp.array([x["gen_1_1.speed"][30] - x["gen_2_1.speed"][30] for x in (first, second)])

    expected = (loss(1e-3, 1e-12) - loss(-1e-3, 1e-12)) / 2e-3
    found = [jax.grad(lambda size, i=i: loss(size, 5e-7)[i])(0.0) for i in (0, 1)]
    np.testing.assert_allclose(found, expected, rtol=1e-3)


def test_the_equations_are_those_that_a_run_solves(limited, whole):
    rest = limited.equations()
    assert set(rest.names) == {*limited.unknowns, "frame.angle", "frame.speed"}
    assert abs(rest.f(0.0, rest.y0)).max() < 1e-10
    assert rest.mass[rest.names.index("gen_1_1.shaft.omega")] == 10
    assert rest.upper[rest.names.index("gen_1_1.exciter.r1")] == 2.5

    # At 4 s a unit and a line are out. Its slopes are those of the run across that time.
    eq = limited.equations(whole[1].final)
    around = jg.simulate(limited, 4 + 1e-3 * np.arange(-20, 21), events(), start=0.0, **OPTIONS)
    rates, i = jax.jit(eq.f)(4.0, eq.y0), eq.names.index("gen_1_1.shaft.omega")
    slope = np.gradient(around["gen_1_1.speed"], 1e-3)[20]
    assert abs(slope) > 1e-4 and rates[i] / eq.mass[i] == pytest.approx(slope, rel=1e-4)
    assert abs(rates[eq.mass == 0]).max() < 1e-7
    assert rates[eq.names.index("gen_2_2.shaft.omega")] == 0

    pattern = eq.sparsity
    jacobian = csc_array((eq.jacobian(0.0, eq.y0), pattern.indices, pattern.indptr)).toarray()
    np.testing.assert_allclose(jacobian, jax.jacfwd(eq.f, 1)(0.0, eq.y0), atol=1e-9)
    assert pattern.nnz < 0.2 * len(eq.y0) ** 2

    def row(R):
        return limited.set({"gen_1_1.governor.R": R}).equations().f(0.0, eq.y0) @ np.cos(eq.y0)

    expected = float(row(0.05 + 1e-6) - row(0.05 - 1e-6)) / 2e-6
    assert abs(expected) > 0.1 and jax.grad(row)(0.05) == pytest.approx(expected, rel=1e-6)
    with pytest.raises(ValueError, match="vmap"):
        eq.f(0.0, eq.y0[:-1])


@pytest.fixture(scope="module")
def stepper(limited):
    options = {"rtol": 1e-9, "atol": 1e-9, "max_angle": 3.0}
    return jg.Stepper(limited, 0.05, ["gen_*.v_ref", "load_4_1.p"], OUTPUTS, **options)


def test_a_stepper_gives_the_long_run(limited, whole, stepper):
    """An action stands in for the step. It holds, and the last state goes on in a run."""
    listed = [*events()[:3], jg.Step("load_4_1.p", by=0.0, at=np.inf)]
    state, seen = stepper.reset(listed)
    rows = [seen]
    for k in range(80):
        state, seen = stepper.step(state, {"load_4_1.p": 0.4} if k == 40 else {"gen_1_*": 0.0})
        rows.append(seen)
    found = np.array([[row[name] for row in rows] for name in whole[0].names])
    expected = np.hstack([whole[0]["*"], whole[1]["*"][:, 1:]])
    np.testing.assert_allclose(found, expected, rtol=0, atol=2e-6)
    assert state.ok and state.t == 4.0
    assert_same(part(limited, 2, [], state.final), whole[2])


def test_a_stepper_refuses_bad_input(limited, stepper):
    state, _ = stepper.reset(events())
    for actions, message in [
        ({"gen_1_1.p_ref": 0.1}, "No action of this stepper matches 'gen_1_1.p_ref'"),
        ({"gen_*.v_ref": np.zeros(2)}, r"shape \(2,\), but stands for 3"),
        ({"load_4_1.p": np.nan}, "must be finite"),
        ([0.1], "as a dict"),
    ]:
        with pytest.raises(ValueError, match=message):
            stepper.step(state, actions)
    with pytest.raises(ValueError, match="this stepper's"):
        jg.Stepper(limited, 0.05).step(state)
    with pytest.raises(ValueError, match="`dt` is 0"):
        jg.Stepper(limited, 0)
    with pytest.raises(ValueError, match="set-point or load"):
        jg.Stepper(limited, 0.1, "gen_1_1.H")


def test_the_gymnasium_adapter(stepper):
    def draw(random):
        return events(size=random.uniform(0.1, 0.4))

    def reward(seen, offsets):
        return -1 - abs(seen["gen_1_1.speed"] - 1)

    env = GridEnv(stepper, reward, limit=[0.01, 0.01, 0.01, 0.1], duration=3.0, events=draw)
    with warnings.catch_warnings(action="error"):
        check_env(env, skip_render_check=True)

    def episode(**options):
        env.reset(seed=0, options=options)
        steps = [env.step(np.zeros(4))]
        while not any(steps[-1][2:4]):
            steps.append(env.step(np.zeros(4)))
        return len(steps), sum(step[1] for step in steps), *steps[-1][2:]

    count, total, *ends, info = episode()
    assert (count, ends, info["t"]) == (60, [False, True], 3.0)
    lasting = [*events()[:2], jg.BusFault("bus_3", at=0.1, clear=9.0), events()[3]]
    count, failed, *ends, info = episode(events=lasting)
    assert count < 60 and failed < total and ends == [True, False]
    assert info["reason"] == "synchronism was lost"
