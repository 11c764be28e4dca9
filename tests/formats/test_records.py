"""Recordings as recorders and spreadsheets write them."""

import struct
from datetime import datetime, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxgrid as jg

N = 40
T = np.arange(N) * 0.02
P = np.round(np.sin(np.arange(N)) * 1500, 2)
F = np.round(50 + 0.05 * np.cos(np.arange(N) / 3), 4)
ROWS = [[f"{t:.2f}", f"{p:.2f}", f"{f:.4f}"] for t, p, f in zip(T, P, F, strict=True)]
HEADER = ["time", "P", "f"]


def text(rows=ROWS, header=(HEADER,), separator=",", decimal="."):
    body = [[cell.replace(".", decimal) for cell in row] for row in rows]
    return "".join(separator.join(row) + "\n" for row in [*header, *body])


def changed(row, column, cell):
    rows = [list(cells) for cells in ROWS]
    rows[row][column] = cell
    return rows


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("records") / "log.csv"

    def read(content, **options):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return jg.read_record(path, **{"inputs": "P", "outputs": "f"} | options)

    return read


def assert_clean(record):
    assert record.dt == pytest.approx(0.02, rel=1e-9) and record.valid.all()
    np.testing.assert_array_equal(np.hstack([record.inputs, record.outputs]), np.c_[P, F])


@given(
    marks=st.sampled_from([",.", ";,", ";.", "\t,", "\t.", "|.", " ."]),
    title=st.sampled_from([[], [["Substation_7"]], [["Rate", "50"], ["Site", "Süd"], []]]),
    units=st.sampled_from([[], [["s", "MW", "Hz"]], [["[s]", "[MW]", "[Hz]"]]]),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_every_dialect_gives_the_same_record(read, marks, title, units, line_end, encoding):
    content = text(ROWS, [*title, HEADER, *units], *marks) + "\n"
    assert_clean(read(content.replace("\n", line_end).encode(encoding)))


@pytest.mark.parametrize(
    "content",
    [
        "sep=;\n" + text(separator=";", decimal=","),
        "# made by a logger\n" + text().replace("\n", ",\n"),
        text([[f'"{cell}"' for cell in row] for row in ROWS], decimal=","),
        text([[t, f'"{float(p):,.2f}"', f] for t, p, f in ROWS]),
        text(ROWS[:20]) + text(ROWS[20:]),
        text(header=[["Time (s)", "P [MW]", "f [Hz]"]]),
        text([[f"{1000 * float(t):.0f}", p, f] for t, p, f in ROWS], [["t [ms]", "P", "f"]]),
    ],
    ids=["declared", "trailing", "quoted", "thousands", "joined", "bracketed", "milliseconds"],
)
def test_other_spellings(read, content):
    assert_clean(read(content))


@pytest.mark.parametrize(
    ("names", "pattern"),
    [
        (["Timestamp"], "%Y-%m-%dT%H:%M:%S.%f+01:00"),
        (["Date", "Time"], "%d.%m.%Y,%H:%M:%S.%f"),
        (["Date", "Time"], "%m/%d/%Y,%I:%M:%S.%f %p"),
        (["Time"], "%H:%M:%S.%f"),
    ],
)
def test_dates_and_times_across_midnight(read, names, pattern):
    first = datetime(2024, 1, 2, 23, 59, 59, 700_000)
    rows = [[(first + timedelta(seconds=float(t))).strftime(pattern), p, f] for t, p, f in ROWS]
    assert_clean(read(text(rows, [[*names, "P", "f"]])))


@pytest.mark.parametrize("ticks", [1, 10**3, 10**6, 10**9])
def test_unix_times(read, ticks):
    rows = [[str(ticks * (1_710_410_400 + 2 * i)), *row[1:]] for i, row in enumerate(ROWS)]
    assert read(text(rows)).dt == pytest.approx(2, rel=1e-9)


@pytest.mark.parametrize("first", [45365.4, 0.4])
def test_a_spreadsheets_days_are_not_taken_for_seconds(read, first):
    content = text(
        [[f"{first + t / 86400:.10f}", *row[1:]] for t, row in zip(T, ROWS, strict=True)]
    )
    with pytest.raises(ValueError, match=r"line 2: .*`dt=0\.02` for days"):
        read(content)
    assert_clean(read(content, dt=0.02))


def test_jittered_stamps_keep_their_rows(read):
    stamps = T + np.random.default_rng(0).uniform(-3e-3, 3e-3, N)
    assert_clean(read(text([[f"{t:.4f}", *row[1:]] for t, row in zip(stamps, ROWS, strict=True)])))


def test_a_file_without_times_or_names(read):
    assert_clean(read(text([row[1:] for row in ROWS], []), inputs=0, outputs=1, dt=0.02))
    with pytest.raises(ValueError, match="no time column"):
        read(text([row[1:] for row in ROWS], [HEADER[1:]]))


@pytest.mark.parametrize(
    ("rows", "options", "message", "masked"),
    [
        (changed(7, 2, "NaN"), {}, "line 9: 'f' has no value", [7]),
        (changed(7, 2, "#DIV/0!"), {}, "line 9: 'f' has no value", [7]),
        (changed(0, 2, ""), {}, "line 2: 'f' has no value", [0]),
        (changed(7, 1, ""), {}, "line 9: 'P' has no value", [7]),
        (changed(7, 2, "0"), {}, "line 9: 'f' drops out to 0", [7]),
        (changed(7, 1, "-9999"), {"missing": [-9999]}, "line 9: 'P' drops out to -9999", [7]),
        (ROWS[:7] + ROWS[10:], {}, "line 9: 3 rows are lost", [7, 8, 9]),
        ([*ROWS[:-1], ROWS[-1][:2]], {}, "line 41: 'f' has no value", [39]),
    ],
)
def test_a_gap_is_refused_by_line_or_masked(read, rows, options, message, masked):
    with pytest.raises(ValueError, match=rf"log\.csv, {message}.*gaps='mask'"):
        read(text(rows), **options)
    with pytest.warns(UserWarning, match=f"{len(masked)} of the 40 rows"):
        record = read(text(rows), gaps="mask", **options)
    assert np.flatnonzero(~record.valid).tolist() == masked
    np.testing.assert_array_equal(record.outputs[record.valid, 0], np.delete(F, masked))


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (text(changed(3, 2, "5o.1")), {}, "line 5: in 'f', '5o.1' is not a number"),
        (text(changed(0, 0, "#REF!")), {}, "line 2: the time is missing"),
        (text(changed(39, 0, "####")), {}, "line 41: in 'time', '####' is not a number"),
        (text(changed(3, 0, "0.02")), {}, "line 5: the time does not increase"),
        (text(changed(3, 0, "0.0699")), {}, "line [56]: the time is off the regular step"),
        (text(changed(3, 2, "50,1")), {}, "line 5: the row has 4 cells"),
        (text(), {"dt": 0.1}, "steps by 0.02 s, not `dt` = 0.1"),
        (text(), {"outputs": "ff"}, "'ff'.*'f'"),
        (text([[t, "1,250", "50"] for t in "123"], separator="\t"), {}, "line 2.*`decimal="),
        (text([]), {}, "no rows of numbers"),
        (b"PK\x03\x04", {}, "workbook"),
    ],
    ids=range(11),
)
def test_bad_files(read, content, options, message):
    with pytest.raises(ValueError, match=message):
        read(content, **options)


