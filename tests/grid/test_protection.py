"""Relays against the same trips set by the clock, and their gradients against differences."""

from dataclasses import replace
from itertools import pairwise

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.signal import lsim

import jaxgrid as jg

TS = np.arange(801) / 100
OUTPUTS = ["gen_*.speed", "bus_*.voltage_magnitude", "bus_*.frequency", "load_4_1.*_power"]
OUTPUTS += ["bus_4.voltage_angle"]
TIGHT = {"outputs": OUTPUTS, "rtol": 1e-9, "atol": 1e-9}
STAGES = {"below": (59.9, 59.8, 59.72), "share": (0.02, 0.03, 0.05)}
CURVE = {"voltage_below": [(0.8, 0.15, 1.0)], "frequency_above": [(62.0, 0.0, 0.0)]}


def listed(size=0.3, below=STAGES["below"], share=STAGES["share"], faults=(np.inf,) * 2, **curve):
    """One structure, and so one compiled program, for most of the tests."""
    return [
        jg.Step("load_4_1.p", by=size, at=0.5),
        *(jg.BusFault("bus_3", at=at, clear=at + 0.1, x=0.05) for at in faults),
        jg.ShedLoad("load_*", below=below, share=share, delay=0.1, breaker=0.05),
        jg.RideThrough("gen_2_2", CURVE | curve, breaker=0.02),
    ]


def run(system, ts=TS, initial=None, **changes):
    return jg.simulate(system, ts, listed(**changes), initial=initial, **TIGHT)


@pytest.fixture(scope="module")
def shed(system):
    return run(system)


def test_a_relays_run_is_that_of_the_same_trips_by_the_clock(system, shed):
    log = shed.log()
    assert list(log.columns) == ["time", "event", "target", "cause"]
    assert list(log.event) == ["step", "shed", "shed", "shed"]
    assert log.cause[1] == "bus_4.frequency below 59.9 for 0.1 s" and log.target[1] == "load_4_1"
    trips = [jg.TripLoad("load_4_1", *x) for x in zip(log.time[1:], STAGES["share"], strict=True)]
    clocked = jg.simulate(system, TS, [listed()[0], *trips], **TIGHT)
    np.testing.assert_allclose(shed["*"], clocked["*"], rtol=0, atol=2e-6)
    assert shed.shed == clocked.shed == pytest.approx(15.0)
    assert list(clocked.log().cause) == ["scheduled"] * 4

    # Each stage picks up where the frequency passes its threshold.
    picked = log.time[1:].to_numpy() - 0.15
    np.testing.assert_allclose(shed.fired[:3], picked + 0.1)
    found = np.interp(picked, TS, shed["bus_4.frequency"])
    np.testing.assert_allclose(found, STAGES["below"], rtol=0, atol=2e-5)
    admittance = shed["load_4_1.*_power"] / shed["bus_4.voltage_magnitude"] ** 2
    np.testing.assert_allclose(admittance[:, -1] / admittance[:, 51], 0.9)


def test_the_frequency_is_the_angles_filtered_rate_without_its_jumps(system):
    sol = run(system, size=0.0, faults=(1.0, np.inf), below=(0, 0, 0))
    angle, hertz = sol["bus_4.voltage_angle"], sol["bus_4.frequency"]
    assert abs(np.diff(angle)).max() / (2 * np.pi * 0.04) > 0.3, "The jump would read as 0.3 Hz."
    speeds = 60 * sol["gen_*.speed"]
    assert speeds.min() - 0.05 < hertz.min() and hertz.max() < speeds.max() + 0.05
    late = TS >= 2
    rate = lsim(([1, 0], [0.04, 1]), angle[late] - angle[late][0], TS[late] - 2)[1] / (2 * np.pi)
    assert np.ptp(hertz[late][60:]) > 0.05
    np.testing.assert_allclose(hertz[late][60:] - 60, rate[60:], atol=1e-4)
    assert jg.nadir(sol, "bus_4.frequency") == pytest.approx(float(hertz.min()))


def test_ride_through_sums_the_dips_inside_its_window(system):
    quiet = {"size": 0.0, "below": (0, 0, 0)}
    near, apart = (run(system, faults=(1.0, at), **quiet) for at in (2.0, 2.2))
    assert near.log().values[-2].tolist() == [
        pytest.approx(2.07),
        "trip",
        "gen_2_2",
        "bus_2.voltage_magnitude below 0.8 for 0.15 s",
    ]
    assert near.online.tolist() == [True, True, False] and apart.online.all()
    assert list(apart.log().event) == ["step", "fault", "clear", "fault", "clear"]


