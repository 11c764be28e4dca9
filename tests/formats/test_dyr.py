"""Reading `.dyr` files."""

import re
from collections import Counter
from dataclasses import fields

import pytest

import jaxgrid as jg
from jaxgrid import devices as d
from jaxgrid.formats._dyr_layouts import record_layouts
from jaxgrid.formats._dyr_records import dyr_records

TEXT = """1 'GENROU' 1 8 0.03 0.4 0.05 6.5 0 1.8 1.7
   0.3 0.55 0.25 0.2 0.05 0.3 / the machine
1 'IEEEST' 1 5 3 0 0 0 0 0 0 0.2 0.05 0.3 0.1 5 5 7 0.1 -0.1 0 0 /
1 'SEXS' 1 0.2 10 100 0.05 0 4 /
2 'GENCLS' 'G1' 3 0 /
2 'TGOV1' 'G1' 0.05 0.49 1.1 0.3 2.1 7 0 /
2 'GENCLS' 'G2' 0 0 /
"""


@pytest.fixture(scope="module")
def read(raw_text, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dyr")
    (folder / "case.raw").write_text(raw_text().replace("200,0,1,", "200,0.01,0.25,"))

    def read(content):
        (folder / "case.dyr").write_bytes(content.encode() if isinstance(content, str) else content)
        return jg.read(folder / "case.raw", folder / "case.dyr")

    return read


def test_records_become_models(read):
    first, second, third = read(TEXT).generators
    machine = first.model.machine
    assert (machine.Td1, machine.Tq2, machine.xq1, machine.s12, machine.r) == (
        8,
        0.05,
        0.55,
        0.3,
        0.01,
    )
    assert first.model.exciter == d.psse.SEXS(TA_TB=0.2, TB=10, K=100, TE=0.05, EMIN=0, EMAX=4)
    assert first.remote_bus == 3 and first.model.stabiliser.remote and not first.model.governor
    assert second.model.shaft.H == 3 and second.model.governor.T3 == 7
    assert isinstance(third.model, d.IdealSource)
    assert len(record_layouts()) >= 34


@pytest.mark.parametrize(
    "text",
    [
        TEXT.replace("\n", "\r\n").encode("utf-16"),
        TEXT.replace("\n", "\r").rstrip(),
        "\ufeff" + re.sub(r"(?<=\S) (?=[^/])", ", ", TEXT).replace(" /", "/"),
        TEXT.replace(" ", "\t").replace("'SEXS'", "'sexs  '").replace("'G1'", "G1"),
        "/ Größe\n\n@! a title\n".encode("cp1252") + TEXT.replace(" 100 ", " .1E+03 ").encode(),
        "".join(reversed(re.findall(r"(?s).*?/.*?\n", TEXT))),
        "# the unit's machine\n% 'and\n! more\n"
        + TEXT.replace("1.8 1.7", "1.8 1.7 # 'tis Xd / Xq"),
    ],
    ids=range(7),
)
def test_files_as_people_save_them(read, text):
    assert read(text) == read(TEXT)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0 4 /", "0 4", r"line 4: SEXS takes 6 values.*Is a '/' missing"),
        ("10 100", "10", "line 4: SEXS takes 6 values after its id, but has 5"),
        ("1 'SEXS'", "The exciter:\n1 'SEXS'", "line 4: a record starts with a bus"),
        ("1 'SEXS'", "Our exciter\n1 'SEXS'", "line 4: this runs on into the SEXS of line 5"),
        ("1 'SEXS'", "1 'NEW' 1 2\n1 'SEXS'", "line 4: this runs on into the SEXS of line 5"),
        ("0.55", "O.55", r"line 2: xq1 of GENROU .* is 'O.55'"),
        ("0.05 0.49", "0 0.49", "line 6: R of TGOV1 is 0, but must be positive"),
        ("1 5 3", "1 9 3", "line 3: code of IEEEST is 9"),
        ("1 5 3", "1 5 8", "line 3: IEEEST measures bus 8, which is not in service"),
        ("'G2'", "'G1'", "line 7: gen_2_G1 has its machine already, the GENCLS of line 5"),
        ("'G2' 0 0 /", "'G2' 0", "line 7: .* cut short"),
    ],
)
def test_faults_are_named_by_line(read, old, new, message):
    with pytest.raises(ValueError, match=rf"case\.dyr, {message}"):
        read(TEXT.replace(old, new, 1))


