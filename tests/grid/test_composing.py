"""Modules as parameters, the derivatives of a case's power flow, and other people's optimisers."""

from dataclasses import replace
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import optimistix as optx
import pytest
from scipy.optimize import NonlinearConstraint, minimize

import jaxgrid as jg
from jaxgrid import devices as d

pytestmark = pytest.mark.long


class Valve(NamedTuple):
    opening: float


class NeuralGovernor(d.AbstractModel[Valve]):
    network: eqx.nn.MLP
    T: float = d.positive()
    p_ref: float = d.set_point()

    def initialize(self, s):
        return d.Start(Valve(s.mechanical_torque), {"p_ref": s.mechanical_torque})

    def outputs(self, x, s):
        return {"mechanical_torque": x.opening}

    def dynamics(self, x, s):
        wish = self.network(100 * (s.speed - 1)) - self.network(jnp.zeros(()))
        return Valve((self.p_ref + wish - x.opening) / self.T)


def network(seed, width=3, activation=jnp.tanh):
    return eqx.nn.MLP("scalar", "scalar", width, 1, activation, key=jax.random.key(seed))


def test_a_module_is_got_and_set_by_its_path(case):
    path, governor = "gen_1_1.governor.network", NeuralGovernor(network(0), T=0.5)
    case = case.set({"gen_1_1.governor": governor})
    system, other = case.build(), network(1)
    assert eqx.tree_equal(system.get(path), {path: network(0)})
    assert eqx.tree_equal(system.set({path: other}).get(path)[path], other)
    assert eqx.tree_equal(system.set({path: other}), case.set({path: other}).build())
    assert eqx.tree_equal(
        system.set({path: eqx.filter(other, eqx.is_array)}), system.set({path: other})
    )
    assert eqx.tree_equal(system.set(system.get("gen_*.governor", "gen_*.exciter")), system)
    layer = system.get(f"{path}.layers.1")[f"{path}.layers.1"]
    assert eqx.tree_equal(layer, network(0).layers[1])
    assert system.set({"gen_1_1.governor": replace(governor, T=2.0)}).get("gen_1_1.governor.T") == {
        "gen_1_1.governor.T": 2.0
    }
    assert case.set({path: network(0, 5)}).build().get(path)[path].width_size == 5

    rest = system.equations()
    y, row = rest.y0 + 0.01, rest.names.index("gen_1_1.governor.opening")
    found = eqx.filter_grad(lambda n: system.set({path: n}).equations().f(0, y)[row])(other)
    expected = eqx.filter_grad(lambda n: (n(jnp.ones(())) - n(jnp.zeros(()))) / 0.5)(other)
    assert eqx.tree_equal(found, expected, atol=1e-9) and abs(found.layers[0].weight).min() > 0

    for params, message in [
        ({path: network(0, 4)}, "differs from the one there"),
        ({path: network(0, activation=jnp.sin)}, "another `activation`"),
        ({path: 1.0}, "is a module"),
        ({"gen_1_1.governor.netwrk": other}, "Did you mean 'gen_1_1.governor.network'"),
        ({"gen_2_1.governor": governor}, "differs from the one there"),
    ]:
        with pytest.raises(ValueError, match=message):
            system.set(params)


@pytest.fixture(scope="module")
def ieee14(reference_dir):
    return jg.read(reference_dir / "matpower" / "case14.m")


@pytest.mark.parametrize("limits", [False, True])
def test_the_power_flow_of_a_case_without_models(ieee14, limits):
    """The heavier load takes generators to their limits, of which one is varied."""
    names = "load_14_1.q", "gen_2_1.p", "gen_3_1.v_set", "branch_4_7_1.ratio", "gen_6_1.q_max"

    def voltage(x):
        case = ieee14.set(dict(zip(names, x, strict=True)))
        return jg.power_flow(case, reactive_limits=limits).magnitude[13]

    x, steps = np.array([0.35, 0.4, 1.01, 0.978, 0.24]), 1e-4 * np.eye(5)
    batch = np.array([x, x * [0.1, 1, 1, 1, 1], x * [1.3, 1, 1, 1, 0.5]])
    np.testing.assert_allclose(
        jax.jit(jax.vmap(voltage))(batch), [*map(voltage, batch)], rtol=1e-12
    )
    slopes = jax.grad(voltage)(x)
    np.testing.assert_allclose(
        slopes, [(voltage(x + e) - voltage(x - e)) / 2e-4 for e in steps], rtol=1e-5, atol=1e-10
    )
    assert (slopes[-1] > 0.1) == limits
    expected = [(jax.grad(voltage)(x + e) - jax.grad(voltage)(x - e)) / 2e-4 for e in steps]
    np.testing.assert_allclose(jax.jit(jax.hessian(voltage))(x), expected, rtol=1e-4, atol=1e-7)


