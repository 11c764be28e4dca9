"""PSS/E network files that the tests write themselves."""

import math
from itertools import product

import numpy as np
import pytest

import jaxgrid as jg


@pytest.mark.parametrize("revision", range(30, 36))
def test_every_revision_gives_the_same_case(read_grid, raw_text, revision):
    case = read_grid(raw_text(revision))
    assert (case.base_power, case.frequency) == (100, 50)
    assert case.buses[0] == jg.Bus(1, slack=True, base_kv=230, label="BUS, 1")
    parts = {"p_current": 0.2, "q_current": 0.05, "p_impedance": 0.1, "q_impedance": 0.04}
    assert case.loads == (
        jg.Load(4, p=0.5, q=0.1, id="A", **parts),
        jg.Load(3, p=0.99, q=0.09, in_service=False),
    )
    assert case.shunts == (jg.Shunt(3, g=0.01, b=0.2), jg.Shunt(4, b=0.05, id="SW1"))
    assert case.generators[1] == jg.Generator(
        2, rating=50, p=0.3, v_set=1.01, regulated_bus=3, q_min=-0.15, q_max=0.15, id="G1"
    )
    assert not case.generators[2].in_service
    assert case.branches[:3] == (
        jg.Line(1, 3, r=0.01, x=0.1, b=0.05, b_from=-0.02, g_to=0.01),
        jg.Line(2, 3, r=0.02, x=0.15),
        jg.Line(1, 2, r=0.02, x=0.2, in_service=False),
    )