def test_all_that_lacks_a_model_is_named_in_one_error(read):
    more = "1 'WEHGOV' 1 1 2 /\n2 'WEHGOV' G1 1 /\n4 'CLODBL' A 1 /\n9 'GENCLS' 1 3 0 /\n"
    with pytest.warns(UserWarning) as caught:
        case = read(TEXT.replace("2 'GENCLS' 'G1' 3 0 /", "") + more)
    told = "\n".join(str(warning.message) for warning in caught)
    assert "GENCLS of gen_9_1 (line 11)" in told and "TGOV1 of gen_2_G1 (line 6)" in told
    lacking = r"WEHGOV \(2 records, from line 8\); CLODBL \(1 record, line 10\)"
    with pytest.raises(ValueError, match=rf"{lacking}.*'drop'.*'gen_2_G1'.*'load'"):
        case.build()
    assert re.search(lacking, case.summary())

    system = case.build(unsupported="drop", unmodelled="load")
    assert system.get("gen_2_G1.p_ref")["gen_2_G1.p_ref"] == pytest.approx(30 / 50)


def test_an_unknown_record_beside_a_unit_that_is_out_of_service_is_told(read):
    with pytest.warns(UserWarning) as caught:
        case = read(TEXT + "2 'CLODBL' G2 59.3 0.1 0.05 /\n2 'WEHGOV' G2 1 /\n")
    assert case.unsupported_models == ("CLODBL (1 record, line 8)",)
    assert "out of service: WEHGOV of gen_2_G2 (line 9)" in str(caught[0].message)


def test_a_limit_of_zero_that_locks_a_signal_is_told(read):
    with pytest.warns(UserWarning, match=r"LSMAX = LSMIN = 0.*IEEEST of gen_1_1 \(line 3\)"):
        read(TEXT.replace("0.1 -0.1", "0 0"))


def test_any_damage_ends_in_a_case_or_an_error_with_its_line(read, refusals):
    assert 100 < refusals(TEXT, read) < 590


def test_a_file_cut_inside_a_record_is_refused(read):
    for size in range(TEXT.index("2 'GENCLS' 'G2'") + 1, TEXT.rindex("/")):
        with pytest.raises(ValueError, match=r"case\.dyr, line 7"):
            read(TEXT[:size])


def test_a_public_file_with_commas_and_a_rare_governor(reference_dir):
    path = reference_dir / "readers" / "case9_GENROU_ESST1A_WSIEG1.dyr"
    sizes = Counter((record.model, len(record.cells) - 3) for record in dyr_records(path))
    assert sizes == {("GENROU", 14): 3, ("ESST1A", 20): 3, ("WSIEG1", 36): 3}
    case = jg.read(reference_dir / "matpower" / "case9.m", path)
    for unit in (g.model for g in case.generators):
        assert (unit.shaft.H, unit.machine.s10, unit.machine.s12) == (3, 0.067, 0.579)
        assert isinstance(unit.governor, jg.devices.psse.WSIEG1)


@pytest.mark.filterwarnings("error")
def test_every_record_of_the_2000_bus_case_is_read(reference_dir):
    folder = reference_dir / "psse-large" / "activsg2000"
    case = jg.read(folder / "case.raw", folder / "case.dyr")
    units = [g.model for g in case.generators if g.model]
    parts = Counter(type(getattr(u, f.name)).__name__ for u in units for f in fields(u))
    expected = {"IEEEST": 434, "RoundRotorMachine": 410, "GGOV1": 367, "ESST4B": 278, "EXPIC1": 61}
    assert expected.items() <= parts.items() and not case.unsupported_models
    assert sum(g.in_service and not g.model for g in case.generators) == 98
