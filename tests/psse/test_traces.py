"""Trajectories against PSS/E's, and against those of ANDES for models that have none from PSS/E."""

import json
import runpy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import jaxgrid as jg

CASES = """gencls_omib genrou genroe gensal gensae esac1a gast tgov1 hygov sexs ieeest load_power
exst1 exac1 esst1a stab1 pss2a pss2b renewable_q_control renewable_v_control multigen_generator_trip
fault_kundur"""


def marked(name):
    long = [pytest.mark.long] * (name not in ("genrou", "exst1", "hygov", "renewable_v_control"))
    long += [pytest.mark.slow] * (name in ("gensae", "pss2b", "multigen_generator_trip"))
    return pytest.param(name, marks=[pytest.mark.xdist_group(name), *long])


@pytest.mark.parametrize("name", [*map(marked, CASES.split())])
def test_every_channel_is_as_close_as_the_manual_says(root, reference_dir, documented, name):
    errors = runpy.run_path(str(root / "benchmarks" / "psse_cases.py"))["errors"]
    rows = errors(reference_dir / "psse" / name)
    assert rows
    for row in rows:
        assert 3 * row["spec_error"] < row["swing"], row["channel"]
        ratio = row["error"] / row["spec_error"]
        assert ratio <= documented(name, row["channel"], column=-2), row["channel"]
        assert ratio <= 1.4 or name == "fault_kundur"  # That trace is not PSS/E's.


@pytest.mark.long
def test_controls_at_their_limits_match_andes(root):
    """`benchmarks/andes_traces.py` made the traces, with a fixed step of 1 ms."""
    folder = root / "tests" / "data" / "andes"
    case = jg.read(folder / "case.raw", folder / "case.dyr")
    # The swing equation of ANDES does not divide by the speed.
    shafts = [replace(g.model.shaft, classical=True) for g in case.generators]
    pairs = zip(case.generators, shafts, strict=True)
    units = [replace(g, model=replace(g.model, shaft=shaft)) for g, shaft in pairs]
    with pytest.warns(UserWarning, match="gen_6_1.exciter.VLR"):
        system = replace(case, generators=units).build(limits="widen")
    faults = [jg.BusFault("bus_100", **f) for f in json.loads((folder / "faults.json").read_text())]
    traces = pd.read_csv(folder / "traces.csv", index_col="t")

    def errors(system):
        sol = jg.simulate(system, traces.index.to_numpy(), faults, outputs=[*traces], start=0.0)
        return (sol.to_dataframe() - traces).abs().max() / (traces.max() - traces.min())

    held = errors(system)
    of_esdc2a = held.index.str.startswith("gen_5_1.")
    assert held[~of_esdc2a].max() < 0.0015 and held[of_esdc2a].max() < 0.0076
    limits = [p for p in system.get("gen_*") if p.endswith(("MAX", "MIN", "Uo", "Uc", "VLR"))]
    free = errors(system.set({p: 99 if not p.endswith(("MIN", "Uc")) else -99 for p in limits}))
    # Without its limits each unit is far off, so the trace does test them.
    free, held = (e.groupby(lambda name: name.partition(".")[0]).max() for e in (free, held))
    assert np.all(free > 50 * held)