def test_a_margin_is_how_far_a_threshold_may_move(system, shed):
    sol = run(system, size=0.1)
    margin = sol.margin()
    assert np.array_equal(margin < 0, np.isfinite(sol.fired)) and (shed.margin()[:3] < 0).all()
    (first,) = np.flatnonzero(margin[:3] > 0)[:1]
    for past, fires in ((1e-3, True), (-1e-3, False)):
        below = np.array(STAGES["below"]) + (margin[first] + past) * np.eye(3)[first]
        assert np.isfinite(run(system, size=0.1, below=below).fired[first]) == fires
    assert 0 < (margin - sol.margin(smooth=0.002))[first] < 0.01
    table = sol.relays()
    assert table.target.tolist() == ["load_4_1"] * 3 + ["gen_2_2"] * 2
    np.testing.assert_allclose(table.margin, margin)


def outcomes(system, x):
    """The last stage does not fire."""
    below, share = jnp.array([x[1], 59.8, 58.0]), jnp.array([x[2], 0.03, 0.05])
    sol = run(system.set({"gen_1_1.H": x[0]}), below=below, share=share)
    return (
        jg.nadir(sol, smooth=0.005) + sol.fired[1] / 3 + sol.margin(smooth=0.005)[2] + sol.shed / 50
    )


@pytest.mark.long
def test_gradients_in_an_inertia_a_threshold_and_a_share(system):
    x, steps = np.array([5.0, 59.9, 0.02]), np.array([1e-2, 1e-3, 1e-4])
    expected = [outcomes(system, x + d) - outcomes(system, x - d) for d in np.diag(steps)] / (
        2 * steps
    )
    assert abs(expected).min() > 0.01
    np.testing.assert_allclose(jax.grad(outcomes, 1)(system, x), expected, rtol=2e-3)


def test_each_member_of_a_batch_or_a_sweep_sheds_its_own_stages(system):
    sizes = np.array([0.02, 0.1, 0.19, 0.3])
    batch = jax.vmap(lambda size: run(system, size=size))(sizes)
    singles = [run(system, size=size) for size in sizes]
    np.testing.assert_allclose(batch.shed, [0, 3, 7.5, 15], atol=1e-9)
    np.testing.assert_allclose(batch["*"], [sol["*"] for sol in singles], rtol=0, atol=1e-9)
    assert batch.log().loc[2].values.tolist() == singles[2].log().values.tolist()
    assert batch.relays().shape == (20, 4)
    kept = jg.sweeps._batches._trimmed(batch)
    assert kept.final is None and kept.log().equals(batch.log()) and kept.shed is batch.shed


@pytest.mark.long
def test_timers_go_on_in_the_next_run_and_from_a_file(system, shed, tmp_path, root):
    """The cuts fall inside a pick-up time, and inside a breaker's time."""
    cuts = [0, float(shed.fired[0]) - 0.05, float(shed.fired[1]) + 0.02, 8]
    times = [np.linspace(a, b, len(TS)) for a, b in pairwise(cuts)]
    jg.save(tmp_path / "state.npz", run(system, times[0]).final)
    second = run(system, times[1], jg.load(tmp_path / "state.npz"))
    last = run(system, times[2], second.final)
    np.testing.assert_allclose(last.fired, shed.fired, rtol=0, atol=1e-6)
    np.testing.assert_allclose(last["*"][:, -1], shed["*"][:, -1], rtol=0, atol=2e-6)
    assert last.shed == shed.shed and list(last.log().event) == ["shed", "shed"]
    released = run(system, times[1], jg.load(root / "tests/data/relay_state_format_1.npz"))
    np.testing.assert_allclose(released["*"], second["*"], rtol=0, atol=2e-6)
    with pytest.raises(ValueError, match="in the same order"):
        jg.simulate(system, TS + 8, listed()[::-1], initial=last.final)

    stepper = jg.Stepper(system, 0.25, (), "bus_4.frequency", rtol=1e-9, atol=1e-9)
    state, _ = stepper.reset(initial=second.final)  # The relays come with the state.
    for _ in range(20):
        state, seen = stepper.step(state)
    expected = np.interp(state.t, TS, shed["bus_4.frequency"])
    assert seen["bus_4.frequency"] == pytest.approx(expected, abs=1e-5)


def test_plots_and_summaries_show_the_trips(shed):
    axes = shed.plot().axes
    assert "Bus frequency, Hz" in [ax.get_ylabel() for ax in axes]
    marked = [segment[0, 0] for segment in axes[1].collections[-1].get_segments()]
    assert marked == shed.log().time.tolist()
    assert "s: shed load_4_1" in "".join(text.get_text() for text in axes[0].texts)
    assert "load lost: 15.0 MW\nrelays: 3 of 5 fired" in shed.summary()


def test_a_saved_run_keeps_its_log_its_relays_and_its_end(shed, tmp_path):
    for sol in (shed, jax.tree.map(lambda x: np.stack([x, x]), shed)):
        jg.save(tmp_path / "run.npz", sol)
        again = jg.load(tmp_path / "run.npz")
        assert again.summary() == sol.summary() and again.names == sol.names
        assert again.log().equals(sol.log()) and again.relays().equals(sol.relays())
        np.testing.assert_array_equal(again["*"], sol["*"])
        assert eqx.tree_equal(again.final, jax.device_put(sol.final))
        np.testing.assert_array_equal(jg.LoadLoss(20.0)(again).value, 20 - sol.shed)


