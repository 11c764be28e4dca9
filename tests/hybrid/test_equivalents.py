"""One learned unit in place of the two-area system's second area, and units that form a grid."""

import warnings
from dataclasses import replace

import equinox as eqx
import jax
import numpy as np
import pytest

import jaxgrid as jg
from jaxgrid import devices as d

pytestmark = pytest.mark.long

KEEP = ["bus_1", "bus_2", "bus_5", "bus_6", "bus_7"]
TS, OUTPUTS = np.arange(201) * 0.025, ["gen_1_1.speed", "gen_2_1.speed", "bus_7.voltage_magnitude"]
KEY = jax.random.key(0)


def disturbed(system, x=0.02, bus="bus_6", **options):
    events = [jg.BusFault(bus, 0.0, 0.08, x=x)]
    return jg.simulate(system, TS, events, outputs=OUTPUTS, rtol=1e-5, atol=1e-5, **options)


@pytest.fixture(scope="module")
def reduced():
    sizes = {"states": 14, "width": 6, "runs": 21, "duration": 5.0, "steps": 150}
    return jg.equivalent(jg.cases.kundur(), KEEP, key=KEY, leave_out="bus_6", **sizes)


def test_it_has_the_power_flow_of_the_whole_grid(reduced):
    whole, flow = jg.power_flow(jg.cases.kundur()), jg.power_flow(reduced)
    assert flow.buses == tuple(KEEP) and [u.name for u in reduced.units] == ["equivalent"]
    places = np.array([whole.buses.index(bus) for bus in KEEP])
    np.testing.assert_allclose(flow.voltage, whole.voltage[places], atol=1e-9)


def test_an_unseen_fault_in_another_power_flow(reduced):
    most = np.array([0.06, 0.06, 0.12])  # Of so brief a training.
    for change in ({}, {"gen_1_1.p": 6.8}):
        true, found = (
            disturbed(case.build().set(change))[OUTPUTS] for case in (jg.cases.kundur(), reduced)
        )
        swing = np.abs(true - true[:, :1])[:, 4:].max(axis=1)
        assert np.all(np.abs(found - found[:, :1] - true + true[:, :1]).max(axis=1) < most * swing)


def test_it_warns_outside_its_range(reduced):
    system = reduced.build()
    narrow = system.set(
        {"equivalent.ranges": system.get("equivalent.ranges")["equivalent.ranges"] / 9}
    )
    with pytest.warns(UserWarning, match="'equivalent' was outside the range .* for [0-9.]+ s"):
        disturbed(narrow)


def test_its_gradient_and_its_saved_file(reduced, tmp_path, root):
    jg.save(tmp_path / "rest.npz", reduced.units[0].model)
    model = jg.load(tmp_path / "rest.npz")
    assert eqx.tree_equal(*(jax.tree.map(np.asarray, x) for x in (model, reduced.units[0].model)))
    old = jg.load(root / "tests" / "data" / "equivalent_format_1.npz")
    system = jg.equivalent(jg.cases.kundur(), KEEP, model=old).build()

    def peak(x):
        return disturbed(system, x)["gen_1_1.speed"][10]

    slope = jax.jvp(peak, (0.02,), (1.0,))[1]
    assert float(slope) == pytest.approx(float(peak(0.021) - peak(0.019)) / 0.002, rel=0.01)
    assert jg.modes(system).eigenvalues.real.max() < 1e-6


@pytest.mark.slow
def test_in_single_precision_and_in_a_batch(reduced):
    xs = np.array([0.02, 0.05])
    double = np.array([disturbed(reduced.build(), x)[OUTPUTS] for x in xs])
    with jax.enable_x64(False):
        system = reduced.build()
        single = jax.jit(jax.vmap(lambda x: disturbed(system, x)[OUTPUTS]))(xs)
    np.testing.assert_allclose(single, double, atol=2e-4)


