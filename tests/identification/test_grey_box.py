"""Known equations and graphs, on plants that SciPy simulates."""

from itertools import combinations

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import jaxgrid as jg
from benchmarks.grey_box import DroopUnits
from jaxgrid.identification import ARX, Graph

pytestmark = pytest.mark.long

KEY, DT = jax.random.key(0), 0.05


def simulated(rate, start, steps, seed, outputs, hold=40, **names):
    """Return a record without noise, and one with 1% of it."""
    rng, x, rows = np.random.default_rng(seed), np.array(start, float), []
    inputs = rng.uniform(-1, 1, steps)
    for u in inputs:
        ts = DT * np.arange(hold + 1)
        states = solve_ivp(rate, ts[[0, -1]], x, t_eval=ts, args=(u,), rtol=1e-9, atol=1e-11).y
        x, _ = states[:, -1], rows.append(states[outputs, :-1].T)
    y, u = np.vstack(rows), inputs.repeat(hold, axis=0)
    noisy = y + 0.01 * y.std(axis=0) * rng.normal(size=y.shape)
    return [jg.Record(inputs=u, outputs=values, dt=DT, **names) for values in (y, noisy)]


def error(model, truth, measured, start=200):
    predicted = model.predict(measured[:start], measured.inputs[start:])
    return np.sqrt(np.mean((predicted - truth.outputs[start:]) ** 2 / truth.outputs.var(axis=0)))


def pendulum(steps, seed):
    def rate(t, x, u):
        return [x[1], (2 * u[0] - 0.6 * x[1] - 4 * np.sin(x[0]) - x[0] ** 2 / 2) / 0.8]

    return simulated(rate, [0, 0], (steps, 1), seed, [0])


class Swing(eqx.Module):
    inertia: float = 1.5
    damping: float = 1.0

    def guess(self, u, y):
        return jnp.append(y, 0)

    def dynamics(self, x, u, unknown):
        surplus = 2 * u[0] - self.damping * x[1] - unknown(x[0])[0]
        return jnp.array([x[1], surplus / self.inertia])

    def outputs(self, x, u):
        return x[0]


TRAIN, TEST = pendulum(25, 0)[1], pendulum(15, 1)


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return tmp_path_factory.mktemp("grey") / "checkpoint.npz"


def fit(record, **options):
    return jg.identify(record, 30, key=KEY, known=Swing(), width=3, **options)


@pytest.fixture(scope="module")
def model(checkpoint):
    return fit(TRAIN, checkpoint=checkpoint)


def test_the_parameters_are_found_and_the_rest_is_learned(model):
    assert model.known.inertia == pytest.approx(0.8, rel=0.01)
    assert model.known.damping == pytest.approx(0.6, rel=0.01)
    assert error(model, *TEST) < min(0.01, error(ARX.fit(TRAIN), *TEST) / 10)


def test_gaps_and_validation_records(model):
    valid = np.arange(len(TRAIN)) // 100 != 4
    outputs = np.where(valid[:, None], TRAIN.outputs, np.nan)
    record = jg.Record(inputs=TRAIN.inputs, outputs=outputs, valid=valid, dt=DT)
    assert error(fit(record, validation=TRAIN[400:500]), *TEST) < 0.015


def test_a_checkpoint_resumes(model, checkpoint):
    assert eqx.tree_equal(fit(TRAIN, checkpoint=checkpoint), model)
    with pytest.raises(ValueError, match="no checkpoint of a fit with these"):
        fit(TRAIN[1:], checkpoint=checkpoint)


def check_composes(model, record, tmp_path, **known):
    def last(scale, model=model):
        return model.predict(record[:200], scale * record.inputs[200:230])[-1, 0]

    assert jax.jit(jax.grad(last))(1.0) == pytest.approx(
        float(last(1.001) - last(0.999)) / 2e-3, 1e-4
    )
    jg.save(tmp_path / "model.npz", model)
    loaded = jg.load(tmp_path / "model.npz", **known)
    assert last(1.0, loaded) == last(1.0) and repr(loaded) == repr(model)
    with jax.enable_x64(False):
        single = jax.vmap(lambda x: last(x, loaded))(jnp.ones(2))
    assert single.dtype == np.float32
    np.testing.assert_allclose(single, last(1.0), rtol=0, atol=5e-3 * record.outputs[:, 0].std())


