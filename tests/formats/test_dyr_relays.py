"""Relays from a `.dyr` file: what they cover, what they do, and how they are written back."""

from dataclasses import replace

import numpy as np
import pytest

import jaxgrid as jg

RELAYS = """/ The plan
3 'LDSHBL' '1'  59.3 0.1 0.05  58.9 0.1 0.10  0 0 0  0.08 /
0 'LDSHAL' '*'  59.0 0.1 0.5  0 0 0  0 0 0  0.0 /
3 'LVSHBL' '1'  0  0.50 0.02 0.25  0.4 2.0 0.05  0.3 1.0 0.10  0.01 /
901 'VTGTPAT' 3 1 '1'  0.45 5.0   0.15 0.08 /
902 'FRQDCAT' 3 1 '1'  57.0 61.8  0.10 0.08 /
"""


@pytest.fixture
def read(root, tmp_path):
    folder = root / "tests/data/made"

    def with_relays(text):
        (tmp_path / "case.dyr").write_text((folder / "three_bus.dyr").read_text() + text)
        return jg.read(folder / "three_bus.raw", tmp_path / "case.dyr")

    return with_relays


def test_the_records_and_the_relays_that_are_built(read):
    case = read(RELAYS)
    assert not case.unsupported_models and "relays: 5" in case.summary()
    stages = (59.3, 0.1, 0.05), (58.9, 0.1, 0.1), (0, 0, 0)
    assert case.relays[0] == jg.LoadRelay(3, on="frequency", stages=stages, id="1", breaker=0.08)
    times = {"delay": 0.15, "breaker": 0.08}
    assert case.relays[3] == jg.GeneratorRelay(
        1, on="voltage", measured=3, low=0.45, high=5, number=901, **times
    )
    built = case.build()._setup.relays
    assert [x.level for x in built if "load_3_1" in x.units] == [59.3, 58.9, 0.5, 0.4, 0.3]
    assert {unit[:6] for unit in built[-1].units} == {"gen_1_", "branch"}


def test_a_load_takes_the_narrowest_relay(read, root, tmp_path):
    heads = ["3 'LDSHBL'", "7 'LDSHOW'", "8 'LDSHZN'", "9 'LDSHAR'", "0 'LDSHAL'"]
    text = "".join(f"{head} '*' {55 + i} 0.1 0.1 0 0 0 0 0 0 0 /\n" for i, head in enumerate(heads))
    with pytest.warns(UserWarning, match="no unit of the network.*LDSHOW of owner 7"):
        read(text)
    lines = (root / "tests/data/made/three_bus.raw").read_text().splitlines()
    row = next(i for i, line in enumerate(lines) if line.lstrip().startswith("0 /")) + 1
    cells = lines[row].split(",")
    lines[row] = ",".join([*cells[:3], "9", "8", *cells[5:7], *"0000", "7"])
    (tmp_path / "case.raw").write_text("\n".join(lines))
    case = jg.read(tmp_path / "case.raw", tmp_path / "case.dyr")
    for first in range(5):
        built = replace(case, relays=case.relays[first:][::-1]).build()._setup.relays
        assert [x.level for x in built if x.units == ("load_3_1",)] == [55 + first]


def test_a_screen_reports_what_the_files_relays_shed(read):
    table = jg.screen(read(RELAYS).build(), "bus_3", until=1.0, clear=0.05)
    load = read("").loads[0]
    assert table.relays.tolist() == [1] and table.shed.iloc[0] == pytest.approx(25 * load.p)


def test_they_are_written_back(read, root, tmp_path):
    case, raw, out = read(RELAYS), root / "tests/data/made/three_bus.raw", tmp_path / "out.dyr"
    jg.write_dyr(out, case)
    assert jg.read(raw, out).relays == case.relays
    jg.write_dyr(out, case, original=tmp_path / "case.dyr")
    assert out.read_bytes() == (tmp_path / "case.dyr").read_bytes()

    more = jg.LoadRelay(1, on="voltage", scope="area", stages=[(0.8, 1, 0.1)] * 3, bus=2)
    case = replace(case, relays=[more, *case.relays[:4], replace(case.relays[4], low=57.5)])
    jg.write_dyr(out, case, original=tmp_path / "case.dyr")
    assert jg.read(raw, out).relays == case.relays
    assert out.read_text().endswith(RELAYS.replace("57.0", "57.5"))
    with pytest.raises(ValueError, match="three stages"):
        jg.write_dyr(out, replace(case, relays=[replace(more, stages=np.ones((4, 3)))]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("3 'LDSHBL' '1' 59.3 0.1 0.05 /", "ends with the 10 values"),
        ("3 'LDSHBL' '1' 59.3 0.1 5 0 0 0 0 0 0 0 /", "not from 0 to 1"),
        ("3 'LDSHBL' '1' 59.3 x 0.1 0 0 0 0 0 0 0 /", "t1"),
        ("3 'LDSHBL' '1' 59 0 0 0 0 0 0 0 0 0 /\n" * 2, "have the LDSHBL of line"),
        ("1 'VTGTPAT' 9 1 '1' 0.45 5.0 0.15 0.08 /", "measures bus 9"),
        ("1 'VTGTPAT' 3 1 '1' 1.2 0.5 0.15 0.08 /", "always be picked up"),
    ],
)
def test_bad_records_are_refused_with_their_line(read, text, message):
    with pytest.raises(ValueError, match=rf"case.dyr, line \d+.*{message}"):
        read(text)
