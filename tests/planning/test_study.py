"""Named contingencies from a file, through the screen and the command line, to the report."""

import base64
import csv
import io
import shutil

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup
from matplotlib.image import imread

import jaxgrid as jg
from jaxgrid.cli import main

pytestmark = pytest.mark.xdist_group("planning")

ODD = "=<script>$x^$</script>"
LIST = f"""name,event,target,at,clear,kind,z0,where,remote_clear,reclose,note
stuck breaker,LineFault,branch_8_7_1,1,1.1,SLG,3,0.2,1.3,,"near bus 8, one pole"
,trip branch,branch_8_9_1,1.3
double circuit,LineFault,branch_7_8_1,1,1.1
double circuit,LineFault,branch_7_8_2,1,1.1
plant,TripGenerator,gen_2_*,1
reclosing,LineFault,branch_8_9_2,1,1.08,,,0.9,,1.6
{ODD},BusFault,bus_6,1,1.6
"""


def highest_voltage(sol):
    return 1.1 - sol["bus_*.voltage_magnitude"].max()


CRITERIA = [
    *jg.wecc_criteria(damping=0.03),
    jg.FrequencyLimit(59.6),
    jg.LoadLoss(),
    highest_voltage,
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    (folder / "list.csv").write_text(LIST)
    return folder


@pytest.fixture(scope="module")
def system():
    return jg.cases.kundur().build()


@pytest.fixture(scope="module")
def table(system, folder):
    contingencies = jg.read_contingencies(folder / "list.csv")
    return jg.screen(system, contingencies, criteria=CRITERIA, folder=folder / "rows")


def test_a_row_is_its_single_run(system, table):
    fault = jg.LineFault("branch_8_7_1", 1, 1.1, kind="slg", z0=3, where=0.2, remote_clear=1.3)
    sol = jg.simulate(system, np.arange(1101) * 0.02, [fault, jg.TripBranch("branch_8_9_1", 1.3)])
    row = table.loc["stuck breaker"]
    for criterion in CRITERIA[:6]:
        margin = criterion(sol)
        assert row[f"{criterion.name} margin"] == pytest.approx(float(margin.value), rel=1e-3)
        assert row[f"{criterion.name} where"] == margin.worst
    assert row["highest_voltage margin"] == pytest.approx(float(highest_voltage(sol)), abs=1e-5)
    assert row["nadir"] == pytest.approx(float(jg.nadir(sol)), abs=1e-5)


def test_the_worst_come_first_and_a_split_loses_the_smaller_side(table):
    assert table.index[0] == ODD and table["lost_synchronism"].iloc[0]
    assert table["synchronism where"].iloc[0] == "synchronism was lost"
    assert table["passed"].tolist() == sorted(table["passed"]) and table["passed"].any()
    assert (
        table.loc["plant", "frequency"] == "fail" and "frequency" in table.loc["plant", "failures"]
    )
    split = table.loc["double circuit"]
    assert split["islanded"] == 5 and split["load loss margin"] == pytest.approx(-967)


def test_a_screen_resumes_and_is_saved_whole(system, table, folder):
    contingencies = jg.read_contingencies(folder / "list.csv")
    again = jg.screen(system, contingencies, criteria=CRITERIA, folder=folder / "rows")
    pd.testing.assert_frame_equal(again, table)
    with pytest.raises(ValueError, match="another `folder`"):
        jg.screen(system, contingencies, criteria=CRITERIA[1:], folder=folder / "rows")
    jg.save(folder / "screen.npz", table)
    pd.testing.assert_frame_equal(jg.load(folder / "screen.npz"), table)
    for name, source in (("a", table), ("b", jg.load(folder / "screen.npz"))):
        source.loc[["plant"]].report(folder / f"{name}.html")
    assert (folder / "a.html").read_bytes() == (folder / "b.html").read_bytes()


def test_the_report_needs_no_other_file_and_keeps_names_as_text(table, folder):
    table.report(folder / "report.html", title="A & <b>B</b>", before=table)
    page = BeautifulSoup((folder / "report.html").read_text(), "html.parser")
    assert page.h1.text == "A & <b>B</b>" and not page.find_all(["script", "link", "b"])
    assert [row.th.text for row in page.tbody.find_all("tr")] == table.index.tolist()
    assert [x.text for x in page.find_all("h2")] == table.index[~table["passed"]].tolist()
    whole = table[~table["lost_synchronism"] & ~table["passed"]]
    assert len(page.find_all("img")) == 2 + sum(x.count(",") + 1 for x in whole["failures"])
    for picture in page.find_all("img"):
        data = base64.b64decode(picture["src"].removeprefix("data:image/png;base64,"))
        assert imread(io.BytesIO(data)).std() > 0.05
    table.write_csv(folder / "table.csv")
    assert [*csv.reader((folder / "table.csv").read_text().splitlines())][1][0] == f"'{ODD}"
    with pytest.raises(ValueError, match="Select rows, not columns"):
        table[["nadir"]].report(folder / "report.html")


@pytest.mark.slow
def test_an_accelerators_code_gives_the_same_table(system, table, folder, code_for):
    with code_for("gpu"):
        again = jg.screen(system, jg.read_contingencies(folder / "list.csv"), criteria=CRITERIA)
    margins = [name for name in table if name.endswith("margin")]
    assert again["failures"].equals(table["failures"])
    np.testing.assert_allclose(again[margins], table[margins], rtol=1e-3, atol=1e-3)


def test_saved_runs_and_screens_of_format_1_open(root, tmp_path):
    sol, table = (jg.load(root / f"tests/data/{x}_format_1.npz") for x in ("solution", "screen"))
    assert sol.log().event.tolist() == ["fault", "clear", "trip"] and sol.final.t == 2
    assert float(jg.FrequencyLimit(high=60.1)(sol).value) < 0 and table.index.tolist() == ["plant"]
    table.report(tmp_path / "report.html")
    assert "<img" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("contingencies", "message"),
    [
        ({"a": [jg.TripGenerator("gen_9_1", 1)]}, "Contingency 'a': No generator"),
        ({"a": [jg.ShedLoad("load_*", below=59, share=0.1)]}, "in `relays=`"),
        (
            {"a": [jg.TripGenerator("gen_1_1", 1), jg.TripGenerator("gen_2_1", 40)]},
            "Say with `until`",
        ),
        ({"a": "gen_1_1"}, "is no event"),
        ({}, "no contingency"),
    ],
)
def test_bad_contingencies(system, contingencies, message):
    with pytest.raises(ValueError, match=message):
        jg.screen(system, contingencies)


