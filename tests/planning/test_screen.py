"""A screen of the two-area system, against single runs."""

import runpy
import shutil
import sqlite3
from contextlib import closing

import equinox as eqx
import numpy as np
import pandas as pd
import pytest

import jaxgrid as jg

pytestmark = pytest.mark.xdist_group("test_kundur")


@pytest.fixture(scope="module")
def system():
    return jg.cases.kundur().build()


@pytest.fixture(scope="module")
def folder(root, tmp_path_factory):
    folder = tmp_path_factory.mktemp("screen")
    runpy.run_path(str(root / "examples" / "screen.py"))["main"](["--output", str(folder)])
    return folder


@pytest.fixture(scope="module")
def table(folder):
    return pd.read_csv(folder / "screen.csv", index_col=0)


def single(system, name, clear=0.1, unit=None, **options):
    kind = name.partition("_")[0]
    unit = name if kind == "gen" else unit
    events = [
        jg.BusFault(name if kind == "bus" else "bus_1", 0 if kind == "bus" else np.inf, clear),
        jg.TripBranch(*((name, 0) if kind == "branch" else ("branch_5_6_1", np.inf))),
        jg.TripGenerator(unit or "gen_1_1", 0 if unit else np.inf),
    ]
    outputs = ["gen_*.speed", "bus_*.voltage_magnitude"]
    ts = np.arange(501) * 0.02
    return jg.simulate(system, ts, events, outputs=outputs, max_angle=2 * np.pi, **options)


def test_every_contingency_has_a_row_in_order(table, folder):
    assert len(table) == 4 + 12 + 11 and not table.isna().any(axis=None)
    lost = table["lost_synchronism"]
    assert lost.is_monotonic_decreasing and lost.any() and not table["failed"].any()
    sound = ~lost & ~table["voltage_collapse"]
    assert sound.is_monotonic_increasing and table["nadir"][sound].is_monotonic_increasing
    assert (folder / "screen.png").exists()
    islanded = table["islanded"][table["islanded"] > 0].to_dict()
    assert islanded["branch_1_5_1"] == 1 and islanded["branch_6_7_1"] == 4 and len(islanded) == 8


def test_rows_equal_single_runs(system, table):
    for name, row in table[table["islanded"] == 0].iterrows():
        sol = single(system, name, throw=False)
        assert (sol.lost_synchronism, sol.step_times[-1]) == pytest.approx(
            (row["lost_synchronism"], row["end"])
        )
        sol = eqx.tree_at(lambda s: s.ok, sol, True)  # A row holds up to its end.
        assert jg.nadir(sol) == pytest.approx(row["nadir"], abs=1e-7)
        assert jg.rocof(sol) == pytest.approx(row["rocof"], abs=1e-6)
        voltages = sol["bus_*"][:, 6 if name.startswith("bus") else 0 :]
        assert voltages.min() == pytest.approx(row["lowest_voltage"], abs=1e-7)


def test_a_voltage_collapse_ranks_next_to_the_losses_of_synchronism(table):
    row = table.loc["branch_9_10_1"]
    assert row["voltage_collapse"] and row["lowest_bus"] == "bus_9" and row["lowest_voltage"] < 0.4
    assert table.index[3] == "branch_9_10_1" and table["lowest_voltage"][-15:].min() > 0.7


def test_a_folder_of_format_1_resumes(root, system, table, tmp_path):
    saved = shutil.copytree(root / "tests" / "data" / "screen-format-1", tmp_path / "saved")
    for _ in range(2):
        found = jg.screen(system, folder=saved)
        assert found["lost_synchronism"].tolist() == table["lost_synchronism"].tolist()
        held = table[~table["lost_synchronism"]]  # The others end with a step of the solver.
        pd.testing.assert_frame_equal(found.loc[held.index], held, atol=2e-3, check_dtype=False)
    with closing(sqlite3.connect(saved / "host-0-1.sqlite")) as database:
        assert 0 < database.execute("SELECT count(*) FROM results").fetchone()[0] < 14


def test_a_generator_that_the_trip_cuts_off_is_not_out_of_step(system):
    """With the fault at its own terminal gone, the rest sees that of a trip with a fault."""
    time = jg.critical_clearing_time(system, "bus_5", trip="branch_1_5_1", resolution=2e-3)
    assert 0.1 < time < 1
    for clear, lost in ((time, False), (time + 2e-3, True)):
        events = [
            jg.BusFault("bus_5", 0, clear),
            jg.TripBranch("branch_1_5_1", clear),
            jg.TripGenerator("gen_1_1", clear),
        ]
        outputs = ["gen_*.speed", "bus_*.voltage_magnitude"]
        options = {"outputs": outputs, "max_angle": 2 * np.pi, "throw": False}
        sol = jg.simulate(system, np.linspace(0, 5 + clear, 501), events, **options)
        assert sol.lost_synchronism == lost and sol.ok != lost


def test_a_unit_that_is_cut_off_counts_as_tripped(table):
    metrics = ["nadir", "rocof"]
    cut, tripped = table.loc[["branch_2_6_1", "gen_2_1"], metrics].to_numpy()
    np.testing.assert_allclose(cut, tripped, atol=1e-4)


def test_a_clearing_time_parts_stable_faults_from_others(system, folder):
    times = pd.read_csv(folder / "clearing_times.csv", index_col=0).iloc[:, 0]
    assert len(times) == 3
    for bus, time in times.items():
        assert single(system, bus, time).ok
        with pytest.raises(jg.SimulationError, match="Synchronism is lost"):
            single(system, bus, time + 2e-3)


def test_bad_arguments(system):
    with pytest.raises(ValueError, match="Did you mean 'gen_"):
        jg.screen(system, "gen_9_1")
    with pytest.raises(ValueError, match="must be after `clear`"):
        jg.screen(system, clear=20.0)


@pytest.mark.slow
def test_sharing_the_droops_raises_the_worst_nadir(root, tmp_path, capsys):
    main = runpy.run_path(str(root / "examples" / "tune_droops.py"))["main"]
    before, after, total = main(["--output", str(tmp_path)])
    assert after.min() > before.min() + 0.01 and total == pytest.approx(1)
    with pytest.raises(SystemExit):
        main(["--output", str(tmp_path), "--bounds", "1.2", "2"])
    assert "cannot keep the total" in capsys.readouterr().err
