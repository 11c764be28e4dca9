"""Two large public cases with every model in them."""

import runpy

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
@pytest.mark.long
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


GRIDS = "hawaii40", "ieee118", "ieee14", "ieee145", "ieee300_composite", "ieee39_motors", "savnw"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [*GRIDS, "sd133", "texas2024"])
def test_public_grids_read_whole(reference_dir, name):
    folder = reference_dir / "grids" / name
    case = jg.read(folder / "case.raw", folder / "case.dyr")
    assert not case.unsupported and not case.unsupported_models
    bare = [g.name for g in case.generators if g.in_service and g.p > 0.5 and g.model is None]
    assert bare == ["gen_1090_1"] * (name == "texas2024")  # It has no record.


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", [*GRIDS, "sd133"])
def test_public_grids_run(reference_dir, root, name):
    rows = [
        [cell.strip() for cell in x.split("|")[1:]]
        for x in (root / "docs" / "validation.md").read_text().splitlines()
    ]
    stated = next(row for row in rows if row[:1] == [name])
    found = runpy.run_path(str(root / "benchmarks" / "public_grids.py"))["row"](
        reference_dir / "grids" / name, False, name == "ieee145"
    )
    assert float(found[2]) <= float(stated[2]) and float(found[3]) < 1e-11
    assert found[4].isdigit() and found[5].isdigit() == stated[5].isdigit()
    assert float(found[6] or 0) == pytest.approx(float(stated[6] or 0), abs=0.011)
