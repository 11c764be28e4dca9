"""The study's larger grids, against the same separate implementation."""

import numpy as np
import pytest

import jaxgrid as jg

pytestmark = pytest.mark.slow

POINT = {"cig": 0.5, "gfm": 0.25}


@pytest.mark.parametrize(
    ("buses", "sizes", "slack"),
    [
        (18, (307, 295, 55), (0.690000, 0.069937)),
        (36, (647, 623, 113), (0.616552, 0.075109)),
        (72, (1329, 1281, 231), (0.539616, 0.073750)),
        (144, (2693, 2597, 467), (0.387870, 0.101563)),
    ],
)
def test_sizes_and_dispatch(buses, sizes, slack):
    study = jg.cases.frequency_study(buses)
    system, flow = study.system(POINT), jg.power_flow(study.case)
    assert (len(system.unknowns), len(system.differential), len(study.outputs)) == sizes
    np.testing.assert_allclose([flow.p[0] / 2, flow.q[0] / 2], slack, atol=1e-6)


@pytest.mark.parametrize("buses", [18, 144])
def test_traces(check_trace, buses):
    check_trace(jg.cases.frequency_study(buses)(POINT), buses, **POINT)


@pytest.mark.slow
def test_each_block_of_a_multiple_repeats_the_144_bus_trace(check_trace):
    sol = jg.cases.frequency_study(288)(POINT)
    for offset in (0, 1000):
        check_trace(sol, 144, **POINT, offset=offset)
