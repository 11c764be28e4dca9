"""Calibration against known parameters, and its intervals against their stated coverage."""

import runpy

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy

import jaxgrid as jg

TS = np.linspace(0, 5, 200)
TERMINAL = {
    "bus_1.voltage_magnitude": 1.0,
    "bus_1.voltage_angle": 0.0,
    "gen_1_1.active_power": 7.0,
    "gen_1_1.reactive_power": 1.0,
}


def decay(p):
    """Only the product of `a` and `b` counts, and `c` not at all. It fails above a rate of 3."""
    y = p.get("a", 2) * p.get("b", 1) * jnp.exp(-p["rate"] * TS)
    return jg.Solution(TS, {"y": y}, ok=p["rate"] < 3)


def measured(seed=0, correlation=0.0):
    white = 0.01 * np.random.default_rng(seed).standard_normal(len(TS))
    noise = scipy.signal.lfilter([1], [1, -correlation], white)
    return jg.Solution(TS, {"y": 2 * np.exp(-TS) + noise})


def test_a_fit_and_its_interval_are_those_of_scipy():
    fit = jg.calibrate(decay, measured(), {"a": 1.0, "rate": 2.5})
    curve = np.asarray(measured()["y"])
    best, covariance = scipy.optimize.curve_fit(lambda t, a, k: a * np.exp(-k * t), TS, curve)
    np.testing.assert_allclose(list(fit.params.values()), best, 1e-5)
    widths = np.diff(list(fit.intervals.values()))[:, 0] / 2
    np.testing.assert_allclose(widths, 1.96 * np.sqrt(np.diag(covariance)), 0.1)
    assert fit.converged and not fit.undetermined and fit.rms["y"] == pytest.approx(0.01, 0.1)


def test_intervals_allow_for_correlated_noise():
    """Taken as independent, this noise would give intervals that hold the truth half the time."""
    ends = [
        jg.calibrate(decay, measured(k, 0.8), {"rate": 1.3}).intervals["rate"] for k in range(20)
    ]
    assert sum(low < 1 < high for low, high in ends) >= 15


def test_what_the_data_cannot_determine_is_named():
    fit = jg.calibrate(decay, measured(), {"a": 1.0, "b": 1.5, "c": 4.0, "rate": 0.5})
    assert fit.undetermined == ("a", "b", "c") and fit.params["c"] == pytest.approx(4)
    assert fit.params["a"] * fit.params["b"] == pytest.approx(2, 0.01)
    assert fit.intervals["a"] == (-np.inf, np.inf) and "c undetermined" in repr(fit)
    held = jg.calibrate(decay, measured(), {"rate": 0.5}, {"rate": (0.1, 0.8)})
    assert held.at_bound == ("rate",) and held.params["rate"] == pytest.approx(0.8)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"guess": {"rate": 4.0}}, "fails at `guess`"),
        ({"bounds": {"rate": (2, 3)}}, "starts at 1 with the bounds"),
        ({"bounds": {"rat": (0, 3)}}, "Did you mean 'rate'"),
        ({"measured": jg.Solution(TS, {"z": TS})}, "No output of the model matches 'z'"),
        ({"measured": jg.Solution(TS + 1, {"y": TS})}, "at the times"),
        ({"measured": jg.Solution(TS, {"y": np.where(TS > 0, 1, np.nan)})}, "nan at 0 s"),
    ],
)
def test_bad_calibrations(changes, message):
    with pytest.raises(ValueError, match=message):
        jg.calibrate(**{"fn": decay, "measured": measured(), "guess": {"rate": 1.0}} | changes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"bus_1.voltage_magnitude": 20.0}, "in pu"), ({"gen_1_1.active_power": 30.0}, "VMAX|EMAX")],
)
@pytest.mark.xdist_group("playback")
def test_bad_recordings(changes, message):
    recording = jg.Solution(TS, {name: x + 0 * TS for name, x in (TERMINAL | changes).items()})
    with pytest.raises(ValueError, match=message):
        jg.playback(jg.cases.kundur(), "gen_1_1", recording)


@pytest.mark.xdist_group("playback")
@pytest.mark.slow
def test_playback_recovers_inertia_and_gain_from_noise(root, tmp_path, reference_dir):
    fit = runpy.run_path(str(root / "examples" / "calibrate_unit.py"))["main"](
        ["--output", str(tmp_path)]
    )
    for path, truth in (("gen_2_1.H", 6.5), ("gen_2_1.exciter.K", 200)):
        low, high = fit.intervals[path]
        assert 0.98 * truth < low < truth < high < 1.02 * truth
    assert fit.undetermined == ("gen_2_1.governor.VMIN",)
    raw = reference_dir / "psse" / "fault_kundur" / "case.raw"
    unit = jg.read(raw, tmp_path / "calibrated.dyr").generators[1].model
    assert tuple(fit.params.values())[:2] == (unit.shaft.H, unit.exciter.K)


@pytest.mark.slow
def test_a_unit_is_recovered_from_a_trace_of_psse(root, reference_dir):
    """The trace has no angle, so the whole system is fitted. Its file has H = 3.54 and R = 0.33."""
    helpers = runpy.run_path(str(root / "benchmarks" / "psse_cases.py"))
    folder = reference_dir / "psse" / "multigen_generator_trip"
    about, trace = helpers["reference"](folder)
    names = pd.Series({key: helpers["output"](x) for key, x in about["channels"].items()})
    recording = jg.Solution(
        trace["t"].to_numpy(), {x: trace[k].to_numpy() for k, x in names.items()}
    )
    system = jg.read(folder / "case.raw", folder / "case.dyr").build(loads=about["load_model"])
    events = [helpers["event"](e) for e in about["events"]]

    def model(params, throw):
        changed, ts = system.set(params), recording.ts
        return jg.simulate(changed, ts, events, outputs=recording.names, start=0.0, throw=throw)

    start = {"gen_102_EG.H": 3.54 * 0.7, "gen_102_EG.governor.R": 0.33 * 1.3}
    fit = jg.calibrate(model, recording, start)
    np.testing.assert_allclose(list(fit.params.values()), [3.54, 0.33], 0.01)
