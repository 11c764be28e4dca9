"""Remote regulation, reactive limits, islands, and the rarer records in a built system."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxgrid as jg
from jaxgrid import devices as d

UNIT = d.DroopGenerator(R=0.05, kq=0.05, T=0.5, H=5)


def grid(q=0.3, q_max=np.inf):
    """Buses 2 and 3 hold the voltage of bus 4. Bus 6 is an island, and bus 7 is switched off."""
    remote = {"v_set": 1.0, "regulated_bus": 4, "p": 0.2}
    parts = {"p_current": 0.1, "q_current": 0.05, "p_impedance": 0.1, "q_impedance": 0.02}
    star = [jg.Winding(4, x=0.05, ratio=1.02), jg.Winding(5, x=0.04), jg.Winding(3, x=0.1)]
    return jg.Case(
        [jg.Bus(n, slack=n in (1, 6), in_service=n != 7) for n in range(1, 8)],
        generators=[
            jg.Generator(1, UNIT),
            jg.Generator(2, UNIT, q_weight=3, q_min=-0.1, q_max=q_max, **remote),
            jg.Generator(3, UNIT, q_min=-0.2, q_max=0.3, **remote),
            jg.Generator(6, UNIT, v_set=1.05),
        ],
        loads=[jg.Load(5, p=0.5, q=q, **parts), jg.Load(7, p=9)],
        branches=[
            jg.Line(1, 4, r=0.01, x=0.1, b_to=-0.05),
            jg.Line(2, 4, x=0.1),
            jg.Line(1, 7, x=0.1),
            jg.ThreeWindingTransformer(*star, b=-0.01),
        ],
    )


def test_remote_regulation_and_islands():
    flow = jg.power_flow(grid())
    np.testing.assert_allclose(flow.magnitude[np.array([0, 3, 5, 6])], [1, 1, 1.05, 0])
    assert flow.q[1] == pytest.approx(3 * float(flow.q[2])) and flow.q[2] > 0.05
    v = np.asarray(flow.voltage)
    assert v[1] * np.conj((v[1] - v[3]) / 0.1j) == pytest.approx(complex(0.2, flow.q[1]))
    drawn = v[4] * np.conj((v[7] - v[4]) / 0.04j)
    assert drawn == pytest.approx(
        0.5 + 0.3j + (0.1 + 0.05j) * abs(v[4]) + (0.1 + 0.02j) * abs(v[4]) ** 2
    )


@given(q=st.floats(-1, 1), q_max=st.floats(0, 0.4))
def test_each_unit_holds_its_voltage_or_sits_at_the_limit_that_helps(q, q_max):
    flow = jg.power_flow(grid(q, q_max), reactive_limits=True)
    given, lower, upper = np.asarray(flow.q[1:3]), np.array([-0.1, -0.2]), np.array([q_max, 0.3])
    assert np.all((lower - 1e-6 <= given) & (given <= upper + 1e-6))
    if abs(short := 1 - flow.magnitude[3]) > 1e-6:
        np.testing.assert_allclose(given, upper if short > 0 else lower)


def test_a_built_system_rests_at_the_same_flow_and_has_its_gradient():
    case = grid(q=0.1, q_max=0.05)
    flow, system = jg.power_flow(case, reactive_limits=True), case.build(reactive_limits=True)
    assert system.get("gen_2_1.q") == {"gen_2_1.q": 0.05}
    np.testing.assert_allclose(jg.power_flow(system).q, flow.q, atol=1e-10)
    assert "branch_5_3_4_1.x" in system.get("branch_*.x")

    def q(params):
        return jg.power_flow(system.set(params)).q[2]

    params = system.get("gen_3_1.v_set", "load_5_1.q_current", "branch_1_4_1.b_to", "gen_2_1.q")
    for path, found in jax.grad(q)(params).items():
        up, down = (q(params | {path: params[path] + h}) for h in (1e-5, -1e-5))
        np.testing.assert_allclose(found, (up - down) / 2e-5, rtol=1e-6)


@pytest.mark.parametrize(
    ("generator", "message"),
    [
        (jg.Generator(5, regulated_bus=6), "'gen_5_1' regulates bus 6, to which it is not conn"),
        (jg.Generator(2, id="2"), "another unit on its bus regulates bus 2"),
        (jg.Generator(5, q_min=1, q_max=0), "q_min is 1, above"),
    ],
)
def test_bad_regulation(generator, message):
    with pytest.raises(ValueError, match=message):
        replace(grid(), generators=[*grid().generators, generator])


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
def test_a_droop_unit_with_no_voltage_droop_or_no_lag_is_the_limit_of_others(code_for, platform):
    """Such a unit imposes its bus's voltage, which leaves its own equations singular."""
    units, load = [jg.Generator(1, UNIT), jg.Generator(2, UNIT, p=0.2)], jg.Load(2, p=0.5)
    buses = [jg.Bus(1, slack=True), jg.Bus(2)]
    case = jg.Case(buses, generators=units, loads=[load], branches=[jg.Line(1, 2, x=0.1)])
    with code_for(platform):
        system, step = case.build(), [jg.Step("load_2_1.p", by=0.2, at=0.1)]
        for name in ("gen_1_1.kq", "gen_1_1.T"):
            zero, small = (
                jg.simulate(system.set({name: x}), np.arange(9) / 4, step) for x in (0.0, 1e-5)
            )
            assert zero.stats["steps"] < 1.3 * small.stats["steps"]
            for power in ("gen_1_1.active_power", "gen_1_1.reactive_power"):
                np.testing.assert_allclose(zero[power], small[power], atol=2e-5)
