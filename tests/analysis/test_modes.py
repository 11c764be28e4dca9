"""Modes and linear models of the two-area system."""

import runpy

import jax
import numpy as np
import pytest
import scipy

import jaxgrid as jg

pytestmark = pytest.mark.xdist_group("test_kundur")


@pytest.fixture(scope="module")
def system():
    return jg.cases.kundur().build()


def test_the_modes_without_stabilisers_are_the_books(system):
    """Kundur's example 12.6 with fast exciters: an inter-area mode of 0.61 Hz that just grows, and
    local ones near 1.1 Hz. Saturation and governors, which differ here, move them a little."""
    modes = jg.modes(system.set({"gen_*.stabiliser.K_T": 0.0}))
    table = modes.to_dataframe((0.3, 2.5))
    inter_area, *local = table[table["damping"] < 0.3].itertuples()
    assert inter_area.frequency == pytest.approx(0.61, abs=0.02) and abs(inter_area.damping) < 0.02
    sides = {frozenset(side.split(", ")) for side in inter_area.shape.split(" against ")}
    assert sides == {frozenset({"gen_1_1", "gen_2_1"}), frozenset({"gen_3_1", "gen_4_1"})}
    np.testing.assert_allclose([mode.frequency for mode in local], 1.15, atol=0.06)
    pairs = {frozenset(mode.shape.split(" against ")) for mode in local}
    assert pairs == sides
    assert all(".shaft." in state for mode in local for state in mode.states)
    np.testing.assert_allclose(modes.participation.sum(axis=0), 1)
    assert modes.least_damping() == pytest.approx(inter_area.damping)
    assert modes.least_damping((50, 60)) == 1


def test_a_state_space_model_follows_a_small_step(system):
    outputs = ["gen_3_1.speed", "bus_8.voltage_magnitude", "gen_1_1.rotor_angle"]
    model = jg.state_space(system, ["gen_1_1.v_ref", "load_7_1.p"], outputs)
    ts, size = np.arange(501) / 100, 1e-4
    assert model.outputs == tuple(outputs) and abs(model.D[1, 1]) > 1e-3
    for column, path in enumerate(model.inputs):
        step = np.tile(np.eye(2)[column], (len(ts), 1))
        linear = scipy.signal.lsim((model.A, model.B, model.C, model.D), step, ts)[1].T
        event = jg.Step(path, by=size, at=0.0)
        run = jg.simulate(system, ts, [event], outputs=outputs, rtol=1e-11, atol=1e-11)["*"]
        for found, expected in zip(linear, (run - run[:, :1]) / size, strict=True):
            np.testing.assert_allclose(found[1:], expected[1:], atol=2e-3 * abs(expected).max())
    s = 2j * np.pi * 0.6
    expected = model.C @ np.linalg.solve(s * np.eye(len(model.A)) - model.A, model.B) + model.D
    np.testing.assert_allclose(model.response([0.1, 0.6])[..., 1], expected, 1e-8)


def test_damping_has_the_gradient_of_finite_differences(system):
    """The dispatch moves the operating point, and one time constant is zero."""
    system = system.set({"gen_2_1.exciter.TE": 0.0})

    def least(params):
        return jg.modes(system.set(params)).least_damping()

    params = system.get("gen_3_1.stabiliser.K_T", "gen_1_1.H", "gen_2_1.p")
    value, gradient = jax.jit(jax.value_and_grad(least))(params)
    assert value == pytest.approx(float(least(params)), rel=1e-7)
    for path, x in params.items():
        up, down = (least(params | {path: x * factor}) for factor in (1.0001, 0.9999))
        assert gradient[path] == pytest.approx(float((up - down) / (2e-4 * x)), rel=1e-3)


@pytest.mark.slow
def test_tuning_raises_the_inter_area_damping_above_a_tenth(root, tmp_path):
    main = runpy.run_path(str(root / "examples" / "tune_stabilisers.py"))["main"]
    before, after, simulated = main(["--output", str(tmp_path)])
    assert before.max() < 0.05 and after.min() > 0.1 and simulated > 0.1
    assert {path.name for path in tmp_path.iterdir()} == {"modes.png", "stabilisers.png"}
