"""MATPOWER files, and random damage to every kind of network file."""

import numpy as np
import pytest

import jaxgrid as jg

TEXT = """function mpc = small
% It's 100% made up.
mpc.version = '2';
mpc.baseMVA = 50;
%{
mpc.baseMVA = 1;
%}
mpc.bus = [
  10 3 0 0 0 0 1 1 0 230 1 1.1 0.9;
  20, 1, 25, -0, 1, 5, 1, 1, 0, ... the rest
     230, 1, 1.1, 0.9  % no semicolon
];
mpc.gen = [10 0 0 Inf -Inf 1.02 0 1; 20 5 1 9 -9 1 10 1; 10 5 0 9 -9 1.02 10 0];
mpc.branch = [
  10 20 0.01 0.1 0.02 0 0 0 0 0 1;
  10 20 0 1e-1 0 0 0 0 0.98 -3 1;
];
mpc.bus_name = {
  'A }; %';
};
"""


def test_tables_as_matlab_allows_them(read_grid):
    case = read_grid(TEXT, "case.m")
    assert case.base_power == 50 and [bus.slack for bus in case.buses] == [True, False]
    assert case.loads == (jg.Load(20, p=0.5),) and case.shunts == (jg.Shunt(20, g=0.02, b=0.1),)
    assert case.generators[0] == jg.Generator(10, rating=50, v_set=1.02)
    assert case.generators[1].v_set is None and case.generators[1].q == 0.02
    assert case.generators[2].name == "gen_10_2" and not case.generators[2].in_service
    assert case.branches == (
        jg.Line(10, 20, r=0.01, x=0.1, b=0.02),
        jg.Transformer(10, 20, x=0.1, ratio=0.98, shift=np.radians(-3), circuit="2"),
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TEXT + "mpc.bus(:, PD) = mpc.bus(:, PD) * mpc.bus(:, QD);", "line 21: .* is code"),
        (TEXT + "mpc.bus(3, PD) = 1;", "line 21: .* is code"),
        (TEXT + "mpc.bus(1, PD) = 1 / 0;", "line 21: .* is code"),
        (TEXT + "mpc = scale_load(2, mpc);", "line 21: .* is code"),
        (TEXT + "if 0\nmpc.baseMVA = 1;\nend", "line 21: .* is code"),
        (TEXT + "old.baseMVA = 10;", "line 21: 'old.baseMVA = 10;' is code"),
        (TEXT.replace("= 50;", "= 50 * unknown;"), "line 4: .* is code"),
        (TEXT.replace("-3 1;\n]", "-3 1;\n] / 2"), "line 17: .* is code"),
        (TEXT.replace("0.01 0.1", "0.01 1/z"), r"line 15: x \(field 4\) is '1/z'"),
        (TEXT.replace("0.01 0.1", "0.01"), "line 15: this row of 'branch' has 10 values"),
        (TEXT[: TEXT.index("  10 20 0 1e")], "line 15: the file ends inside the table 'branch'"),
        (TEXT[: TEXT.index("mpc.branch")], "line 13: the file ends with no 'branch'"),
    ],
    ids=range(12),
)
def test_faults_are_named_by_line(read_grid, text, message):
    with pytest.raises(ValueError, match=rf"case\.m, {message}"):
        read_grid(text, "case.m")


def test_conversions_of_units_are_evaluated(read_grid):
    code = """[PQ, PV, REF, NONE, BUS_I, BUS_TYPE, PD, QD, ...
        GS] = idx_bus;
    Vbase = mpc.bus(1, BASE_KV) * 1e3;  % in volts
    Sbase = mpc.baseMVA * 1e6; baseMVA = 7;
    mpc.branch(:, [BR_R BR_X]) = mpc.branch(:, [BR_R BR_X]) / (Vbase^2 / Sbase);
    mpc.bus(:, [PD, QD]) = mpc.bus(:, [PD, QD]) / 1e3;
    pf = 0.8;
    mpc.bus(:, QD) = mpc.bus(:, PD) * sin(acos(pf));
    return;
    mpc.baseMVA = 1;
    """
    case = read_grid(
        TEXT.replace("= 50;", "= 150/3;").replace("0 230", "0 460/sqrt(4)") + code, "c.m"
    )
    line, (load,) = case.branches[0], case.loads
    assert (line.r, line.x, line.b) == pytest.approx((0.01 / 1058, 0.1 / 1058, 0.02))
    assert (case.base_power, load.p, load.q) == pytest.approx((50, 5e-4, 3e-4))


def test_a_file_of_version_1(read_grid):
    old = TEXT.replace("function mpc", "function [baseMVA, bus, gen, branch]").replace("mpc.", "")
    assert read_grid(old, "case.m") == read_grid(TEXT, "case.m")


def test_an_hvdc_line_is_named(read_grid):
    with pytest.warns(UserWarning, match="HVDC line from bus 10 to bus 20"):
        assert read_grid(TEXT + "mpc.dcline = [10 20 1 5];", "case.m").unsupported


@pytest.mark.parametrize("revision", [None, 30, 33, 35])
def test_any_damage_ends_in_a_case_or_an_error_with_its_line(
    read_grid, raw_text, refusals, revision
):
    three = "2,3,4,'W',2,3,2,1e4,0.01\n1e4,0.3,100,0,0.25,50,0,0.8,200\n230,220\n230\n21"
    text = TEXT if revision is None else raw_text(revision, transformer=[three])
    name = "case.raw" if revision else "case.m"
    assert 100 < refusals(text, lambda damaged: read_grid(damaged, name)) < 590