@pytest.mark.slow
def test_it_forms_the_grid_of_a_part_with_no_generator():
    keep, sizes = ["bus_7", "bus_8", "bus_9"], {"runs": 12, "duration": 3.0, "steps": 50}
    with pytest.warns(UserWarning, match="errs by about"):  # Faults swing the two areas far apart.
        case = jg.equivalent(jg.cases.kundur(), keep, key=KEY, **sizes)
    assert not case.generators and len(case.units[0].terminals) == 2
    step, name = [jg.Step("load_7_1.p", by=0.3, at=0.0)], "bus_8.voltage_angle"
    true, found = (jg.simulate(x.build(), TS[:120], step)[name] for x in (jg.cases.kundur(), case))
    assert np.abs(found - true).max() < 0.1 * np.ptp(true)


def test_a_unit_s_ties_and_its_held_voltage_are_in_the_power_flow():
    class Box(d.AbstractModel):
        terminals = ("a", "b")
        initialize = outputs = lambda *_: None

    ends = {"a": jg.Terminal(1, v_set=1.02), "b": jg.Terminal(2, p=0.5)}
    unit = jg.Unit("box", Box(), ends, ties=(jg.Line(1, 2, x=0.2),))
    flow = jg.power_flow(jg.Case([jg.Bus(1, slack=True), jg.Bus(2)], generators=[], units=[unit]))
    angle = -np.arcsin(2 * 0.5 * 0.2 / 1.02**2) / 2
    np.testing.assert_allclose(flow.voltage, [1.02, 1.02 * np.cos(angle) * np.exp(1j * angle)])
    with pytest.raises(
        ValueError, match=r"box\.tie_0\.to_bus is 3, which is not among the buses of"
    ):
        buses = [jg.Bus(1, slack=True), jg.Bus(2), jg.Bus(3)]
        jg.Case(buses, generators=[], units=[replace(unit, ties=(jg.Line(1, 3, x=0.2),))])


@pytest.mark.parametrize(
    ("keep", "options", "message"),
    [
        ("bus_*", {}, "names every bus"),
        ("bus_77", {}, "Did you mean 'bus_7'"),
        (KEEP, {"key": None}, "Give a `key`"),
        (KEEP, {"states": 10**4}, "`states` is 10000"),
        (KEEP, {"leave_out": "gen_9_1"}, "No bus, generator or branch matches"),
        ([f"bus_{i}" for i in range(1, 12) if i != 8], {}, "has no machine"),
    ],
)
def test_bad_cuts(keep, options, message):
    with pytest.raises(ValueError, match=message):
        jg.equivalent(jg.cases.kundur(), keep, **{"key": KEY} | options)


def test_a_learned_device_forms_an_island():
    """A machine with a governor is measured in load steps, and then feeds another load alone."""
    governor = d.psse.TGOV1(0.05, 0.3, 2.0, 0.0, 0.0, 0.0, 0.0)
    shaft, machine = d.PowerShaft(H=3, classical=True), d.ClassicalMachine(0.25)

    def run(model, p, by):
        records = {"generators": [jg.Generator(1, model)], "loads": [jg.Load(1, p=p, q=0.1)]}
        steps = [
            jg.Step(f"load_1_1.{x}", by=size, at=0.11) for x, size in zip("pq", by, strict=True)
        ]
        return jg.simulate(jg.Case([jg.Bus(1, slack=True)], **records).build(), TS, steps)

    unit, records = d.SynchronousGenerator(shaft=shaft, machine=machine, governor=governor), []
    for by in [(0.1, 0.0), (-0.08, 0.05), (0.02, -0.05)]:
        sol = run(unit, 0.6, by)
        voltage = sol[["bus_1.voltage_magnitude", "bus_1.voltage_angle"]].T
        power = sol[["gen_1_1.active_power", "gen_1_1.reactive_power"]].T
        records.append(jg.Record(inputs=voltage, outputs=power, dt=0.025))
    device = jg.NeuralDevice.fit(records, key=KEY, states=2, width=0, forming=True)
    np.testing.assert_allclose(device.impedance, [0, 0.25], atol=0.01)
    true = run(unit, 0.5, (0.05, 0.0))["gen_1_1.speed"]
    with warnings.catch_warnings(action="error"):
        found = run(device, 0.5, (0.05, 0.0))["gen_1_1.frequency"]
    assert np.abs(found - true).max() < 0.1 * np.ptp(true)
    with pytest.warns(UserWarning, match="'gen_1_1' was outside the range"):
        run(device, 0.5, (0.3, 0.0))
