"""Solutions as tables, files and figures."""

import csv

import jax
import matplotlib.pyplot as plt
import numpy as np
import pytest

import jaxgrid as jg

TS = np.linspace(0, 1, 4)


def solution(scale=1.0, ok=True):
    outputs = {"gen_1_1.speed": scale * TS, "gen_2_1.speed": -TS, "bus_1.voltage_magnitude": TS**2}
    return jg.Solution(TS, outputs | {"=1+1": TS, r"_$\\oops{$.$^$": TS}, ok=ok)


def test_a_table_and_a_batch_with_a_failure():
    table = solution().to_dataframe(["bus_*", "gen_2_1.speed"])
    assert list(table) == ["bus_1.voltage_magnitude", "gen_2_1.speed"]
    np.testing.assert_array_equal(table.reset_index(), np.c_[TS, TS**2, -TS])
    batch = jax.vmap(solution)(np.array([2.0, 3.0]), np.array([True, False]))
    with pytest.warns(UserWarning, match=r"scenarios \[1\] are not ok"):
        table = batch.to_dataframe("gen_*.speed")
    np.testing.assert_array_equal(table.loc[1], np.c_[3 * TS, -TS])


def test_a_csv_keeps_every_digit_and_holds_no_formula(tmp_path):
    solution().to_csv(tmp_path / "run.csv", ["bus_*", "=1+1"])
    header, *rows = csv.reader((tmp_path / "run.csv").read_text().splitlines())
    assert header == ["t", "bus_1.voltage_magnitude", "'=1+1"]
    np.testing.assert_array_equal(np.array(rows, float), np.c_[TS, TS**2, TS])


def test_a_plot_groups_by_quantity_and_draws_names_as_text():
    speed, voltage = solution().plot().axes
    assert (speed.get_ylabel(), voltage.get_ylabel()) == ("speed", "voltage_magnitude")
    drawn = [line.get_xydata()[:, 1] for line in speed.lines]
    np.testing.assert_array_equal(drawn, np.where(TS == 0, np.nan, [TS, -TS]))
    figure = solution().plot("*")
    figure.canvas.draw()
    assert figure.axes[-1].get_legend().get_texts()[0].get_text().startswith("_$")
    plt.close("all")


def test_a_notebook_shows_a_figure_once_and_a_summary_as_lines(monkeypatch):
    monkeypatch.setattr(plt, "get_backend", lambda: "inline")
    figure = solution().plot()
    assert plt.fignum_exists(figure.number)
    assert figure._repr_html_() is None and not plt.fignum_exists(figure.number)
    assert repr(jg.cases.kundur().summary()).splitlines()[1] == "buses: 11"
