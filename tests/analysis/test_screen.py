"""A screen of the two-area system, against single runs."""

import runpy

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
    assert table["nadir"][~lost].is_monotonic_increasing and (folder / "screen.png").exists()
    islanded = table["islanded"][table["islanded"] > 0].to_dict()
    assert islanded["branch_1_5_1"] == 1 and islanded["branch_6_7_1"] == 4 and len(islanded) == 8


def test_rows_equal_single_runs(system, table):
    for name, row in table[table["islanded"] == 0].iterrows():
        sol = single(system, name, throw=False)
        assert (sol.lost_synchronism, sol.step_times[-1]) == pytest.approx(
            (row["lost_synchronism"], row["end"])
        )
        assert jg.nadir(sol) == pytest.approx(row["nadir"], abs=1e-7)
        assert jg.rocof(sol) == pytest.approx(row["rocof"], abs=1e-6)
        voltages = sol["bus_*"][:, 6 if name.startswith("bus") else 0 :]
        assert voltages.min() == pytest.approx(row["lowest_voltage"], abs=1e-7)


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


def test_sharing_the_droops_raises_the_worst_nadir(root, tmp_path, capsys):
    main = runpy.run_path(str(root / "examples" / "tune_droops.py"))["main"]
    before, after, total = main(["--output", str(tmp_path)])
    assert after.min() > before.min() + 0.01 and total == pytest.approx(1)
    with pytest.raises(SystemExit):
        main(["--output", str(tmp_path), "--bounds", "1.2", "2"])
    assert "cannot keep the total" in capsys.readouterr().err