def described(path):
    return {k: [(type(x), vars(x)) for x in v] for k, v in jg.read_contingencies(path).items()}


@pytest.mark.parametrize(
    ("delimiter", "encoding"), [(",", "utf-8-sig"), (";", "cp1252"), ("\t", "utf-16")]
)
def test_a_list_as_a_spreadsheet_saves_it(folder, tmp_path, delimiter, encoding):
    rows = [*csv.reader(LIST.splitlines())]
    rows = [[x.title() for x in rows[0]], *rows[1:], []]
    with (tmp_path / "list.csv").open("w", encoding=encoding, newline="") as file:
        cells = [[x.replace(".", ",") if delimiter == ";" else x for x in row] for row in rows]
        csv.writer(file, delimiter=delimiter).writerows(
            row + [""] * (13 - len(row)) for row in cells
        )
    assert described(tmp_path / "list.csv") == described(folder / "list.csv")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (",remote_clear", ",remote", "line 1: No column matches 'remote'"),
        ("name,", "note,", "line 1: the column `note` is there twice"),
        ("trip branch", "open", "line 3: No kind of event"),
        ("SLG,3", "SLG,", "line 2: .*needs `z0`"),
        ("1,1.08", "1,0.08", "line 7: `clear` is before `at`"),
        ("gen_2_*,1", "gen_2_*,1,2", "line 6: a TripGenerator has no `clear`"),
        ("gen_2_*,1", "gen_2_*,nan", "line 6: `at` is 'nan'"),
        ("gen_2_*,1", "gen_2_*", "line 6: the cell of `at` is empty"),
        ('"near bus 8, one pole"', "near, one", "line 2: a cell has no column"),
    ],
)
def test_a_fault_in_a_list_is_named_by_its_line(tmp_path, old, new, message):
    (tmp_path / "list.csv").write_text(LIST.replace(old, new, 1))
    with pytest.raises(ValueError, match=f"list.csv, {message}"):
        jg.read_contingencies(tmp_path / "list.csv")


@pytest.fixture
def command(folder, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copy(folder / "list.csv", tmp_path)
    jg.write_raw("case.raw", jg.cases.kundur())
    jg.write_dyr("case.dyr", jg.cases.kundur())

    def command(name, *flags, dyr="case.dyr"):
        code = main([name, "case.raw", dyr, "--no-cache", *flags])
        return code, *capsys.readouterr()

    return command


def test_the_check_command(command, tmp_path):
    code, out, err = command("check")
    assert (
        (code, err) == (0, "")
        and "buses: 11" in out
        and "10 s: flat" in out
        and "0.63 Hz, 19.0%" in out
    )
    text = (tmp_path / "case.dyr").read_text()
    (tmp_path / "odd.dyr").write_text(
        text.replace(" 1.1 0.3 ", " 0.5 0.3 ", 1) + "1 'NOSUCH' 1 2 /\n"
    )
    code, out, err = command("check", "--no-modes", dyr="odd.dyr")
    assert code == 1 and "unsupported: NOSUCH" in out and "gen_1_1.governor.VMAX" in out
    assert (
        command("check", "--no-modes", "--widen-limits", "--drop-unsupported", dyr="odd.dyr")[0]
        == 0
    )
    code, out, err = command("run", dyr="odd.dyr")
    assert code == 2 and "--drop-unsupported" in err
    assert command("check", dyr="none.dyr")[0] == command("run", "--save", "a.txt")[0] == 2


def test_the_run_and_screen_commands(command, tmp_path):
    files = [x for name in ("a.csv", "a.cfg", "a.npz", "a.png") for x in ("--save", name)]
    code, out, _ = command("run", "--fault", "bus_7", "--until", "3", *files)
    sol = jg.load("a.npz")
    assert code == 0 and "events at: 1 s" in out and sol["bus_7.voltage_magnitude"][105] < 0.01
    np.testing.assert_allclose(pd.read_csv("a.csv")["gen_1_1.speed"], sol["gen_1_1.speed"])
    assert (tmp_path / "a.dat").exists() and imread("a.png").std() > 0.05
    code, out, _ = command("run", "--fault", "bus_7", "--until", "3", "--duration", "1")
    assert code == 1 and "synchronism was lost" in out
    flags = "--each", "gen_2_1", "bus_7", "--until", "5", "--save", "a.html", "--criteria"
    code, out, _ = command("screen", *flags, "frequency=59.6")
    assert (
        code == 1 and "1 of 2 contingencies" in out and "<img" in (tmp_path / "a.html").read_text()
    )
    assert command("screen", *flags, "frequency=low")[0] == 2
