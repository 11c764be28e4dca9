"""Other people's case files, against their stored solutions and two independent power flows."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import jaxgrid as jg


def assert_solved(case, flow, pu, degrees):
    np.testing.assert_allclose(flow.magnitude, [b.voltage for b in case.buses], atol=pu, rtol=0)
    stored = np.array([b.angle for b in case.buses])
    np.testing.assert_allclose(np.degrees(flow.angle - stored), 0, atol=degrees)


def held_as_stored(case):
    voltage = {bus.number: bus.voltage for bus in case.buses}
    units = [replace(g, v_set=voltage[g.bus], regulated_bus=None) for g in case.generators]
    return replace(case, generators=units)


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("readers/IEEE_24_bus_rev35.raw", (24, 32, 6, 0, 11, 11, 16, 0, 2)),
        ("readers/240busWECC_2018_PSS_fixedshunt.raw", (243, 329, 122, 0, 146, 140, 139, 7, 0)),
        ("readers/ThreeMIB_T3W_modified.raw", (7, 2, 2, 1, 4, 4, 5, 0, 0)),
        ("psse-large/activsg2000/case.raw", (2000, 2345, 861, 0, 544, 432, 1350, 4, 153)),
    ],
)
def test_counts(reference_dir, name, counts):
    case = jg.read(reference_dir / name)
    kinds = Counter(map(type, case.branches))
    switched = sum(shunt.id.startswith("SW") for shunt in case.shunts)
    assert counts == (
        len(case.buses),
        *(kinds[kind] for kind in (jg.Line, jg.Transformer, jg.ThreeWindingTransformer)),
        len(case.generators),
        sum(g.in_service for g in case.generators),
        len(case.loads),
        len(case.shunts) - switched,
        switched,
    )


def test_ieee_24_is_stored_at_its_reactive_limits(reference_dir):
    case = jg.read(reference_dir / "readers" / "IEEE_24_bus_rev35.raw")
    assert_solved(case, jg.power_flow(held_as_stored(case)), 4.4e-4, 0.0075)
    assert_solved(case, jg.power_flow(case, reactive_limits=True), 0.003, 0.05)


def test_wecc_without_its_four_added_loads(reference_dir):
    case = jg.read(reference_dir / "readers" / "240busWECC_2018_PSS_fixedshunt.raw")
    loads = [replace(d, p=0, q=0) if d.bus in (1002, 1003, 1004, 1101) else d for d in case.loads]
    assert_solved(case, jg.power_flow(held_as_stored(replace(case, loads=loads))), 1e-5, 0.002)


def test_wecc_s_remote_regulation_limits_and_sharing_are_psse_s(reference_dir):
    case = jg.read(reference_dir / "psse-large" / "wecc240" / "case.raw")
    # The stored solution has this one unit 68 Mvar below its own limit.
    units = [replace(g, q_min=-2) if g.name == "gen_3731_NH" else g for g in case.generators]
    flow = jg.power_flow(replace(case, generators=units), reactive_limits=True)
    assert_solved(case, flow, 1e-5, 0.001)
    np.testing.assert_allclose(flow.q, [g.q for g in case.generators if g.in_service], atol=2e-3)


def test_parallel_lines_with_one_circuit_id_all_carry_power(reference_dir):
    """The file has lost its transformers' ratios, so its voltages are not quite its solution."""
    with pytest.warns(UserWarning, match="repeat the circuit id.* and 2 more"):
        case = jg.read(reference_dir / "grids" / "ieee118" / "case.raw")
    assert len({b.name for b in case.branches if b.in_service}) == 186
    assert_solved(case, jg.power_flow(held_as_stored(case)), 0.045, 0.6)


def test_three_windings(reference_dir):
    flow = jg.power_flow(jg.read(reference_dir / "readers" / "ThreeMIB_T3W_modified.raw"))
    assert flow.buses[7:] == ("bus_4_2_7_1",)
    magnitudes = [1.04, 1.04, 1.02, 0.98693, 0.96457, 1.0, 0.97652]
    degrees = [-5.4346, 14.5113, -37.2912, -10.4648, -42.5163, -57.1678, -0.9886]
    np.testing.assert_allclose(flow.magnitude[:7], magnitudes, atol=5e-6)
    np.testing.assert_allclose(np.degrees(flow.angle[:7]), degrees, atol=5e-5)


def test_pegase(reference_dir):
    case = jg.read(reference_dir / "readers" / "case89pegase.m")
    assert (len(case.buses), len(case.branches), len(case.generators)) == (89, 210, 12)
    flow = jg.power_flow(case)
    assert_solved(case, flow, 2e-6, 25)
    slack = flow.generators.index("gen_913_1")
    np.testing.assert_allclose([flow.p[slack], flow.q[slack]], [12.4910, 6.9632], atol=5e-5)
    assert "0.9684 pu at bus_6833 to 1.0869 pu at bus_2449" in repr(flow)


@pytest.mark.parametrize("buses", [9, 30, 39])
def test_the_built_in_ieee_grids_are_matpower_s(reference_dir, buses):
    def entries(case):
        branches = [(b.name, b.r, b.x, b.b, getattr(b, "ratio", 1)) for b in case.branches]
        units = [(g.name, g.p, g.q, g.v_set) for g in case.generators]
        return {*branches, *units, *case.loads, *case.shunts}

    read = jg.read(reference_dir / "matpower" / f"case{buses}.m")
    assert entries(read) == entries(jg.cases.ieee(buses))