def test_islands_that_relays_make_go_on_or_go_dark(case):
    """Bus 2 keeps its machines. Bus 4 is left with a unit that cannot run alone."""
    following = jg.Generator(4, p=0.1, q=0.0, v_set=None)
    more = {"generators": [*case.generators, following], "loads": [*case.loads, jg.Load(2, p=0.65)]}
    system = replace(case, **more).build(unmodelled="load")
    parting = [jg.TripBranch(f"branch_{ends}_1", at=0.05) for ends in ("1_2", "2_3")]
    events = [
        jg.BusFault("bus_3", at=1.0, clear=1.05, x=0.05),
        jg.Relay("branch_2_3_1.current_magnitude", above=1.0, then=parting),
        jg.Relay(
            "gen_1_1.speed", below=0.9999, delay=0.2, then=jg.TripBranch("branch_3_4_1", at=0)
        ),
        jg.Relay("bus_1.voltage_magnitude", above=1.0),
    ]
    sol = jg.simulate(system, TS, events, outputs=[*OUTPUTS, "gen_4_1.active_power"], max_angle=3.0)
    log = sol.log()
    assert log[log.event == "blackout"].target.tolist() == ["gen_4_1", "load_4_1"]
    assert log.event[:2].tolist() == ["pick-up", "alarm"] and sol.shed == pytest.approx(150)
    assert not sol["gen_4_1.active_power"][-1] and not sol["bus_4.frequency"][-1]
    ends = [60 * sol[f"gen_{n}_1.speed"][-1] for n in (1, 2)]
    np.testing.assert_allclose(sol[["bus_1.frequency", "bus_2.frequency"]][:, -1], ends, atol=0.02)
    assert abs(ends[0] - ends[1]) > 0.5


def test_relays_that_rearm_repeat_and_their_chatter_is_named(system):
    def switched(delay):
        on, off = (jg.Step("shunt_3_1.b", to=b, at=0.0) for b in (1.0, -1.0))
        options = {"delay": delay, "rearm": True}
        events = [
            jg.Relay("bus_3.voltage_magnitude", below=1.0, then=on, **options),
            jg.Relay("bus_3.voltage_magnitude", above=1.01, then=off, **options),
        ]
        return jg.simulate(system, TS[:101], events, outputs=OUTPUTS[0])

    sol = switched(0.15)
    np.testing.assert_allclose(sol.log().query("event == 'step'").time, 0.15 * np.arange(1, 7))
    assert sol.margin().shape == (2,)
    with pytest.raises(jg.SimulationError, match=r"on bus_3.voltage_magnitude \w+ 1.* chatters"):
        switched(0.0)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: jg.Relay("bus_4.frequncy", below=59), "Did you mean 'bus_4.frequency'"),
        (lambda: jg.Relay("bus_*.frequency", below=59), "watches one output"),
        (lambda: jg.Relay("bus_4.frequency"), "exactly one of"),
        (lambda: jg.Relay("bus_4.frequency", below=np.nan), "must be a number"),
        (lambda: jg.Relay("bus_4.frequency", below=59, delay=-1), "zero or more"),
        (lambda: jg.Relay("bus_4.frequency", below=59, then="load_4_1"), "timed events only"),
        (lambda: jg.TripLoad("load_4_1", at=1, share=5), "from 0 to 1"),
        (lambda: jg.TripLoad("gen_1_1", at=1), "No load in service"),
        (lambda: jg.ShedLoad("load_*", below=[59, 58], share=[5, 10]), "from 0 to 1"),
        (lambda: jg.ShedLoad("load_*", below=[59, 58], share=[0.1] * 3), "has the shape"),
        (lambda: jg.RideThrough("gen_*", "PRC-29"), "Did you mean 'PRC-029'"),
        (lambda: jg.RideThrough("gen_*", {"voltage_below": [0.5, 0.1]}), "rows of equal length"),
    ],
)
def test_bad_relays_are_refused(system, make, message):
    with pytest.raises(ValueError, match=message):
        jg.simulate(system, TS, [make()])


def test_the_standards_curves():
    def allowed(name, side):
        return dict(jg.RideThrough("gen_*", name).curve[side][:, :2].tolist())

    assert allowed("PRC-029", "voltage_below") == {0.1: 0.32, 0.25: 0.32, 0.5: 1.2, 0.7: 3, 0.9: 6}
    assert allowed("PRC-029 wind", "voltage_below")[0.7] == 2.5
    assert allowed("PRC-024", "frequency_below")[57.3] == 0.75
    assert allowed("PRC-024 East", "frequency_below")[59.5] == pytest.approx(1792, rel=0.01)
    assert allowed("PRC-024 East", "frequency_above")[60.5] == pytest.approx(600, rel=0.01)