@pytest.mark.parametrize(
    "encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
@pytest.mark.parametrize("line_end", ["\r\n", "\r", " \t\n"])
def test_encodings_and_line_ends(read_grid, raw_text, encoding, line_end):
    text = raw_text().replace("BUS, 1", "O'Süd")
    case = read_grid(text.replace("\n", line_end).encode(encoding))
    assert case == read_grid(text) and case.buses[0].label == "O'Süd"


def test_another_encoding_is_named(raw_text, tmp_path):
    (path := tmp_path / "case.raw").write_text(raw_text().replace("BUS, 1", "Север"), "cp1251")
    assert jg.read(path, encoding="cp1251").buses[0].label == "Север"
    assert jg.read(path).loads == jg.read(path, encoding="cp1251").loads
    with pytest.raises(ValueError, match=r"case\.raw cannot be read with `encoding='utf-8'`"):
        jg.read(path, encoding="utf-8")


def test_a_line_of_no_impedance_is_a_bus_tie(root):
    with pytest.warns(UserWarning, match=r"no impedance.*branch_1_2_1 \(line 13\)"):
        case = jg.read(root / "tests" / "data" / "made" / "zil.raw")
    voltage = jg.power_flow(case).voltage
    assert abs(voltage[0] - voltage[1]) < 1e-6 and 0.98 < abs(voltage[2]) < 0.99


def test_oddities_of_ordinary_networks_are_read_and_told(read_grid, raw_text):
    clean = read_grid(text := raw_text())
    text = text.replace("0 / end of bus", "5,'ALONE',230,3\n0 / end of bus")
    more = "2,3,'1',0,0.3\n2,3,'1',0,0.4\n2,9,'1',0,0.1,0,0,0,0,0,0,0,0,0\n"
    text = text.replace("0 / end of branch", more + "0 / end of branch")
    with pytest.warns(UserWarning) as caught:
        case = read_grid(text.replace("1.01,3,", "1.01,77,", 1))
    told = "\n".join(str(warning.message) for warning in caught)
    assert all(
        f"{x} (line" in told for x in ("bus_5", "branch_2_3_1-3", "branch_2_9_1", "gen_2_G1")
    )
    added = [(b.name, b.x) for b in case.branches if b not in clean.branches]
    assert added == [("branch_2_3_1-2", 0.3), ("branch_2_3_1-3", 0.4)]
    assert not case.buses[4].in_service and case.generators[1].regulated_bus is None
    assert jg.power_flow(case).ok


@pytest.mark.parametrize(
    ("generators", "message"),
    [([], "no generator in service"), (["2,'1',30"], "'bus_1' is a slack")],
)
def test_only_the_power_flow_needs_a_generator(read_grid, raw_text, generators, message):
    case = read_grid(raw_text(generator=generators))
    assert all(bus.in_service for bus in case.buses)
    for attempt in (jg.power_flow, jg.Case.build):
        with pytest.raises(ValueError, match=message):
            attempt(case)


def admittance(t):
    y, a = 1 / complex(t.r, t.x), t.ratio * np.exp(1j * t.shift)
    return [[y / abs(a) ** 2 + complex(t.g_from, t.b_from), -y / a.conjugate()], [-y / a, y]]


@pytest.mark.parametrize(("cw", "cz", "cm"), list(product((1, 2, 3), (1, 2, 3), (1, 2))))
def test_one_transformer_in_every_form(read_grid, raw_text, cw, cz, cm):
    """A 250 MVA, 220/21 kV unit on buses of 230 and 20 kV, tapped to 231 and 20.5 kV."""
    windings = {1: (231 / 230, 20.5 / 20), 2: (231, 20.5), 3: (231 / 220, 20.5 / 21)}[cw]
    z = {1: (0.002, 0.048), 2: (0.005, 0.12), 3: (1.25e6, math.hypot(0.005, 0.12))}[cz]
    core = complex(0.001, -math.sqrt(0.01**2 - 0.001**2)) * (230 / 220) ** 2
    magnetising = {1: (core.real, core.imag), 2: (1e5, 0.004)}[cm]
    record = "3,4,0,'T',{},{},{},{},{}\n{},{},250\n{},220,-30\n{},21"
    record = record.format(cw, cz, cm, *magnetising, *z, *windings)
    found = admittance(read_grid(raw_text(transformer=[record])).branches[-1])
    y, t1, t2 = 1 / (0.002 + 0.048j), 231 / 230 * np.exp(-1j * np.pi / 6), 20.5 / 20
    expected = [[y / abs(t1) ** 2 + core, -y / (t1.conjugate() * t2)], [-y / (t1 * t2), y / t2**2]]
    np.testing.assert_allclose(found, expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("revision", "rates", "table"),
    [(33, 3, "7,-40,2,0,1,40,2"), (34, 12, "7,-40,2,0,0,1,0\n40,2,0,0,0,0")],
)
def test_impedance_correction_of_a_phase_shifter(read_grid, raw_text, revision, rates, table):
    record = f"3,4,0,'T'\n0,0.1\n1,0,30{',0' * rates},3,0,40,-40,0,0,33,7\n1"
    case = read_grid(raw_text(revision, transformer=[record], correction=[table]))
    assert case.branches[-1].x == pytest.approx(0.175)


@pytest.mark.parametrize(("status", "out"), [(1, None), (2, 1), (3, 2), (4, 0)])
def test_three_windings_make_a_star(read_grid, raw_text, status, out):
    record = f"2,3,4,'W',1,2,1,0,0,2,'',{status}\n0,0.3,100,0,0.25,50,0,0.8,200\n1\n1\n1.1"
    both = [raw_text().split("end of branch\n")[1].partition("\n0 /")[0], record]
    t = read_grid(raw_text(transformer=both)).branches[-1]
    assert t.name == "branch_2_3_4_W"
    np.testing.assert_allclose([w.x for w in t.windings], [0.1, 0.2, 0.3])
    assert [w.in_service for w in t.windings] == [i != out for i in range(3)]
    assert t.third.ratio == 1.1


def test_equipment_without_a_model_is_named(read_grid, raw_text):
    end = "2,20,15,0,4,230,1,1,1.5,0.5,0.01,0,0,0,'1',9"  # Its capacitor has no model.
    hvdc = [f"'East',1,5,100,500\n1,{end}\n3,{end}", "'Blocked',0\n1,2\n3,2"]
    with pytest.warns(
        UserWarning, match="HVDC line 'East' .line 28.; the FACTS device 'SVC'|'?blocked"
    ):
        case = read_grid(raw_text(hvdc=hvdc, facts=["'SVC',3,0,1"]))
    assert len(case.unsupported) == 2
    for attempt in (jg.power_flow, jg.Case.build):
        with pytest.raises(ValueError, match=r"'East'.*'SVC'.*unsupported='drop'"):
            attempt(case)
    assert jg.power_flow(case, unsupported="drop").ok


def test_what_the_reader_changes_is_told(read_grid, raw_text):
    generators = ["1,'1',0,0,9,-9,1.02", "1,'2',0,0,9,-9,1.03", "3,'1',5"]
    with pytest.warns(UserWarning) as caught:
        case = read_grid(raw_text(transformer=[], generator=generators))
    told = "\n".join(str(warning.message) for warning in caught)
    assert all(f"{name} (line" in told for name in ("gen_3_1", "bus_4", "gen_1_2"))
    assert [g.v_set for g in case.generators[:2]] == [1.02, 1.02]
    assert not case.generators[2].in_service
    flow = jg.power_flow(case)
    assert flow.buses[3] == "bus_4" and flow.voltage[3] == 0 and flow.magnitude[0] == 1.02


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0,100,33", "0,100,29", "line 1: the revision is 29"),
        ("0,100,33", "1,100,33", "line 1: IC is not 0"),
        ("'A',1,1,1,50", "'A',1,1,1,5O", r"line 9: PL \(field 6\) is '5O'"),
        ("4,'A'", "5,'A'", "line 9: there is no bus 5"),
        ("4,'A'", "4,'A", "line 9: a quote is not closed"),
        ("'G2'", "'G1'", "line 16: 2 records are named 'gen_2_G1'"),
        (
            "It's a title, with / in it\n\n",
            "",
            "line 2: this is a bus record, but two lines of title",
        ),
        ("in it\n\n", "in it\n", "line 3: this is a bus record"),
        ("'BUS, 1'", "'JAMES' BAY'", "line 4: the name that starts 'JAMES' holds a quote"),
        ("'BUS, 1'", "'JAMES' BAY  '", "line 4: the name that starts 'JAMES' holds a quote"),
        ("2 3 '1'", "2 9 '1'", "line 19: there is no bus 9"),
        ("'T',1,1", "'T',4,1", "line 22: CW .* from 1 to 3"),
        ("230,3,", "230,2,", "line 4: The island of 'bus_1'"),
    ],
)
def test_faults_are_named_by_line(read_grid, raw_text, old, new, message):
    with pytest.raises(ValueError, match=rf"case\.raw, {message}"):
        read_grid(raw_text().replace(old, new, 1))


@pytest.mark.parametrize("revision", [30, 33, 35])
def test_a_file_cut_anywhere_is_refused(read_grid, raw_text, revision):
    text = raw_text(revision)
    for size in range(0, text.rindex("\n0 /"), 3):
        with pytest.raises(ValueError, match=r"case\.raw, line \d+"):
            read_grid(text[:size])
    assert read_grid(text.removesuffix("Q\n")) == read_grid(text)
