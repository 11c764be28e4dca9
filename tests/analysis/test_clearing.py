"""The critical clearing time of one machine, against the equal-area criterion."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgrid as jg
from jaxgrid import devices as d

PARAMS = {"gen_2_1.H": 4.0, "gen_2_1.p": 0.8, "branch_1_2_1.x": 0.4}
FAULT = {"x": 0.0, "horizon": 2.0}


@pytest.fixture(scope="module")
def system():
    unit = d.SynchronousGenerator(
        shaft=d.PowerShaft(H=4, classical=True), machine=d.ClassicalMachine(xd1=0.3)
    )
    return jg.Case(
        [jg.Bus(1, slack=True), jg.Bus(2), jg.Bus(3)],
        generators=[jg.Generator(1, d.IdealSource(r=0, x=1e-6)), jg.Generator(2, unit, p=0.8)],
        loads=[jg.Load(3, p=1e-6)],
        branches=[jg.Line(1, 2, x=0.4), jg.Line(1, 2, x=0.5, circuit="2"), jg.Line(2, 3, x=9.0)],
    ).build()


def equal_area(params):
    """A fault at the terminal, where no power leaves, cleared by opening the second line."""
    H, p, x = (params[name] for name in PARAMS)
    before = 1 / (1 / x + 1 / 0.5)
    voltage = jnp.exp(1j * jnp.arcsin(p * before))
    emf = voltage + 0.3 * (voltage - 1) / before
    first, most = jnp.angle(emf), abs(emf) / (0.3 + x)
    last = jnp.pi - jnp.arcsin(p / most)
    critical = jnp.arccos(p * (last - first) / most + jnp.cos(last))
    return jnp.sqrt(4 * H * (critical - first) / (120 * jnp.pi * p))


@pytest.mark.slow
def test_the_time_and_its_gradient(system):
    def times(params):
        buses = system.index("bus_*")[1:]
        found = jg.critical_clearing_time(system.set(params), buses, trip="branch_1_2_2", **FAULT)
        return found[0], found

    gradient, found = jax.grad(times, has_aux=True)(PARAMS)
    assert -2e-4 < found[0] - equal_area(PARAMS) <= 1e-6 and found[1] == np.inf
    for name, expected in jax.grad(equal_area)(PARAMS).items():
        assert gradient[name] == pytest.approx(float(expected), rel=0.01)


def test_a_unit_that_the_trip_alone_unsettles_has_no_time(system):
    weak = system.set({"branch_1_2_1.x": 3.0})
    assert jg.critical_clearing_time(weak, "bus_2", trip="branch_1_2_2", **FAULT) == 0


def test_a_second_derivative_is_refused(system):
    def time(H):
        changed = system.set({"gen_2_1.H": H})
        return jg.critical_clearing_time(changed, "bus_2", trip="branch_1_2_2", **FAULT)

    with pytest.raises(RuntimeError, match="first derivatives only of a clearing time"):
        jax.eval_shape(jax.hessian(time), 4.0)


def test_a_failure_is_no_clearing_time(system):
    stranded = system.set({"gen_2_1.p": 80.0})
    with pytest.warns(UserWarning, match="before any loss of step: the run cannot start"):
        time = jg.critical_clearing_time(
            stranded, "bus_2", trip="branch_1_2_2", throw=False, **FAULT
        )
    assert np.isnan(time)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bus": "bus_9"}, "No bus in service matches"),
        ({"bus": 0}, "no bus's"),
        ({"trip": "branch_1_3_1"}, "No branch in service"),
        ({"resolution": 0}, "`resolution` is 0"),
        ({"max_duration": np.inf}, "must be finite"),
    ],
)
def test_bad_arguments(system, options, message):
    with pytest.raises(ValueError, match=message):
        jg.critical_clearing_time(system, **{"bus": "bus_2"} | options)
