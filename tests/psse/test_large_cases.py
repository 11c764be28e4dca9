"""Two large public cases with every model in them."""

import numpy as np
import pytest

import jaxgrid as jg


def read(reference_dir, name):
    folder = reference_dir / "psse-large" / name
    return jg.read(folder / "case.raw", folder / "case.dyr")


def rest_and_trip(case, system, rate, **options):
    """Return the drift of an undisturbed run, and the run in which the largest unit trips."""
    largest = max((g for g in case.generators if g.in_service and g.model), key=lambda g: g.p)
    outputs = ["gen_*.speed", "bus_*.voltage_magnitude"]
    still, tripped = (
        jg.simulate(system, np.arange(21 * rate + 1) / rate, [trip], outputs=outputs, **options)
        for trip in (jg.TripGenerator(largest.name, at=at) for at in (np.inf, 1.0))
    )
    return np.ptp(still["*"], axis=1).max(), tripped


@pytest.mark.xdist_group("wecc240")
@pytest.mark.filterwarnings("error")
def test_wecc_240(reference_dir):
    case = read(reference_dir, "wecc240")
    drift, sol = rest_and_trip(case, case.build(), 100)
    assert drift < 1e-12 and jg.nadir(sol) == pytest.approx(59.37, abs=0.005)


@pytest.mark.xdist_group("activsg2000")
@pytest.mark.slow
def test_2000_buses(reference_dir):
    case = read(reference_dir, "activsg2000")
    with pytest.warns(UserWarning, match=r"(?s)32 units.*above gen_2057_1.governor.PMAX.*widened"):
        system = case.build(unmodelled="load", limits="widen", reactive_limits=True)
    drift, sol = rest_and_trip(case, system, 10, rtol=1e-4, atol=1e-4)
    assert drift < 1e-12 and jg.nadir(sol) == pytest.approx(59.82, abs=0.005)
