"""Power flows that could end on the wrong solution, or far from that of their file."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxgrid as jg


@pytest.fixture(scope="module")
def made(root):
    return root / "tests" / "data" / "made"


@given(degrees=st.integers(-12, 12).map(lambda n: 30 * n), slack=st.floats(-3, 3))
def test_a_flat_start_behind_any_phase_shift(made, degrees, slack):
    changes = {"branch_2_3_1.shift": np.radians(degrees), "bus_1.angle": slack}
    flow = jg.power_flow(jg.read(made / "shift150.raw").set(changes))
    np.testing.assert_allclose(flow.magnitude, [1, 0.981, 0.968], atol=6e-4)


def test_a_system_starts_behind_a_shift_and_refuses_the_collapsed_solution(made):
    assert jg.power_flow(jg.read(made / "shift60_light.raw")).magnitude.min() > 0.95
    system = jg.read(made / "shift150.raw", made / "one.dyr").build()
    np.testing.assert_allclose(jg.power_flow(system).magnitude, [1, 0.981, 0.968], atol=6e-4)
    unshifted = system.set({"branch_2_3_1.shift": 0.0})
    assert not jg.power_flow(unshifted, throw=False).ok
    with pytest.raises(ValueError, match=r"low-voltage solution, with 'bus_3' at 0\.106"):
        jg.power_flow(unshifted)


@pytest.mark.parametrize("p", [1.0, 2.0, 2.45])
def test_each_half_of_a_pv_curve(p):
    """Behind a reactance x, V^4 - V^2 + (p x)^2 = 0."""
    low, high = np.sqrt(np.sort(np.roots([1, -1, (0.2 * p) ** 2])))

    def flow(v):
        buses = [jg.Bus(1, slack=True), jg.Bus(2, voltage=v, angle=-np.arcsin(0.2 * p / v))]
        records = {"loads": [jg.Load(2, p=p)], "branches": [jg.Line(1, 2, x=0.2)]}
        return jg.power_flow(jg.Case(buses, generators=[jg.Generator(1)], **records))

    assert flow(high).magnitude[1] == pytest.approx(high)
    with pytest.raises(ValueError, match=f"low-voltage solution, with 'bus_2' at {low:.3f}"):
        flow(low)


def test_a_very_low_voltage_on_the_upper_half_is_told(made):
    with pytest.warns(UserWarning, match=r"'bus_3' at only 0\.4"):
        jg.power_flow(jg.read(made / "shift60_light.raw").set({"branch_2_3_1.ratio": 2.1}))


@pytest.mark.filterwarnings("ignore:.*line")
@pytest.mark.parametrize(("name", "off"), [("savnw", r"0\.2[45]\d"), ("hawaii40", r"0\.009")])
def test_a_case_that_was_solved_at_its_limits(reference_dir, name, off):
    case = jg.read(reference_dir / "grids" / name / "case.raw")
    stored = [bus.voltage for bus in case.buses]
    with pytest.warns(UserWarning, match=f"{off} pu from the file's.*`reactive_limits=True`"):
        jg.power_flow(case)
    flat = replace(
        case,
        buses=[replace(bus, voltage=1.0, angle=0.0) for bus in case.buses],
        generators=[replace(g, q=0.0) for g in case.generators],
    )
    for start in (case, flat):
        flow = jg.power_flow(start, reactive_limits=True)
        np.testing.assert_allclose(flow.magnitude[: len(stored)], stored, atol=1e-3)


@pytest.mark.filterwarnings("error")
def test_a_case_that_the_user_has_changed_is_not_held_to_its_file(reference_dir):
    case = jg.read(reference_dir / "grids" / "savnw" / "case.raw")
    assert jg.power_flow(case.set({"load_153_1.p": 1.0}), reactive_limits=True).ok
