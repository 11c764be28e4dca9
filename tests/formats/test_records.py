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


@pytest.mark.parametrize(
    ("name", "options", "dt", "values"),
    [
        ("sag_Va.csv", {"outputs": "Va"}, 0.02, [230.1, 229.8, 230, 23.5, 23.1, 229, 230.2, 230]),
        ("unit1.csv", {"outputs": "y"}, 0.02, [1, 2, 3, 1, 2, 3]),
        ("busnames_dt.csv", {"outputs": 1, "dt": 0.02}, 0.02, 1 + np.arange(6) / 100),
        ("busnames_dt.csv", {"outputs": "102"}, 0.02, 0.9 + np.arange(6) / 100),
        ("thou.csv", {"outputs": "P", "decimal": ","}, 1, [998, 999, 1001, 1003, 1002, 997]),
        ("historian.csv", {"outputs": "Value"}, 1, 50 + np.arange(6) / 100),
        ("c_nofrac.cfg", {"outputs": "Va"}, 0.001, 1 + 5 * np.arange(6)),
    ],
)
@pytest.mark.filterwarnings("error")
def test_files_that_invite_a_wrong_guess(root, name, options, dt, values):
    record = jg.read_record(root / "tests" / "data" / "made" / name, **options)
    assert record.dt == pytest.approx(dt)
    np.testing.assert_allclose(record.outputs[:, 0], values)


def test_a_total_is_no_sample(root):
    with pytest.warns(UserWarning, match="line 8: the data ends before 'Total'"):
        record = jg.read_record(
            root / "tests" / "data" / "made" / "total.csv", outputs="y", dt=0.02
        )
    assert len(record) == 6


def timed(stamps, name="time"):
    return text(
        [[str(t), *row[1:]] for t, row in zip(stamps, ROWS, strict=True)], [[name, "P", "f"]]
    )


CLOCK = [f"1000{s}" if s < 60 else f"1001{s - 60:02}" for s in range(40, 80)]


@pytest.mark.parametrize(
    ("content", "message", "options", "dt"),
    [
        (timed(range(N), "time (cycles)"), "'cycles' is no unit", {"time_unit": 0.02}, 0.02),
        (timed(range(N), "time_ticks"), "'ticks' is no unit", {"time_unit": "ms"}, 0.001),
        (timed(CLOCK), "time of day 10:00:40", {"time_unit": "hhmmss"}, 1),
        (timed(range(100000, 104000, 100)), "time of day", {"time_unit": "hhmmss"}, 60),
        (timed(range(100000, 104000, 100)), "time of day", {"time_unit": "s"}, 100),
        (timed(f"20240304{t}" for t in CLOCK), "time of day", {"time_unit": "hhmmss"}, 1),
        (text(separator="!"), "`separator=`", {"separator": "!"}, 0.02),
    ],
    ids=range(7),
)
def test_an_ambiguous_file_names_the_argument_that_settles_it(read, content, message, options, dt):
    with pytest.raises(ValueError, match=message):
        read(content)
    record = read(content, **options)
    assert record.dt == pytest.approx(dt) and np.array_equal(record.outputs[:, 0], F)


def test_a_first_row_that_may_be_bus_numbers_is_asked_about(read):
    content, options = (
        text([row[1:] for row in ROWS], [["101", "102"]]),
        {"inputs": 0, "outputs": 1},
    )
    with pytest.raises(ValueError, match=r"line 1: .*`header=1` if they are"):
        read(content, dt=0.02, **options)
    assert_clean(read(content, dt=0.02, header=1, **options))
    assert len(read(content, dt=0.02, header=0, **options)) == N + 1


def test_a_thousands_point_is_asked_about(root):
    with pytest.raises(ValueError, match=r"line 4: '1\.001' can be read in two ways.*`decimal="):
        jg.read_record(root / "tests" / "data" / "made" / "thou.csv", outputs="P")


@pytest.mark.parametrize(
    "preamble",
    [
        "Model,DPO4104\nFirmware Version,2.1\n\nRecord Length,40\nSample Interval,0.02\n"
        "Probe Attenuation,10,10\nVertical Units,V,V\nVertical Offset,0,0\nLabel,,\n",
        "Record Length,40,Points\nTrigger Point,20,Samples\nTrigger Time,10:00:00,s\n",
    ],
    ids=range(2),
)
def test_an_oscilloscope_s_preamble(read, preamble):
    assert_clean(read(preamble + text()))
    assert_clean(read(preamble + text(), header=preamble.count("\n") + 1))


