"""An identified model in use: predictions, derivatives and files."""

import diffrax
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxgrid as jg
from jaxgrid.identification import ARX

pytestmark = pytest.mark.xdist_group("identification")


@pytest.fixture(params=["neural", "linear"])
def predictor(request, model, plant):
    return model if request.param == "neural" else ARX.fit(plant(1500, 0), 7)


@given(a=st.floats(-0.9, 0.9), b=st.floats(0.1, 100), offset=st.floats(-1e3, 1e3))
def test_arx_recovers_a_linear_system_row_for_row(a, b, offset):
    u, y = np.random.default_rng(0).normal(size=200), np.zeros(200)
    for k in range(199):
        y[k + 1] = a * y[k] + b * u[k]
    record = jg.Record(inputs=u, outputs=y + offset, dt=1)
    predicted = ARX.fit(record, 1).predict(record[:50], record.inputs[50:])
    np.testing.assert_allclose(predicted, record.outputs[50:], atol=1e-6 * b)


def test_jit_vmap_and_grad(predictor, plant):
    record = plant(60, 2)
    history, inputs = record[:30], record.inputs[30:]
    predicted = predictor.predict(history, inputs)
    jitted = jax.jit(type(predictor).predict)(predictor, history, inputs)
    batch = jax.vmap(predictor.predict, (None, 0))(history, np.stack([inputs, -inputs]))
    np.testing.assert_allclose([jitted, batch[0]], [predicted, predicted], atol=1e-12)

    def cost(u):
        return (predictor.predict(history, u)[:20] ** 2).sum()

    gradient, step = jax.grad(cost)(inputs), 1e-5 * np.random.default_rng(0).normal(size=(30, 1))
    difference = (cost(inputs + step) - cost(inputs - step)) / 2
    np.testing.assert_allclose(np.vdot(gradient, step), difference, rtol=1e-6)
    assert not gradient[20:].any()  # No output depends on a later input.


@pytest.mark.parametrize("solver", [None, diffrax.Dopri8()])
def test_prediction_between_samples(model, plant, solver):
    record = plant(60, 2)
    at_samples = model.predict(record[:30], record.inputs[30:])
    ts = np.arange(2, 61) * 0.05
    found = model.predict_at(record[:30], record.inputs[30:], ts, solver=solver)
    np.testing.assert_allclose(found[::2], at_samples, atol=1e-3)
    x = np.asarray(at_samples[:, 0])
    cubic = (9 * (x[1:-2] + x[2:-1]) - x[:-3] - x[3:]) / 16
    assert np.ptp(x) > 0.5
    np.testing.assert_allclose(found[3:-2:2, 0], cubic, atol=0.02)


def test_bad_predictions(model, plant):
    record = plant(60, 2)
    gap = jg.Record(inputs=record.inputs, outputs=record.outputs, dt=0.1, valid=np.arange(60) != 57)
    for history, inputs, message in [
        (record[:3], record.inputs, "it has 3 rows, and needs 7"),
        (record, np.ones((5, 2)), r"shape \(5, 2\), but needs \(time, 1\)"),
        (record, np.array([0, np.nan]), "'u0' is nan in row 1"),
        (gap, record.inputs, "Row 57 of the history is in a gap"),
        (record.outputs, record.inputs, r"must be a `jg\.Record`"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict(history, inputs)
    with pytest.raises(ValueError, match="the inputs cover 0 to 6 s"):
        model.predict_at(record, record.inputs, [1.0, 7.0])


def test_save_and_load(predictor, plant, tmp_path):
    record = plant(60, 2)
    jg.save(tmp_path / "model.npz", predictor)
    loaded = jg.load(tmp_path / "model.npz")
    assert repr(loaded) == repr(predictor) and loaded.output_names == ("x", "x²")
    np.testing.assert_array_equal(
        *(m.predict(record[:30], record.inputs[30:]) for m in (loaded, predictor))
    )


@pytest.mark.parametrize(("kind", "limit"), [("neural_ode", [0.03, 0.06]), ("arx", [0.03, 1])])
def test_files_of_format_1_open(root, error, kind, limit):
    assert np.all(error(jg.load(root / "tests" / "data" / f"{kind}_format_1.npz")) < limit)


def test_a_prediction_exports_for_accelerators(model, plant, check_exports):
    record = plant(80, 3)
    inputs = np.float32(record.inputs[30:])
    check_exports(jax.grad(lambda u: model.predict(record[:30], u).sum()), inputs)
