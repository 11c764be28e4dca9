"""Adding and removing records, redispatch, typical plants, and the tables of a power flow."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxgrid as jg

pytestmark = pytest.mark.xdist_group("planning")


@pytest.fixture(scope="module")
def case():
    case = jg.cases.kundur()
    return replace(
        case,
        buses=[replace(bus, area=1 + (bus.number not in (1, 2, 5, 6, 7))) for bus in case.buses],
        loads=[replace(load, area=area, zone=5) for area, load in enumerate(case.loads, 1)],
        branches=[
            replace(b, ratings=(250.0, 300.0)) if b.name == "branch_7_8_1" else b
            for b in case.branches
        ],
    )


def test_removing_what_was_added_gives_the_case_back(case):
    relay = jg.GeneratorRelay(12, on="voltage", measured=12, low=0.5)
    more = case.add(jg.Bus(12), jg.Line(7, 12, x=0.1), jg.Generator(12, p=1.0), relay)
    assert jg.power_flow(more).generator_table().mw["gen_12_1"] == pytest.approx(100)
    assert more.remove("bus_12") == case != more.remove("gen_12_*")
    assert len(case.remove("branch_7_8_2", "load_*").branches) == 11


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda case: case.add(jg.Bus(3)), "2 records are named 'bus_3'"),
        (lambda case: case.add(jg.Bus(12)), "island of 'bus_12'"),
        (lambda case: case.add([jg.Bus(12)]), "takes records"),
        (lambda case: case.remove("gen_2_2"), "Did you mean .*'gen_2_1'"),
        (lambda case: case.scale_load(1.1, area=3), r"area 3. They are in \[1, 2\]"),
        (lambda case: case.scale_load(-5), "Give 5% more as 1.05"),
        (lambda case: case.shift_generation(500, area=1), "can rise by 400.0 MW"),
        (lambda case: case.add_plant("hydro", 7, 100), "must be 'solar'"),
        (lambda case: case.add_plant("solar", 70, 100), "no bus 70"),
        (lambda case: case.add_plant("solar", 7, 100, output=120), "cannot start"),
    ],
)
def test_bad_edits(case, edit, message):
    with pytest.raises(ValueError, match=message):
        edit(case)


def test_loads_scale_by_area_and_zone(case):
    scaled = case.scale_load(1.1, area=[2], zone=5)
    np.testing.assert_allclose([(d.p, d.q) for d in scaled.loads], [(9.67, 1), (19.437, 1.1)])


@given(st.floats(-800, 250))
def test_generation_shifts_by_what_is_asked_within_each_limit(case, mw):
    limited = case.set({"gen_1_1.p_max": 7.5, "gen_2_1.p_min": 6.0})
    p = np.array([g.p for g in limited.shift_generation(mw, area=1).generators])
    assert p.sum() - 28 == pytest.approx(mw / 100, abs=1e-9) and np.all(p[2:] == 7)
    assert -1e-9 <= p[0] <= 7.5 + 1e-9 and 6 - 1e-9 <= p[1] <= 9 + 1e-9


def test_the_tables_balance(case):
    flow = jg.power_flow(case)
    buses, units, branches = flow.bus_table(), flow.generator_table(), flow.branch_table()
    assert buses.generation_mw.sum() - buses.load_mw.sum() == pytest.approx(branches.loss_mw.sum())
    assert units.loc["gen_1_1", ["mw", "mvar", "voltage"]].tolist() == pytest.approx(
        [700, 185, 1.03], abs=0.5
    )
    tie = branches.iloc[0]  # The book has 400 MW on the two circuits.
    assert (tie.name, round(tie.from_mw)) == ("branch_7_8_1", 200) and branches.loading[
        1:
    ].isna().all()
    assert flow.branch_table(1).loading.iloc[0] == pytest.approx(
        abs(complex(tie.from_mw, tie.from_mvar)) / 3
    )
    with pytest.raises(ValueError, match="of a Case"):
        jg.power_flow(case.build()).bus_table()


def test_the_short_circuit_ratio_of_two_machines_in_parallel(case):
    units = [replace(g, bus=bus, p=0.0) for g, bus in zip(case.generators[:2], (1, 2), strict=True)]
    branches = jg.Line(1, 3, x=0.1, b=0.5), jg.Line(2, 3, x=0.2)
    small = jg.Case(
        [jg.Bus(1, slack=True), jg.Bus(2), jg.Bus(3)], generators=units, branches=branches
    )
    z = (0.0025 + 0.25j) / 9
    expected = 100 * abs(1 / (z + 0.1j) + 1 / (z + 0.2j))
    with_plant = jg.power_flow(small.add_plant("solar", 3, 200))
    assert with_plant.short_circuit_ratio("bus_3", 200) == pytest.approx(expected / 200)


def test_typical_plants_start_at_rest_ride_through_a_fault_and_are_written(case, tmp_path):
    case, ts = case.shift_generation(-200), np.arange(1001) / 50
    for kind, bus in (("solar", 7), ("wind", 9), ("storage", 8)):
        case = case.add_plant(kind, bus, 100)
    events = [jg.BusFault("bus_8", 1.0, 1.08), jg.Step("load_9_1.p", by=2.0, at=10.0)]
    sol = jg.simulate(case.build(), ts, events)
    power = (
        100 * sol[["gen_12_PV.active_power", "gen_13_WT.active_power", "gen_14_ES.active_power"]]
    )
    assert np.ptp(sol["bus_*.voltage_magnitude"][:, :50], axis=1).max() < 1e-10
    np.testing.assert_allclose(power[:, np.array([0, 499])].T, [[100, 100, 0]] * 2, atol=1.5)
    assert (
        sol["gen_12_PV.reactive_power"][53] > 0.2 and power[2, -1] > 1
    )  # Storage follows its droop.
    jg.write_raw(tmp_path / "case.raw", case)
    jg.write_dyr(tmp_path / "case.dyr", case)
    again = jg.simulate(jg.read(tmp_path / "case.raw", tmp_path / "case.dyr").build(), ts, events)
    np.testing.assert_allclose(again["gen_*.active_power"], sol["gen_*.active_power"], atol=2e-3)
