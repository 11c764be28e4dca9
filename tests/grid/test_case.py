"""Cases, their power flow, and a system's values by name."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxgrid as jg
from jaxgrid import devices as d

pytestmark = pytest.mark.xdist_group("small grid")


def admittance(case):
    Y = np.zeros((4, 4), complex)
    for b in case.branches:
        f, t, y = b.from_bus - 1, b.to_bus - 1, 1 / complex(b.r, b.x)
        a = getattr(b, "ratio", 1) * np.exp(1j * getattr(b, "shift", 0))
        own = y + 0.5j * b.b
        Y[np.ix_([f, t], [f, t])] += [[own / abs(a) ** 2, -y / a.conjugate()], [-y / a, own]]
    Y[2, 2] += 0.01 + 0.1j
    return Y


@given(p=st.floats(0, 2.5), q=st.floats(-0.5, 0.7))
def test_power_flow_balances_an_admittance_matrix(case, p, q):
    flow = jg.power_flow(replace(case, loads=[jg.Load(4, p=p, q=q)]))
    v, s = np.asarray(flow.voltage), np.asarray(flow.p + 1j * flow.q)
    injected = [s[0], s[1] + s[2], 0, -complex(p, q)]
    np.testing.assert_allclose(v * (admittance(case) @ v).conj(), injected, atol=1e-11)
    np.testing.assert_allclose([v[0], abs(v[1]), *s[1:].real], [1.03, 1.02, 0.6, 0.1])
    assert s[1].imag == pytest.approx(5 * s[2].imag)  # In proportion to the ratings.


def test_power_flow_gradient(system):
    def voltage(params):
        return jg.power_flow(system.set(params)).magnitude[3]

    params = system.get("load_4_1.q", "branch_1_3_1.x", "gen_1_1.v_set", "branch_3_4_1.ratio")
    for path, found in jax.grad(voltage)(params).items():
        up, down = (voltage(params | {path: params[path] + h}) for h in (1e-5, -1e-5))
        np.testing.assert_allclose(found, (up - down) / 2e-5, rtol=1e-6)


def test_a_power_flow_that_cannot_converge(case):
    overloaded = replace(case, loads=[jg.Load(4, p=150)])
    for attempt in (jg.power_flow, jg.Case.build):
        with pytest.raises(ValueError, match=r"did not converge.*'bus_\d'.*not MW"):
            attempt(overloaded)
    flow = jg.power_flow(overloaded, throw=False)
    assert not flow.ok and np.isfinite(flow.voltage).all()


@pytest.mark.parametrize(
    ("field", "record", "message"),
    [
        ("loads", jg.Load(9, p=1), r"load_9_1.bus is 9, which is not among"),
        ("loads", jg.Load(4, p=1), r"2 records are named 'load_4_1'"),
        ("loads", jg.Load(3, p=np.nan), r"load_3_1.p is nan"),
        ("loads", jg.Load(3, p="1"), r"load_3_1.p is '1'"),
        ("loads", jg.Shunt(3), r"which is no Load"),
        ("buses", jg.Bus(5), r"island of 'bus_5'.*0 slack"),
        ("branches", jg.Line(1, 4, x=0), r"'branch_1_4_1' has no impedance"),
        ("generators", jg.Generator(4, rating=0), r"gen_4_1.rating is 0"),
        ("generators", jg.Generator(4), r"no dynamic model: \['gen_4_1'\]"),
        ("generators", jg.Generator(4, d.IntegratorExciter(1)), r"'gen_4_1' reads .*'field_volt"),
    ],
)
def test_bad_records_are_named(case, field, record, message):
    with pytest.raises(ValueError, match=message):
        replace(case, **{field: [*getattr(case, field), record]}).build()


@pytest.mark.parametrize(
    "attempt",
    [
        lambda system: jg.simulate(system, [0, 1]),
        lambda system: jg.simulate(system, [0, 1], rtol=1e-4, throw=False),
        jg.modes,
        jg.screen,
        lambda system: jg.critical_clearing_time(system, "bus_1"),
    ],
)
def test_single_precision_is_refused_where_it_cannot_serve(system, attempt):
    with jax.enable_x64(False), pytest.raises(ValueError, match=r"float32.*jax_enable_x64"):
        attempt(system)


def test_get_and_set(system):
    assert system.get("gen_*.H") == {"gen_1_1.H": 5, "gen_2_1.H": 4, "gen_2_2.H": 3}
    changed = system.set({"gen_2_*.H": 7, "gen_2_2.H": 8})
    assert list(changed.get("gen_*.H").values()) == [5, 7, 8]
    assert system.get("gen_2_1.H") == {"gen_2_1.H": 4}
    assert system.set(system.get()).get() == system.get()
    assert system.get("gen_2_2.p_ref")["gen_2_2.p_ref"] == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"gen_1_1.R": 1}, r"Did you mean 'gen_1_1.governor.R'"),
        ({"gen_3_1.H": 1}, r"No parameter matches 'gen_3_1.H'"),
        ({"gen_2_1.p_ref": 1}, r"is a set-point.*'gen_2_1.p' or 'gen_2_1.v_set'"),
        ({"gen_2_1.H": np.ones(3)}, r"jax.vmap"),
    ],
)
def test_set_refuses(system, params, message):
    with pytest.raises(ValueError, match=message):
        system.set(params)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"gen_2_2.p": 0.3}, r"'gen_2_2'.*torque of 1.5 pu, above gen_2_2.governor.p_max = 1.1"),
        ({"gen_1_1.exciter.vr_max": 1}, r"'gen_1_1'.*above gen_1_1.exciter.vr_max = 1\b"),
        ({"gen_1_1.H": -1}, r"gen_1_1.H is -1, but must be positive"),
        ({"gen_1_1.machine.xd": np.nan}, r"gen_1_1.machine.xd is nan"),
        ({"gen_2_1.v_set": 1.0}, r"regulate 'bus_2' have different voltage set-points"),
        ({"load_4_1.p": 40}, r"did not converge"),
    ],
)
def test_a_system_with_no_steady_state_says_why(system, params, message):
    with pytest.raises(ValueError, match=message):
        jg.simulate(system.set(params), [0, 1])
