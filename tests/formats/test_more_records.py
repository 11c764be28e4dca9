"""Loads, plants and links in `.dyr` files, and taps, shunts and old revisions in `.raw` files."""

import equinox as eqx
import numpy as np
import pytest

import jaxgrid as jg
from jaxgrid import devices as d
from jaxgrid.devices import psse

pytestmark = pytest.mark.filterwarnings("ignore")

END = "2,30,5,0,4,230,0.9,1,1.5,0.5,0.01"
HVDC = [f"'DC 1',1,5,-20,500,400,0,0.1\n1,{END}\n3,{END}"]
LOADS = ["4,'A',1,1,7,50,10", "4,'B',1,1,8,5,1", "3,'1',1,2,7,9,2"]


def record(head, kind):
    return f"{head} {kind.example} /\n"


PLANT = record("2 'USRMDL' 'G1' 'REGCAU1' 101 1 1 14 3 4", psse.REGCA1)
PLANT += record("2 'USRMDL' 'G1' 'REECAU1' 102 0 6 45 6 9", psse.REECA1)
PLANT += record("2 'USRMDL' 'G1' 'WTTQAU1' 505 0 1 15 3 3", psse.WTTQA1)
PLANT += record("2 'WTDTA1' 'G1'", psse.WTDTA1) + record("2 'WTARA1' 'G1'", psse.WTARA1)
PLANT += record("2 'USRMDL' 'G1' 'REPCTAU1' 107 0 7 27 7 9", psse.REPCA1).replace(
    "9 0 0 0 0", "9 3 -3 2 '1'"
)
MACHINE = "1 'USRMDL' 1 'GENTPJU1' 1 1 0 16 6 0 8 0.03 0.4 0.05 4 1 1.8 1.7 "
MACHINE += "0.3 0.5 0.25 0.2 0.1 0 0 0 /\n"
MACHINE += "1 'SEXS' 1 0.2 10 100 0.05 0 4 /\n1 'IEEEVC' 1 0 0.05 /\n"
SCOPES = record("0 'IEELAL' '*'", psse.IEELBL) + record("7 'CIM5ZN' '*'", psse.CIM5BL)
SCOPES += record("4 'USRLOD' 'A' 'CMLDBLU2' 12 1 2 133 27 146 48 0 0", psse.CMLDBLU2)
TEXT = PLANT + MACHINE + SCOPES + record("'DC 1' 'CDC4T'", psse.CDC4T)


@pytest.fixture
def read(raw_text, tmp_path):
    def read(*texts, raw=None):
        raw = raw or raw_text(load=LOADS, hvdc=HVDC).replace(
            "200,0,1,0,0,1", "200,0.01,0.25,0,0.1,1.05"
        )
        (tmp_path / "case.raw").write_text(raw)
        for i, text in enumerate(texts):
            (tmp_path / f"{i}.dyr").write_text(text)
        return jg.read(tmp_path / "case.raw", [tmp_path / f"{i}.dyr" for i in range(len(texts))])

    return read


def models(case):
    return [
        (x.model, getattr(x, "metered_branch", 0))
        for x in (*case.generators, *case.loads, *case.units)
    ]


def test_every_form_finds_its_place(read):
    case = read(TEXT)
    machine, plant = (g.model for g in case.generators[:2])
    assert not case.unsupported_models and plant.converter == psse.REGCA1.typical()
    assert plant.torque == psse.WTTQA1.typical() and plant.plant.branch == -1
    assert (case.generators[1].metered_branch, case.generators[1].remote_bus) == ("branch_3_2_1", 3)
    assert (machine.machine.r, machine.exciter.XC) == (0.01, 0.05)
    assert machine.transformer == d.StepUp(0.0, 0.1, 1.05)
    assert [type(x.model).__name__ for x in case.loads] == ["CMLDBLU2", "IEELBL", "CIM5BL"]
    (link,) = case.units
    assert link.name == "hvdc_DC-1" and (link.model.mode, link.model.VCMOD) == (-1, 400)
    assert [t.p for t in link.terminals.values()] == pytest.approx([0.2 + 5 * 0.04**2 / 100, -0.2])


def test_they_are_written_back(read, tmp_path):
    case, changes = read(TEXT), {"load_3_1.H": 0.9, "load_4_A.FmD": 0.3, "hvdc_DC-1.C0": 50.0}
    changes |= {"gen_2_G1.control.Kqv": 3.0, "gen_1_1.exciter.XC": 0.07}
    for original in (None, tmp_path / "0.dyr"):
        jg.write_dyr(tmp_path / "new.dyr", case, changes, original=original)
        again = jg.read(tmp_path / "case.raw", tmp_path / "new.dyr")
        assert eqx.tree_equal(models(again), models(case.set(changes)))
    assert (tmp_path / "new.dyr").read_text().count("\n") < TEXT.count("\n") + 4


def test_a_later_file_replaces_a_record(read):
    with pytest.warns(UserWarning, match=r"1\.dyr: these replace a record .*SEXS of gen_1_1"):
        case = read(TEXT, "1 'SEXS' 1 0.2 10 55 0.05 0 4 /")
    assert case.generators[0].model.exciter.K == 55 and case.generators[1].model is not None