def test_it_composes_and_is_saved_without_its_code(model, tmp_path):
    check_composes(model, TEST[1], tmp_path, known=Swing())
    with pytest.raises(ValueError, match=r"known=Swing\("):
        jg.load(tmp_path / "model.npz")


def test_files_of_format_1_open(root):
    swing = jg.load(root / "tests/data/format_1_grey_box.npz", known=Swing())
    opened = jg.load(root / "tests/data/graph_ode_format_1.npz")
    assert error(swing, *TEST) < 0.01 and error(opened, *machines(12, 2, ab=0.0)) < 0.1


def test_a_fit_that_explains_nothing_warns():
    noise = np.random.default_rng(0).normal(size=(200, 1))
    with pytest.warns(UserWarning, match="misses its own record"):
        fit(jg.Record(inputs=TRAIN.inputs[:200], outputs=noise, dt=DT), steps=3)


@pytest.mark.slow
def test_droops_are_found_in_every_part_of_a_record():
    """The inverter's hidden angle drifts until its droop is right, which can trap a fit."""
    record = jg.cases.identification_study(9).datasets(1).training
    units = DroopUnits(jnp.full(3, 3.0), jnp.full(2, 0.2), jnp.full(3, 0.5))
    for start in range(0, 40_000, 10_000):
        model = jg.identify(record[start : start + 4096], 50, key=KEY, known=units)
        np.testing.assert_allclose(model.known.kp, [5, 4, 2], rtol=0.02)


NODES = {name: [f"p_{name}", f"w_{name}"] for name in "abc"}
GRAPH = Graph(NODES, combinations("abc", 2))


def machines(steps, seed, ab=4.0):
    lines = np.array([[0, ab, 2], [ab, 0, 3], [2, 3, 0]])

    def rate(t, x, u):
        power = np.sum(lines * np.sin(x[:3, None] - x[:3]), axis=1)
        return np.append(
            x[3:], (u / 2 + np.array([0.5, -0.5, 0]) - power - x[3:]) / [0.5, 0.7, 0.4]
        )

    names = dict(
        zip(("input_names", "output_names"), zip(*NODES.values(), strict=True), strict=True)
    )
    return simulated(rate, np.zeros(6), (steps, 3), seed, [3, 4, 5], **names)


@pytest.mark.slow
def test_a_graph_predicts_the_opening_of_an_edge(tmp_path):
    train, opened = machines(25, 0)[1], machines(12, 2, ab=0.0)
    model = jg.identify(train, 60, key=KEY, graph=GRAPH, width=1, steps=20)
    assert error(model, *machines(12, 1)) < 0.005
    told = model.without(("b", "a"))
    assert error(told, *opened) < error(ARX.fit(train, 10), *opened) / 3
    check_composes(told, opened[1], tmp_path)
    with pytest.raises(ValueError, match="has no edge"):
        model.without(("a", "d"))


class Short(Swing):
    def dynamics(self, x, u, unknown):
        return x[:1]


class Wide(Swing):
    def outputs(self, x, u):
        return x


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda: {"known": eqx.nn.Identity()}, r"lacks guess\(u, y\)"),
        (lambda: {"known": Short()}, "one entry for each state"),
        (lambda: {"known": Wide()}, "the record has the outputs"),
        (lambda: {"known": Swing(), "members": 2}, "'members'"),
        (lambda: {"known": Swing(), "graph": GRAPH}, "only one of"),
        (lambda: {"graph": GRAPH}, "channel of the record"),
        (lambda: {"graph": Graph({"a": ["u0", "y0"], "b": []}, ["ab"])}, "all need as many"),
        (lambda: {"graph": Graph(NODES, ["ab"])}, "No edge reaches the node 'c'"),
        (lambda: {"graph": Graph(NODES, ["ab", "ba"])}, "each pair once"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(ValueError, match=message):
        jg.identify(TRAIN, key=KEY, **options())