@pytest.mark.parametrize(("name", "turn"), [("f (deg)", 360), ("f [rad]", 2 * np.pi)])
def test_angles_are_unwrapped_and_other_channels_are_not(read, name, turn):
    angle = turn * (0.3 + 0.07 * np.arange(N))
    wrapped = (angle + turn / 2) % turn - turn / 2
    rows = [[row[0], str(a), str(a)] for row, a in zip(ROWS, wrapped, strict=True)]
    record = read(text(rows, [["t", "P (MW)", name]]))
    np.testing.assert_allclose(record.outputs[:, 0], angle)
    np.testing.assert_allclose(record.inputs[:, 0], wrapped)


@pytest.mark.parametrize("kind", ["ASCII", "BINARY"])
def test_comtrade(tmp_path, kind):
    counts = np.rint(np.c_[P * 10, (F - 50) * 1e4]).astype(int)
    (tmp_path / "r.cfg").write_text(
        "Site,Recorder,1999\n2,2A,0D\n1,P,,,MW,0.1,0,0,-32767,32767,1,1,P\n"
        f"2,f,,,Hz,0.0001,50,0,-32767,32767,1,1,P\n50\n1\n50,{N}\n"
        f"01/02/2024,10:00:00.000000\n01/02/2024,10:00:00.000000\n{kind}\n1\n"
    )
    rows = [(k + 1, 20_000 * k, *row) for k, row in enumerate(counts.tolist())]
    lines = [
        (",".join(map(str, row)) + "\n").encode() if kind == "ASCII" else struct.pack("<IIhh", *row)
        for row in rows
    ]
    (tmp_path / "r.dat").write_bytes(b"".join(lines))
    record = jg.read_record(tmp_path / "r.cfg", inputs="P", outputs="f")
    assert record.dt == pytest.approx(0.02)
    np.testing.assert_allclose(record.inputs[:, 0], P, atol=0.051)
    np.testing.assert_allclose(record.outputs[:, 0], F)

    (tmp_path / "r.dat").write_bytes(b"".join(lines[:30]))
    with pytest.raises(ValueError, match="ends after 30 of its 40 samples"):
        jg.read_record(tmp_path / "r.cfg", outputs="f")
    (tmp_path / "r.dat").unlink()
    with pytest.raises(FileNotFoundError, match=r"r\.dat is missing"):
        jg.read_record(tmp_path / "r.cfg", outputs="f")


def test_the_tanks_record(reference_dir):
    path = reference_dir / "measured" / "cascaded_tanks.csv"
    record = jg.read_record(path, inputs="uEst", outputs="yEst", dt=4)
    expected = np.genfromtxt(path, delimiter=",", skip_header=1, usecols=(0, 2))
    np.testing.assert_array_equal(np.hstack([record.inputs, record.outputs]), expected)


def test_the_pmu_record_shows_its_published_oscillation_and_its_dropouts(reference_dir):
    path = reference_dir / "measured" / "isone_case3_pmu.csv"
    record = jg.read_record(path, outputs=[f"Sub:2:Ln:2 {q}" for q in ("VM", "VA", "IM", "IA")])
    assert len(record) == 5400 and 1 / record.dt == pytest.approx(30, abs=1e-3)
    vm, va, im, ia = record.outputs.T
    assert np.abs(np.diff(va)).max() < 5 and np.ptp(va) > 360
    power = (3e-3 * vm * im * np.cos(np.radians(va - ia)))[2100:3450]
    spectrum = np.abs(np.fft.rfft((power - power.mean()) * np.hanning(1350), 30_000))
    assert spectrum.argmax() / 1000 == pytest.approx(1.13, abs=0.01)
    with pytest.warns(UserWarning, match="63 of the 5400 rows"):
        jg.read_record(path, outputs="Sub:1:Ln:1 F", gaps="mask")