def test_the_early_form_of_regfma1(read):
    first, _, rest = psse.REGFMA1.example.split(" ", 2)
    with pytest.warns(UserWarning, match="looks like a placeholder"):
        converter = read(f"2 'REGFMA1' 'G1' {first} {rest} /").generators[1].model.converter
    assert converter == psse.REGFMA1.typical(QVFlag=0, x=1.0)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("101 1 1 14", "101 1 1 15", "line 1: this REGCAU1 announces 1 integers and 15"),
        ("0.3 0.5 0.25", "0.2 0.5 0.25", "line 7: GENTPJ1 needs each transient reactance above"),
        (" 1.3 0.6 ", " 0 0.6 ", "line 11: A CIM5BL needs its `MBASE`"),
        (" -1 3 0.75", " -1 1 0.75", "line 12: type_A of CMLDBLU2 is 1, but must be one of 3"),
        ("7 'CIM5ZN'", "0 'CIM5AL'", "line 11: the loads of all 0 has its load already"),
    ],
)
def test_bad_records(read, old, new, message):
    with pytest.raises(ValueError, match=message):
        read(TEXT.replace(old, new))


def test_what_has_no_open_equations_is_refused_by_name(read):
    case = read(
        MACHINE + "4 'CLODBL' 'A' 20 20 0 10 10 1 0 0.1 /\n2 'USRMDL' 'G1' 'SECRET' 1 1 0 0 0 0 /"
    )
    with pytest.raises(ValueError, match=r"CLODBL .*SECRET \(USRMDL\).*\['hvdc_DC-1'\]"):
        case.build()


def test_a_converter_s_reactive_power_is_that_of_its_overlap(read):
    """The fundamental of the current's waveform, integrated over a cycle."""
    link = read().units[0]
    current, voltage, _ = link.line.operating_point()
    peak = 2**0.5 * 230 * 0.9
    alpha = np.arccos((voltage / 2 + 3 * 4 / np.pi * current) / (3 / np.pi * peak))
    angle = np.linspace(0, 2 * np.pi, 400_000, endpoint=False)

    def conducting(x):
        return np.clip(peak / 8 * (np.cos(alpha) - np.cos(np.clip(x, alpha, np.pi))), 0, current)

    valve = conducting(angle) - conducting(angle - 2 * np.pi / 3)
    lag = -np.angle(np.sum(valve * np.exp(-1j * (angle - np.pi / 3))))
    end = link.terminals["rectifier"]
    assert 5 < np.degrees(alpha) < 27 and end.q / end.p == pytest.approx(np.tan(lag), rel=1e-4)


def test_revision_36_is_revision_35(read, raw_text):
    new, old = (
        read(raw=raw_text(x, switch=[f"2,4,'S',0.001{',0' * n},0"])) for x, n in ((36, 1), (35, 12))
    )
    assert new == old and not new.branches[3].in_service and not new.unsupported


def test_revision_23_against_its_stored_solution(reference_dir):
    case = jg.read(reference_dir / "grids" / "ieee300_composite" / "case.raw")
    flow = jg.power_flow(case, reactive_limits=True)
    assert (
        len(case.units) == 1 and sum(bool(getattr(b, "regulation", 0)) for b in case.branches) > 40
    )
    np.testing.assert_allclose(flow.magnitude, [bus.voltage for bus in case.buses], atol=2.5e-3)


def test_taps_and_switched_shunts_settle_in_their_bands(read, raw_text):
    def regulated(mode, band, shunt="0,0,1,1,1,0,100,'',0"):
        winding = f"1,0,0,0,0,0,{mode},4,1.1,0.9,{band},33"
        return read(
            raw=raw_text(
                transformer=[f"3,4,0,'T'\n0,0.1\n{winding}\n1"], switched_shunt=[f"4,{shunt}"]
            )
        )

    case = regulated(1, "1.04,1.03")
    flow = jg.power_flow(case, taps=True)
    ratio = flow.adjusted["branch_3_4_T.ratio"]
    assert 1.03 <= flow.magnitude[3] <= 1.04 and (ratio - 0.9) / 0.00625 == pytest.approx(
        round((ratio - 0.9) / 0.00625)
    )
    assert jg.power_flow(case.set({"branch_3_4_T.ratio": ratio + 0.00625})).magnitude[3] < 1.03
    assert (
        not jg.power_flow(case).adjusted
        and not jg.power_flow(regulated(-1, "1.04,1.03"), taps=True).adjusted
    )
    assert jg.power_flow(regulated(1, "1.4,1.3"), taps=True).adjusted == {"branch_3_4_T.ratio": 0.9}
    stepped = jg.power_flow(
        regulated(0, "1,1", "1,0,1,1.03,1.0,0,100,'',0,2,-5,6,10"), switched_shunts=True
    )
    assert 1 <= stepped.magnitude[3] < 1.011 and round(stepped.adjusted["shunt_4_SW1.b"], 9) in (
        0.1,
        0.2,
        0.3,
        0.4,
    )
    smooth = jg.power_flow(
        regulated(0, "1,1", "2,0,1,1.005,1.005,0,100,'',0,1,90"), switched_shunts=True
    )
    assert smooth.magnitude[3] == pytest.approx(1.005, abs=1.1e-5)


@pytest.mark.parametrize(
    ("holds", "positions"), [("active", (-0.5, 0.5)), ("reactive", (0.8, 1.2))]
)
def test_a_transformer_holds_its_flow(holds, positions):
    own = jg.Regulation(holds=holds, low=0.3, high=0.3, positions=positions, continuous=True)
    branches = [jg.Line(1, 2, x=0.1), jg.Transformer(1, 2, x=0.1, circuit="2", regulation=own)]
    records = {"generators": [jg.Generator(1)], "loads": [jg.Load(2, p=1.0)], "branches": branches}
    flow = jg.power_flow(jg.Case([jg.Bus(1, slack=True), jg.Bus(2)], **records), taps=True)
    rest = np.conj((1 - complex(flow.voltage[1])) / 0.1j)
    own = {"active": flow.p[0] - rest.real, "reactive": flow.q[0] - rest.imag}[holds]
    assert own == pytest.approx(0.3, abs=2e-5)
