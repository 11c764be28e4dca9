"""Values in a `.dyr` file that act otherwise than in PSS/E."""

import pytest

import jaxgrid as jg
from jaxgrid.devices import psse

TEXT = """1 'GENROU' 1 8 0.03 0.4 0.05 6.5 0 1.8 1.7 0.3 0.55 0.25 0.2 0.05 0.3 /
1 'GGOV1' 1 1 1 0.04 1.2 0.5 -0.5 10 2 0.5 0.9 1.5 0 0.4 1.5 0.2 0.3 0.1 0 3 {Kpload} 0.67 1.4
    0.25 9 -9 0.02 9 10 0.1 110 0 4 5 {rates} /
"""


@pytest.fixture
def read(raw_text, tmp_path):
    def read(rates, Kpload=2):
        (tmp_path / "case.raw").write_text(raw_text().replace("200,0,1,", "200,0,0.25,"))
        (tmp_path / "case.dyr").write_text(TEXT.format(rates=rates, Kpload=Kpload))
        return jg.read(tmp_path / "case.raw", tmp_path / "case.dyr")

    return read


def test_a_written_record_leaves_the_load_limit_free_to_move(read, tmp_path):
    jg.write_dyr(tmp_path / "written.dyr", read("99 -99"))
    record = (tmp_path / "written.dyr").read_text().partition("'GGOV1'")[2].partition("/")[0]
    assert [float(x) for x in record.split()[-2:]] == [99, -99]


@pytest.mark.parametrize("rates", ["0.1 -99", "99 -0.1", "0 0"])
def test_rates_that_could_matter_are_told(read, rates):
    with pytest.warns(UserWarning, match=r"Rup and Rdown.*ignored: GGOV1 of gen_1_1 \(line 2\)"):
        case = read(rates)
    assert case.generators[0].model.governor.Ldref == 1.4


@pytest.mark.filterwarnings("error")
def test_fast_rates_and_those_of_a_limiter_that_is_off_are_not(read):
    read("99 -99")
    read("0.1 -0.1", Kpload=0)


@pytest.mark.filterwarnings("error")
def test_a_converter_s_rate_limit_of_zero_is_told(raw_text, tmp_path):
    def read(rates):
        converter = psse.REGCA1.example.replace("99 -99", rates)
        text = f"1 'REGCA1' 1 {converter} /\n1 'REECA1' 1 {psse.REECA1.example} /\n"
        (tmp_path / "case.raw").write_text(raw_text())
        (tmp_path / "case.dyr").write_text(text)
        return jg.read(tmp_path / "case.raw", tmp_path / "case.dyr")

    with pytest.warns(UserWarning, match=r"Iqrmax = 0.*PSS/E: REGCA1 of gen_1_1 \(line 1\)"):
        assert read("0 0").generators[0].model.converter.Iqrmax == 0
    read("99 -99")
