"""Training: what it learns, how it resumes, and what it refuses."""

import jax
import numpy as np
import pytest

import jaxgrid as jg
from jaxgrid.identification import ARX, _fit

pytestmark = pytest.mark.xdist_group("identification")
KEY = jax.random.key(0)


def assert_same(a, b, **tolerance):
    for x, y in zip(*map(jax.tree.leaves, (a, b)), strict=True):
        np.testing.assert_allclose(x, y, **{"rtol": 0} | tolerance)


def test_it_learns_the_curved_output_that_a_linear_model_cannot(plant, model, error):
    ours, linear = error(model), error(ARX.fit(plant(1500, 0), 10))
    assert ours[0] < 0.03 and linear[0] < 0.03
    assert ours[1] < linear[1] / 10


def test_the_published_model_needs_its_history(plant, options):
    options = options | {"method": "paper", "curriculum": False, "batch_size": 16, "width": 32}
    tcn, mlp = (
        jg.identify(plant(1500, 0), key=KEY, encoder=encoder, channels=16, **options)
        for encoder in ("tcn", "mlp")
    )
    assert tcn.losses.min() < mlp.losses.min() / 3 < mlp.losses[0] / 6


@pytest.mark.slow
def test_seeds_trained_together_are_those_trained_alone(plant, options, error):
    keys = jax.vmap(jax.random.key)(np.r_[0, 1])
    # Rounding differs under `vmap`. Long steps magnify it, so the comparison takes short ones.
    gentle = options | {"learning_rate": 1e-3}
    first, second = jg.identify(plant(1500, 0), key=keys, **gentle)
    alone = jg.identify(plant(1500, 0), key=KEY, **gentle)
    assert alone.losses[-1] < alone.losses[0] / 2
    np.testing.assert_allclose(first.losses, alone.losses, rtol=0.01)
    assert (
        np.corrcoef(*(m._networks.tcn.blocks[0].conv1.ravel() for m in (first, alone)))[0, 1] > 0.99
    )
    assert not np.allclose(
        first._networks.tcn.blocks[0].conv1, second._networks.tcn.blocks[0].conv1
    )
    assert all(error(m).max() < 0.1 for m in jg.identify(plant(1500, 0), key=keys, **options))


def test_a_killed_fit_resumes_to_the_same_model(plant, options, model, tmp_path, monkeypatch):
    path, written, write = tmp_path / "fit.npz", [], _fit.write_checkpoint

    def write_then_die(*arguments):
        write(*arguments)
        written.append(1)
        if len(written) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(_fit, "write_checkpoint", write_then_die)
    with pytest.raises(KeyboardInterrupt) as stop:
        jg.identify(plant(1500, 0), key=KEY, checkpoint=path, **options)
    np.testing.assert_array_equal(stop.value.result().losses, model.losses[:2])
    assert_same(jg.identify(plant(1500, 0), key=KEY, checkpoint=path, **options), model)
    assert len(written) == options["epochs"]
    with pytest.raises(ValueError, match=r"fit\.npz.*no checkpoint of a fit with these"):
        jg.identify(plant(1500, 3), key=KEY, checkpoint=path, **options)
    with pytest.raises(ValueError, match="it is a checkpoint"):
        jg.load(path)


def test_training_stops_early_and_keeps_the_best_epoch(plant, options, error):
    wild = options | {"learning_rate": 30.0, "patience": 2}
    model = jg.identify(plant(1500, 0), key=KEY, **wild)
    assert len(model.losses) == 3 and model.losses.argmin() == 0
    assert error(model)[0] < 0.3


def test_no_window_touches_a_gap_or_joins_two_records(plant, options):
    """Two records are the same as one with a masked row between them, whatever that row holds."""
    whole = plant(1500, 0)
    outputs, valid = whole.outputs.copy(), np.arange(1500) != 700
    outputs[700] = np.nan
    names = whole.output_names
    gapped = jg.Record(
        inputs=whole.inputs, outputs=outputs, dt=0.1, valid=valid, output_names=names
    )
    parts = [whole[:700], whole[701:]]
    assert_same(*(jg.identify(r, key=KEY, **options) for r in (gapped, parts)))
    assert_same(ARX.fit(gapped), ARX.fit(parts))


def test_defaults_on_a_short_record_without_inputs_and_with_a_constant_channel():
    t, rng = np.arange(700) / 30, np.random.default_rng(0)
    clean = np.c_[60 + 0.01 * np.sin(7 * t), 230 + np.cos(7 * t + 1), np.full(700, 5.0)]
    record = jg.Record(outputs=clean + rng.normal(size=(700, 3)) * [1e-3, 0.1, 0], dt=1 / 30)
    with pytest.warns(UserWarning, match=r"\['y2'\] never change"):
        model = jg.identify(record[:600], key=KEY, steps=40)
    predicted = model.predict(record[:600], record.inputs[600:660])
    assert np.all(np.abs(predicted - clean[600:660]).max(axis=0) <= [2e-3, 0.2, 0])


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (20, {}, "too short.*it has 20"),
        (100, {"history": 50}, "too short: a window takes 52 rows"),
        (500, {"widht": 8}, "'widht'.*'width'"),
        (500, {"depth": 0}, "`depth` is 0"),
        (500, {"learning_rate": -1}, "`learning_rate` is -1"),
        (500, {"method": "best"}, "`method` is 'best'"),
        (500, {"encoder": "mlp"}, "`linear=False`"),
        (500, {"key": 0}, r"jax\.random\.key"),
        (500, {"validation": jg.Record(outputs=np.ones(9), dt=0.1)}, "has the channels"),
    ],
)
def test_bad_fits(plant, rows, options, message):
    with pytest.raises(ValueError, match=message):
        jg.identify(plant(rows, 0), **{"key": KEY} | options)


def test_bad_records(plant):
    with pytest.raises(ValueError, match="'y1' is nan in row 2"):
        jg.Record(outputs=[[1, 2], [1, 2], [1, np.nan]], dt=1)
    with pytest.raises(ValueError, match=r"`inputs` has shape \(4, 1\), `outputs` \(5, 1\)"):
        jg.Record(inputs=np.ones(4), outputs=np.ones(5), dt=1)
    with pytest.raises(ValueError, match="`dt` is 0"):
        jg.Record(outputs=np.ones(5), dt=0)
    with pytest.raises(ValueError, match="constant: nothing to learn"):
        jg.identify(jg.Record(outputs=np.ones(500), dt=1), key=KEY)
    with pytest.raises(ValueError, match=r"must be \(time, channel\)"):
        jg.identify(jg.Record(outputs=np.eye(3, 5000), dt=1), key=KEY)
    with pytest.raises(ValueError, match=r"sampled every 0\.2 s"):
        jg.identify([plant(500, 0), plant(500, 0)[::2]], key=KEY)
