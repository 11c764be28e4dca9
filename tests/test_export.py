"""Solutions as tables, files and figures."""

import csv

import comtrade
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


def test_a_plot_has_units_and_draws_names_as_text():
    speed, voltage = solution().plot().axes
    assert (speed.get_ylabel(), voltage.get_ylabel()) == ("Frequency, Hz", "Voltage, pu")
    drawn = [line.get_xydata()[:, 1] for line in speed.lines]
    np.testing.assert_array_equal(drawn, np.where(TS == 0, np.nan, [60 * TS, -60 * TS]))
    figure = solution().plot("*")
    figure.canvas.draw()
    assert figure.axes[-1].get_legend().get_texts()[0].get_text().startswith("_$")
    plt.close("all")


def test_many_signals_show_the_worst_over_an_envelope_with_a_limit_and_another_run():
    def sagging(depth):
        return jg.Solution(
            TS, {f"bus_{k}.voltage_magnitude": 1 - depth * k * TS for k in range(20)}
        )

    figure = sagging(0.02).plot(
        "*", worst=2, criteria=[jg.VoltageDip(0.7, 0)], against=sagging(0.01)
    )
    plain, judged = figure.axes
    names = [text.get_text() for text in plain.get_legend().get_texts()]
    assert names == ["bus_19", "bus_18", "range of all 20", "this run", "other run"]
    ends = [
        [line.get_ydata()[-1] for line in ax.lines if len(line.get_ydata())] for ax in figure.axes
    ]
    np.testing.assert_allclose(ends[0], [0.62, 0.64, 0.81, 0.82])
    np.testing.assert_allclose(ends[1], [0.62, 0.64, 0.81, 0.82, 0.7, 0.62])
    band = judged.collections[0].get_paths()[0].vertices[:, 1]
    np.testing.assert_allclose([band.min(), band.max()], [0.62, 1])
    plt.close("all")


@pytest.mark.parametrize("ts", [np.arange(50) / 120, np.arange(50) ** 2 / 1000])
def test_a_comtrade_record_opens_in_another_reader(tmp_path, ts):
    series = {"bus_1.frequency": 60 + 0.1 * np.sin(9 * ts), "gen_1_1.rotor_angle": 1 + 0 * ts}
    jg.Solution(ts, series | {"a,b": ts}, event_times=[0.25]).to_comtrade(tmp_path / "run.v1.cfg")
    record = comtrade.load(str(tmp_path / "run.v1.cfg"), use_double_precision=True)
    assert record.analog_channel_ids == [*series, "a?b"] and record.trigger_time == 0.25
    assert [channel.uu for channel in record.cfg.analog_channels] == ["Hz", "rad", "pu"]
    np.testing.assert_allclose(record.time, ts, atol=1e-6)
    np.testing.assert_allclose(record.analog[:2], [*series.values()], atol=3e-6 * 0.2, rtol=0)


def test_a_notebook_shows_a_figure_once_and_a_summary_as_lines(monkeypatch):
    monkeypatch.setattr(plt, "get_backend", lambda: "inline")
    figure = solution().plot()
    assert plt.fignum_exists(figure.number)
    assert figure._repr_html_() is None and not plt.fignum_exists(figure.number)
    assert repr(jg.cases.kundur().summary()).splitlines()[1] == "buses: 11"