@pytest.mark.parametrize("name", ["Va", "Ia", "Phase A", "range", "delta P"])
@pytest.mark.parametrize("levels", [(230, 23), (5.5, 0.3), (345, 2)])
@pytest.mark.filterwarnings("ignore:.*jumps as an angle may")
def test_a_sag_is_not_unwrapped(read, name, levels):
    values = np.where(abs(T - 0.4) < 0.1, *levels[::-1]) + F - 50
    content = text(
        [[row[0], "0", str(x)] for row, x in zip(ROWS, values, strict=True)], [["t", "P", name]]
    )
    np.testing.assert_array_equal(read(content, outputs=name).outputs[:, 0], values)


def test_an_angle_with_no_unit(read):
    def angle(name, wrapped, **options):
        rows = [[row[0], "0", str(x)] for row, x in zip(ROWS, wrapped, strict=True)]
        return read(text(rows, [["t", "P", name]]), outputs=name, missing=[], **options).outputs[
            :, 0
        ]

    turning = 101 + 10.0 * np.arange(N)
    np.testing.assert_allclose(angle("VA", (turning + 180) % 360 - 180), turning)
    np.testing.assert_allclose(angle("V_angle", turning % 360), turning)
    np.testing.assert_allclose(angle("VA", turning % 360, unwrap=["VA"]), turning)
    with pytest.warns(UserWarning, match="'VA'.*List it in `unwrap=`"):
        np.testing.assert_allclose(angle("VA", turning % 360), turning % 360)


COUNTS = np.rint(np.c_[P * 10, (F - 50) * 1e4]).astype(int)
PACKED = {"BINARY": "<IIhhH", "BINARY32": "<IIiiH", "FLOAT32": "<IIffH"}


@pytest.fixture(params=["ASCII", *PACKED])
def comtrade(request, tmp_path):
    """Return a function that writes a record, with some changes, and reads it."""
    kind = request.param
    cfg = (
        "Site,Recorder,1999\n3,2A,1D\n1,P,,,MW,0.1,0,0,-32767,32767,1,1,P\n"
        f"2,f,,,Hz,0.0001,50,0,-32767,32767,1,1,P\n1,trip,,,0\n50\n1\n50,{N}\n"
        f"01/02/2024,10:00:00.000000\n01/02/2024,10:00:00.000000\n{kind}\n1\n"
    )
    gaps = {
        "ASCII": [" 99999", ""],
        "BINARY": [-(2**15)],
        "BINARY32": [-(2**31)],
        "FLOAT32": [np.nan],
    }

    def read(change=("", ""), first=1, count=N, gap=False, suffix=".cfg", **options):
        counts = np.resize(COUNTS, (count, 2)).tolist()
        rows = [[first + k, 20_000 * k, *row, k % 2] for k, row in enumerate(counts)]
        for row, mark in zip(rows[7:9], (gaps[kind] * 2)[: 2 * gap], strict=False):
            row[3] = mark
        data = b"".join(
            struct.pack(PACKED[kind], *r)
            if kind in PACKED
            else f"{','.join(map(str, r))}\n".encode()
            for r in rows
        )
        head = cfg.replace(*change).encode()
        (tmp_path / "r.cfg").write_bytes(head)
        (tmp_path / "r.dat").write_bytes(data)
        parts = (
            b"--- file type: CFG ---\r\n",
            head,
            f"--- file type: DAT {kind}: 9 ---\r\n".encode(),
        )
        (tmp_path / "r.cff").write_bytes(b"".join(parts) + data)
        return jg.read_record(tmp_path / f"r{suffix}", inputs=["P", "trip"], outputs="f", **options)

    return read


@pytest.mark.parametrize(
    ("options", "ratio"),
    [
        ({}, 1),
        ({"first": 0}, 1),
        ({"suffix": ".cff"}, 1),
        ({"change": (".000000", "")}, 1),
        ({"change": ("\n1\n50,", "\n0\n0,")}, 1),
        ({"change": ("1,1,P\n2", "2000,5,P\n2")}, 1),
        ({"change": ("1,1,P\n2", "2000,5,s\n2")}, 400),
    ],
    ids=str,
)
def test_comtrade(comtrade, options, ratio):
    record = comtrade(**options)
    assert record.dt == pytest.approx(0.02)
    np.testing.assert_allclose(record.inputs / [ratio, 1], np.c_[P, np.arange(N) % 2], atol=0.051)
    np.testing.assert_allclose(record.outputs[:, 0], F)


def test_comtrade_with_gaps_or_the_wrong_count(comtrade, tmp_path):
    with pytest.raises(ValueError, match=r"sample 8: 'f' has no value \(rows with a gap: 2"):
        comtrade(gap=True)
    with pytest.warns(UserWarning, match="declares 40 samples, so the other 5 are left out"):
        assert len(comtrade(count=45)) == N
    with pytest.raises(ValueError, match="ends after 30 of its 40 samples"):
        comtrade(count=30)
    with pytest.raises(ValueError, match="secondary values, but its ratio is 0 to 0"):
        comtrade(("1,1,P\n2", "0,0,S\n2"))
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