def test_a_traced_case_starts_from_its_known_shift_and_cannot_be_built(case):
    case = case.set({"branch_3_4_1.shift": 2.6})

    def angle(shift):
        return jg.power_flow(case.set({"branch_3_4_1.shift": shift}), throw=False).angle[3]

    assert jax.jit(angle)(2.61) == pytest.approx(float(angle(2.6)) - 0.01)
    for path, message in [
        ("load_4_1.p", "cannot be built"),
        ("gen_1_1.H", "build the case first"),
        ("gen_1_1.in_service", "is traced"),
    ]:
        with pytest.raises(ValueError, match=message):
            jax.eval_shape(lambda x, path=path: case.set({path: x}).build(), 1.0)


@pytest.mark.slow
def test_scipy_and_optax_find_the_voltages_with_least_losses(ieee14):
    """The load buses must stay below 1.05 pu."""
    units = [g.name for g in ieee14.generators]
    loaded = np.array([b.number not in {g.bus for g in ieee14.generators} for b in ieee14.buses])

    def flow(v):
        return jg.power_flow(ieee14.set({f"{u}.v_set": v[i] for i, u in enumerate(units)}))

    def losses(v):
        return 100 * (flow(v).p.sum() - sum(load.p for load in ieee14.loads))

    def voltages(v):
        return flow(v).magnitude[loaded]

    start, bounds = np.ones(5), [(0.95, 1.08)] * 5
    limit = NonlinearConstraint(
        jax.jit(voltages),
        0,
        1.05,
        jax.jit(jax.jacfwd(voltages)),
        jax.jit(jax.hessian(lambda v, w: voltages(v) @ w)),
    )
    both, options = (
        jax.jit(jax.value_and_grad(losses)),
        {"jac": True, "bounds": bounds, "tol": 1e-10},
    )
    newton = minimize(
        both,
        start,
        method="trust-constr",
        hess=jax.jit(jax.hessian(losses)),
        constraints=limit,
        **options,
    )
    slsqp = minimize(
        both,
        start,
        method="SLSQP",
        constraints=NonlinearConstraint(limit.fun, 0, 1.05, limit.jac),
        **options,
    )
    assert newton.success and slsqp.success and slsqp.fun < losses(start) - 2
    assert voltages(slsqp.x).max() == pytest.approx(1.05, abs=1e-8)
    np.testing.assert_allclose(newton.x, slsqp.x, atol=1e-4)

    optimiser = optax.lbfgs()

    def penalised(v):
        return losses(v) + 1e4 * jnp.sum((v - slsqp.x.round(2)) ** 2)

    @jax.jit
    def step(v, state):
        value, slope = optax.value_and_grad_from_state(penalised)(v, state=state)
        updates, state = optimiser.update(
            slope, state, v, value=value, grad=slope, value_fn=penalised
        )
        return optax.apply_updates(v, updates), state

    v = jnp.array(slsqp.x)
    state = optimiser.init(v)
    for _ in range(10):
        v, state = step(v, state)
    assert abs(jax.grad(penalised)(v)).max() < 1e-6 < abs(v - slsqp.x).max()


@pytest.mark.slow
def test_optimistix_recovers_an_inertia_and_a_droop(system):
    def speed(params):
        step = jg.Step("load_4_1.p", by=0.2, at=0.0)
        sol = jg.simulate(system.set(params), np.arange(31) / 10, [step], outputs="gen_1_1.speed")
        return 60 * sol["gen_1_1.speed"]

    truth = system.get("gen_1_1.H", "gen_1_1.governor.R")
    guess, solver = jax.tree.map(lambda x: 1.3 * x, truth), optx.LevenbergMarquardt(1e-6, 1e-6)
    found = optx.least_squares(
        lambda params, seen: speed(params) - seen, solver, guess, speed(truth)
    )
    assert eqx.tree_equal(found.value, truth, rtol=1e-3)
