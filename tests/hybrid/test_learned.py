"""Learned devices and parts inside a grid, and the check of any device."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import learn_device
import numpy as np
import pytest
import scipy

import jaxgrid as jg
from jaxgrid import devices as d

pytestmark = pytest.mark.long

TS = np.arange(201) * 0.05


@pytest.mark.xdist_group("learned plant")
@pytest.mark.slow
def test_a_learned_plant_predicts_an_unseen_trip(tmp_path):
    """The last trip hardly leaves the dead band, so its active power has no swing to judge by."""
    sizes = learn_device.main(["--output", str(tmp_path)])
    swing, linear, neural = sizes.values()
    assert np.all(neural < linear) and np.all(neural[:2] < 0.05 * swing[:2])
    assert swing[2, 0] < 0.005 and np.hypot(*neural[2]) < 0.05 * swing[2, 1]
    jg.check_device(jg.load(tmp_path / "neural_device.npz"))


@pytest.mark.xdist_group("learned plant")
def test_a_device_of_format_1_opens(root):
    case = learn_device.built_in()
    device = jg.load(root / "tests" / "data" / "neural_device_format_1.npz")
    real, learned = (
        learn_device.disturb(x.build(), "gen_7_1", "load_7_1.p", 0.0, "gen_2_2")["gen_7_1.*"]
        for x in (case, case.set({"gen_7_1.model": device}))
    )
    assert np.all(np.abs(learned - real).max(axis=1) < 0.03 * np.ptp(real, axis=1))


def test_a_device_learns_a_lagging_voltage_droop():
    ts = np.arange(150) * 0.04
    dip = 0.02 * (np.sin(2 * ts) + np.sin(5 * ts))
    reactive = scipy.signal.lsim(([-5], [0.3, 1]), dip, ts)[1]
    inputs = np.c_[1 + dip, 0.05 * (1 - np.cos(ts))]
    record = jg.Record(
        inputs=inputs, outputs=np.c_[0.5 + 0 * ts, reactive] * inputs[:, :1], dt=0.04
    )
    device = jg.NeuralDevice.fit(record, key=jax.random.key(0), states=1, width=0)
    steady = device.network.respond(np.tile([0.01 / device.scales.inputs[0], 0], (100, 1)))[-1]
    np.testing.assert_allclose(steady * device.scales.outputs, [0, -0.05], atol=1e-3)


def governor_record(seed):
    """A droop of 5% through a lag of 2 s."""
    slip = 0.003 * np.sin(np.random.default_rng(seed).uniform(0.3, 3, (3, 1)) * TS).sum(axis=0)
    power = 0.6 + scipy.signal.lsim(([-20], [2, 1]), slip, TS)[1]
    names = {"input_names": ["speed"], "output_names": ["mechanical_power"]}
    return jg.Record(inputs=1 + slip, outputs=power, dt=0.05, **names)


@pytest.fixture(scope="module")
def part():
    records = [governor_record(0), governor_record(1)[:150]]
    return jg.NeuralPart.fit(records, key=jax.random.key(0), states=1, width=2, steps=30)


def test_a_learned_governor_acts_as_the_real_one_and_trains_through_the_simulator(part, root):
    """One machine and a load: with a linear governor, frequency has a closed form."""

    def built(governor):
        shaft, machine = d.PowerShaft(H=5, classical=True), d.ClassicalMachine(1e-3)
        unit = d.SynchronousGenerator(shaft=shaft, machine=machine, governor=governor)
        records = {"generators": [jg.Generator(1, unit)], "loads": [jg.Load(1, p=0.5)]}
        return jg.Case([jg.Bus(1, slack=True)], **records).build()

    system = built(part)

    def misfit(weights, gain, system=system):
        sol = jg.simulate(system.set(weights), TS, [jg.Step("load_1_1.p", by=0.05, at=0.0)])
        exact = scipy.signal.step(([-0.1, -0.05], [20, 10, gain]), T=TS)[1]
        return jnp.mean((sol["gen_1_1.speed"] - 1 - exact) ** 2) / np.mean(exact**2)

    weights = system.get("gen_1_1.governor.network.*")
    assert misfit(weights, 20) < 0.01**2
    old = jg.load(root / "tests" / "data" / "neural_part_format_1.npz")
    assert misfit({}, 20, built(old)) < 0.01**2
    first = misfit(weights, 25)
    for _ in range(15):
        value, slopes = jax.value_and_grad(misfit)(weights, 25)
        size = sum(jnp.sum(x**2) for x in slopes.values())
        weights = jax.tree.map(lambda w, g, step=value / size: w - step * g, weights, slopes)
    assert misfit(weights, 25) < first / 30


def test_a_saved_part_is_the_same(part, tmp_path):
    jg.save(tmp_path / "part.npz", part)
    loaded = jg.load(tmp_path / "part.npz")
    assert eqx.tree_equal(*(jax.tree.map(np.asarray, x) for x in (loaded, part)))


@pytest.mark.parametrize(
    ("records", "options", "message"),
    [
        ([governor_record(0), governor_record(0)[::2]], {}, "step of 0.1 s"),
        (jg.Record(inputs=0 * TS, outputs=TS, dt=1), {}, "No record moves input 0"),
        (jg.Record(inputs=TS, outputs=TS, dt=1, valid=TS != 1), {}, "gap in row 20"),
        (governor_record(0), {"states": 0}, "`states` is 0"),
        (governor_record(0), {"key": 0}, "jax.random.key"),
        (governor_record(0), {"width": 10**6}, "the limit is"),
    ],
)
def test_bad_fits(records, options, message):
    with pytest.raises(ValueError, match=message):
        jg.NeuralPart.fit(records, **{"key": jax.random.key(0)} | options)


class Lagged(NamedTuple):
    p: float


class Source(d.AbstractModel[Lagged]):
    """A unit with no reactive power of its own, and a choice of faults."""

    gain: float
    fault: str = eqx.field(static=True)
    p_ref: float = d.set_point()
    v0: float = d.set_point()

    def initialize(self, s):
        p = (s.voltage * s.injection.conj()).real
        return d.Start(Lagged(p), {"p_ref": p, "v0": abs(s.voltage)})

    def outputs(self, x, s):
        return {"injection": s.voltage * x.p / self.v0**2}

    def dynamics(self, x, s):
        dip = self.v0 - abs(s.voltage)
        term = {"offset": 0.01, "root": jnp.where(dip > 1e-9, jnp.sqrt(dip), 0)}[self.fault]
        return Lagged(self.p_ref - x.p + self.gain * term)


@pytest.mark.parametrize(
    ("fault", "message"),
    [("offset", r"gen_2_1\.p gives 0\.01 rather than 0"), ("root", "derivative in .* not finite")],
)
def test_check_device_names_a_fault(fault, message):
    with pytest.raises(ValueError, match=f"Source fails at p = 0.5.*{message}"):
        jg.check_device(Source(1.0, fault))
