"""Loads, open branches and many events, on networks with a closed-form answer."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxgrid as jg
from jaxgrid import devices as d
from jaxgrid.grid.run._islands import islands_of, islands_with

SOURCE = jg.Generator(1, d.IdealSource(r=0, x=0.01))
_traced_islands = jax.jit(islands_with, static_argnums=(0, 2))


def radial(*branches, buses=2, **options):
    loads = [jg.Load(n, p=0.8, q=0.2) for n in range(2, buses + 1)]
    records = [jg.Bus(n, slack=n == 1) for n in range(1, buses + 1)]
    return jg.Case(records, generators=[SOURCE], loads=loads, branches=branches).build(**options)


@pytest.mark.parametrize(("kind", "exponent", "knee"), [("current", 1, 0.5), ("power", 0, 0.7)])
def test_a_load_follows_its_law_down_to_its_knee_and_recovers(kind, exponent, knee):
    """There are more changes than the solver keeps tables for."""
    reactances = np.geomspace(2, 1e-3, 20)
    faults = [jg.BusFault("bus_2", at=t, clear=t + 0.6, x=x) for t, x in enumerate(reactances)]
    sol = jg.simulate(radial(jg.Line(1, 2, x=0.1), loads=kind), np.arange(41) / 2, faults[::-1])
    v = np.asarray(sol["bus_2.voltage_magnitude"])
    assert np.all(np.diff(v[1::2]) < 0) and v.min() < 0.01
    np.testing.assert_allclose(v[::2], v[0], atol=1e-6)
    law = (np.maximum(v, knee) / v[0]) ** exponent * np.minimum(v / knee, 1) ** 2
    drawn = sol[["load_2_1.active_power", "load_2_1.reactive_power"]]
    np.testing.assert_allclose(drawn, [0.8 * law, 0.2 * law], atol=1e-6)


def test_a_three_winding_transformer_opens_whole_and_leaves_dead_buses():
    system = radial(
        jg.ThreeWindingTransformer(*(jg.Winding(n, x=0.05) for n in (1, 2, 3))), buses=3
    )
    sol = jg.simulate(system, np.arange(4), [jg.TripBranch("branch_1_2_3_1", at=0.5, reclose=1.5)])
    voltages = sol[["bus_2.voltage_magnitude", "bus_3.voltage_magnitude"]]
    np.testing.assert_allclose(voltages, voltages[:, :1] * np.array([1, 0, 1, 1]), atol=1e-6)
    assert voltages[0, 0] > 0.9 and not sol["branch_*.active_power"][:, 1].any()


def test_a_dynamic_line_opens_and_recloses_to_the_static_answer():
    lines = [jg.Line(1, 2, r=0.02, x=0.2, b=0.02 * (c == "1"), circuit=c) for c in "12"]
    events = [jg.TripBranch("branch_1_2_2", at=0.5, reclose=1.5)]
    outputs = ["bus_2.voltage_magnitude", "branch_*.active_power"]
    static, dynamic = (
        jg.simulate(radial(*lines, lines=kind), np.arange(3), events, outputs=outputs)["*"]
        for kind in ("static", "dynamic")
    )
    np.testing.assert_allclose(dynamic, static, atol=1e-5)
    assert static[0, 1] < static[0, 0] - 0.02


def test_an_event_on_a_branch_that_is_out_of_service_is_refused():
    system = radial(jg.Line(1, 2, x=0.1), jg.Line(1, 2, x=0.1, circuit="2", in_service=False))
    with pytest.raises(ValueError, match="No branch in service matches 'branch_1_2_2'"):
        jg.simulate(system, [0, 1], [jg.TripBranch("branch_1_2_2", at=0.5)])


def test_power_loads_on_dynamic_lines_warn_that_they_need_a_lag():
    with pytest.warns(UserWarning, match="constant power are unstable"):
        system = radial(jg.Line(1, 2, r=0.02, x=0.2, b=0.02), lines="dynamic", loads="power")
    growth = [jg.modes(system.set({"load_*.T": T})).eigenvalues.real.max() for T in (1e-6, 0.01)]
    assert growth[0] > 1 and growth[1] < 1e-6


def test_a_load_beyond_the_nose_is_a_voltage_collapse():
    """A generator's field decays under a load that has no lag and never gives way."""
    machine = d.RoundRotorMachine(
        xd=1.8, xq=1.7, xd1=0.3, xq1=0.55, x2=0.25, xl=0.2, Td1=8, Tq1=0.4, Td2=0.03, Tq2=0.05
    )
    unit = d.SynchronousGenerator(shaft=d.Shaft(H=50), machine=machine)
    system = jg.Case(
        [jg.Bus(1, slack=True), jg.Bus(2)],
        generators=[jg.Generator(1, unit)],
        loads=[jg.Load(2, p=0.5, q=0.1)],
        branches=[jg.Line(1, 2, x=0.2)],
    ).build(loads="power")
    system = system.set({"load_2_1.T": 0, "load_2_1.v_min": 0.01})
    arguments = system, [0, 30], [jg.Step("load_2_1.p", at=0, by=0.1)]
    assert jg.simulate(*arguments, throw=False).reason == "the voltage collapsed"
    with pytest.raises(jg.SimulationError, match=r"voltage collapsed: bus_2 is at 0\.[3-7]"):
        jg.simulate(*arguments)


@given(st.integers(0, 10**6))
def test_traced_islands_are_those_of_scipy(seed):
    layout = jg.cases.kundur().build()._layout
    online = np.random.default_rng(seed).random(len(layout.units)) > 0.3
    found = np.asarray(_traced_islands(layout, online, True))
    expected = islands_of(layout, np.flatnonzero(~online).tolist())
    np.testing.assert_array_equal(found[:, None] == found, expected[:, None] == expected)
