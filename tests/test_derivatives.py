"""Each derivative rule of our own is right to second order, or raises. And one-sided slopes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgrid as jg
from jaxgrid.analysis._eigen import traced_eig
from jaxgrid.identification._layers import MLP
from jaxgrid.identification._rollout import rollout


def assert_second_derivative(function, x, step, rtol=1e-5):
    """Return the second derivative, which must be that of the values."""
    found = jax.jit(jax.hessian(function))(x)
    expected = (function(x + step) - 2 * function(x) + function(x - step)) / step**2
    assert found == pytest.approx(float(expected), rel=rtol)
    return found


def in_a_loop(function):
    """JAX drops a custom rule from a loop that it differentiates in reverse."""
    return lambda x: jax.lax.map(lambda one: function(one * x), jnp.ones(1))[0]


@pytest.mark.long
def test_the_power_flow_and_the_set_points():
    system = jg.cases.kundur().build()

    def voltage(p):
        return jg.power_flow(system.set({"load_7_1.p": p})).magnitude[6]

    def reference(p):
        return system.set({"load_7_1.p": p}).get("gen_2_1.v_ref")["gen_2_1.v_ref"]

    assert assert_second_derivative(voltage, 9.67, 3e-3) == pytest.approx(-0.005666, abs=5e-7)
    assert_second_derivative(in_a_loop(reference), 9.67, 3e-3, 1e-4)


def test_a_mixed_derivative_whose_first_part_leaves_the_power_flow_alone():
    system = jg.cases.kundur().build()

    def voltage(p):
        return jg.power_flow(system.set({"load_7_1.p": p})).magnitude[6]

    def slope(p):
        return jax.grad(lambda a: jax.lax.map(lambda x: a * voltage(x), p[None])[0])(1.0)

    expected = (voltage(9.671) - voltage(9.669)) / 2e-3
    assert jax.grad(slope)(jnp.array(9.67)) == pytest.approx(float(expected), rel=1e-6)


@pytest.mark.slow
def test_a_mode(reference_dir):
    folder = reference_dir / "psse" / "gencls_omib"
    system = jg.read(folder / "case.raw", folder / "case.dyr").build()

    def frequency(H):
        return jg.modes(system.set({"gen_102_1.H": H})).frequency.max()

    H = float(system.get("gen_102_1.H")["gen_102_1.H"])
    assert assert_second_derivative(in_a_loop(frequency), H, 1e-3) == pytest.approx(
        0.1597, abs=5e-5
    )


def test_eigenvalues_to_third_order_and_at_a_defective_matrix():
    a, b = np.random.default_rng(0).normal(size=(2, 5, 5))

    def slope(x, matrix=a):
        return jax.grad(lambda x: jnp.abs(traced_eig(matrix + x * b)[0]).sum())(x)

    assert_second_derivative(in_a_loop(slope), 0.0, 1e-4, 1e-4)
    with pytest.raises(Exception, match="no second derivatives"):
        jax.grad(slope)(0.0, np.diag([1.0, 1, 2, 3, 4]) + np.diag([1.0, 0, 0, 0], 1)).item()


@pytest.mark.xdist_group("surrogates")
@pytest.mark.parametrize("options", [{}, {"sensitivities": False}, {"method": "paper"}], ids=str)
@pytest.mark.long
def test_a_surrogate_at_a_training_point(options):
    ts = np.linspace(0, 2, 21)
    study = jg.Study(lambda p: jg.Solution(ts, {"x": jnp.cos(p["w"] * ts)}), {"w": (1.0, 2.0)})
    surrogate = jg.CTESN.fit(study, 12, key=jax.random.key(0), **options)
    w = float(np.sort(surrogate.points["w"])[5])
    for at in (w, w + 1e-13):
        end = in_a_loop(lambda w: surrogate({"w": w})["x"][-1])
        found = assert_second_derivative(end, at, 2e-3, 5e-3)
        assert found == pytest.approx(-4 * np.cos(2 * w), rel=0.05)


@pytest.mark.long
def test_the_training_rollout():
    field = MLP([3, 4, 2], "tanh", key=jax.random.key(0), direct=True, last_scale=1.0)
    inputs = jnp.ones((5, 1, 1))

    def end(scale):
        weights = jax.tree.map(lambda w: scale * w.astype(float), field)
        return rollout(0.3, weights, scale * jnp.ones((2, 1)), inputs)[-1].sum()

    assert_second_derivative(end, 1.1, 1e-4)


@pytest.fixture(scope="module")
def three_bus(root):
    folder = root / "tests" / "data" / "made"
    return jg.read(folder / "three_bus.raw", folder / "three_bus.dyr").build()


@pytest.mark.slow
def test_slopes_in_time_constants_of_zero(three_bus):
    names = [f"gen_1_1.exciter.{name}" for name in ("TR", "TA", "TB")]

    def nadir(values):
        system = three_bus.set(dict(zip(names, values, strict=True)))
        step = jg.Step("load_3_1.p", by=0.1, at=1.0)
        options = {"outputs": "gen_*.speed", "rtol": 1e-10, "atol": 1e-10}
        return jg.nadir(jg.simulate(system, np.arange(201) / 20, [step], **options))

    for values in (np.array([0, 0.05, 0]), np.zeros(3)):
        expected = [(nadir(values + step) - nadir(values)) / 1e-4 for step in 1e-4 * np.eye(3)]
        np.testing.assert_allclose(jax.grad(nadir)(values), expected, rtol=0.005)
    assert jax.grad(nadir)(np.array([0, 0.05, 0]))[0] == pytest.approx(0.00804, abs=1e-4)


@pytest.mark.slow
def test_a_run_with_its_operating_point_and_a_limiter(three_bus):
    """In a gain, a load, a fault's end and an exciter's ceiling that the fault reaches."""

    def loss(x, tolerance=5e-7):
        names = ("gen_1_1.exciter.KA", "load_3_1.p", "gen_1_1.exciter.VRMAX")
        system = three_bus.set({k: three_bus.get(k)[k] * x[i] for i, k in enumerate(names)})
        fault = jg.BusFault("bus_3", at=0.1, clear=0.2 * x[3], x=0.02)
        options = {"outputs": "bus_3.voltage_magnitude", "rtol": tolerance, "atol": tolerance}
        sol = jg.simulate(system, np.arange(21) / 10, [fault], **options)
        return jnp.mean(sol["bus_3.voltage_magnitude"][4:] ** 2)

    x, step, slope = np.ones(4), 3e-3, jax.grad(lambda x: loss(x, 1e-11))
    expected = [slope(x + d) - slope(x - d) for d in step * np.eye(4)]
    found = jax.hessian(loss)(x)
    np.testing.assert_allclose(np.diag(found), np.diag(expected) / (2 * step), rtol=0.01)
    assert np.linalg.norm(found - np.divide(expected, 2 * step)) < 0.01 * np.linalg.norm(found)
