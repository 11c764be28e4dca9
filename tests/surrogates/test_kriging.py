"""The default fit, its error bound and `tolerance=`, on a damped oscillation with a closed form."""

from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.interpolate import RBFInterpolator
from scipy.stats import qmc

import jaxgrid as jg

pytestmark = [pytest.mark.xdist_group("surrogates"), pytest.mark.long]
TS, BOUNDS = np.linspace(0, 5, 51), {"decay": (0.2, 1.0), "speed": (1.0, 3.0)}
POINT, KEY = {"decay": 0.63, "speed": 1.42}, jax.random.key(0)
ROWS = qmc.scale(qmc.Sobol(2, rng=1).random(256), *np.transpose(list(BOUNDS.values())))
HELD_OUT = dict(zip(BOUNDS, ROWS.T, strict=True))


def oscillation(p, ts=TS):
    z = jnp.exp((1j * p["speed"] - p["decay"]) * ts)
    return jg.Solution(ts, {"x": z.real, "y": z.imag, "constant": jnp.full_like(ts, 3.0)})


def lowest(sol):
    return sol["x"].min(axis=-1)


STUDY = jg.Study(oscillation, BOUNDS)


@cache
def fitted(sensitivities=None):
    return jg.CTESN.fit(STUDY, 20, key=KEY, sensitivities=sensitivities)


def errors(surrogate, study=STUDY):
    return np.abs(jax.vmap(surrogate)(HELD_OUT)["*"] - jax.vmap(study)(HELD_OUT)["*"])


def test_it_beats_plain_interpolation_and_sensitivities_help():
    points = fitted(False).points
    runs = jax.vmap(STUDY)(points)["*"]
    plain = RBFInterpolator(np.stack(list(points.values()), 1), runs, kernel="cubic")(ROWS)
    plain = np.abs(plain - jax.vmap(STUDY)(HELD_OUT)["*"]).mean()
    assert fitted().sensitivities and not fitted(False).sensitivities
    assert 0 < 10 * errors(fitted()).mean() < errors(fitted(False)).mean() < plain / 2
    assert errors(fitted())[:, 2].max() == 0


def test_it_has_the_values_and_slopes_of_its_runs():
    def both(model):
        return jax.vmap(lambda p: (model(p)["*"], jax.jacfwd(lambda p: model(p)["*"])(p)))

    found, expected = (jax.tree.leaves(both(m)(fitted().points)) for m in (fitted(), STUDY))
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(a, b, atol=2e-3)


@pytest.mark.parametrize("of", ["prediction", "bound"])
def test_gradients_match_finite_differences(of):
    surrogate = fitted(False)

    @jax.jit
    def value(p):
        return lowest(surrogate(p)) if of == "prediction" else surrogate.error(p, lowest)

    found = jax.grad(value)(POINT)
    for name, x in POINT.items():
        up, down = (value(POINT | {name: x + h}) for h in (1e-4, -1e-4))
        assert found[name] == pytest.approx(float(up - down) / 2e-4, rel=1e-3) != 0
    assert np.isfinite(jax.vmap(jax.grad(value))(surrogate.points)["decay"]).all()


@pytest.mark.parametrize("sensitivities", [None, False])
def test_the_bound_covers_the_error_and_is_not_far_above_it(sensitivities):
    surrogate = fitted(sensitivities)
    traces = errors(surrogate)[:, :2, 1:], jax.vmap(surrogate.error)(HELD_OUT)["*"][:, :2, 1:]
    metric = np.abs(lowest(jax.vmap(surrogate)(HELD_OUT)) - lowest(jax.vmap(STUDY)(HELD_OUT)))
    for error, bound in (
        traces,
        (metric, jax.vmap(partial(surrogate.error, metric=lowest))(HELD_OUT)),
    ):
        assert np.mean(error <= bound) > 0.88
        assert np.median(bound) < 15 * np.median(error)


def test_the_bound_takes_the_options_of_a_prediction_and_grows_outside():
    ts = TS[:-1] + 0.05
    bound = fitted().error(POINT, ts=ts, outputs="y", between="linear")
    error = fitted()(POINT, ts=ts, between="linear")["y"] - STUDY(POINT, ts=ts)["y"]
    assert bound.names == ("y",) and np.abs(error).max() > 1e-3
    assert np.abs(error).max() < 1.05 * bound["y"].max() < 3 * np.abs(error).max()
    outside = fitted().error(POINT | {"speed": 5.0})
    assert not outside.ok and outside["x"].max() > 30 * fitted().error(POINT)["x"].max()


def test_a_tolerance_is_met_with_more_runs():
    surrogate = jg.CTESN.fit(STUDY, 6, key=KEY, tolerance={"x": 1e-3, lowest: 1e-4})
    assert 6 < len(surrogate._centres) <= 40
    assert errors(surrogate)[:, 0].max() < 1e-3
    found, expected = (lowest(jax.vmap(model)(HELD_OUT)) for model in (surrogate, STUDY))
    assert np.abs(found - expected).max() < 1e-4


@pytest.mark.slow
def test_a_tolerance_that_is_not_met_is_reported():
    with pytest.warns(UserWarning, match=r"1e-09 on the outputs is not met after 12 runs.*`max_s"):
        surrogate = jg.CTESN.fit(STUDY, 8, key=KEY, tolerance=1e-9, max_samples=12)
    assert len(surrogate._centres) == 12

    def jumps(p):
        return oscillation(p | {"speed": jnp.where(p["decay"] > 0.5, 1.0, 2.0)})

    with pytest.warns(UserWarning, match="noisy or jumps"):
        jg.CTESN.fit(jg.Study(jumps, BOUNDS), 8, key=KEY, tolerance=1e-3, sensitivities=False)


@pytest.mark.slow
def test_many_runs_of_unlike_scales():
    def scaled(p):
        return oscillation({"decay": 1e3 * p["slow"], "speed": 1e-3 * p["fast"]})

    study = jg.Study(scaled, {"slow": (2e-4, 1e-3), "fast": (1e3, 3e3)})
    surrogate = jg.CTESN.fit(study, 500, key=KEY, sensitivities=False)
    point = {"slow": 6.3e-4, "fast": 1420.0}
    np.testing.assert_allclose(surrogate(point)["*"], study(point)["*"], atol=1e-5)
    assert 0 < surrogate.error(point)["*"].max() < 1e-4
    assert surrogate._traces.core.size < 500 * 3 * len(TS) / 10


def test_a_study_that_no_parameter_changes():
    surrogate = jg.CTESN.fit(jg.Study(lambda p: oscillation(POINT), BOUNDS), 20, key=KEY)
    np.testing.assert_allclose(surrogate(POINT)["*"], STUDY(POINT)["*"], atol=1e-14)
    assert surrogate.error(POINT)["*"].max() < 1e-12


def test_wrong_slopes_are_not_believed():
    study = jg.Study(lambda p: oscillation(jax.lax.stop_gradient(p)), BOUNDS)
    surrogate = jg.CTESN.fit(study, 20, key=KEY)
    assert not surrogate.sensitivities
    assert errors(surrogate).mean() < 3 * errors(fitted(False)).mean()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"samples": 3}, "`samples` is 3.* 4 at least"),
        ({"samples": 20.5}, "whole number"),
        ({"samples": 10**7}, "5000 training points at most"),
        ({"samples": 2000, "sensitivities": True}, "6000 trajectories"),
        ({"tolerance": -1}, "`tolerance` is -1"),
        ({"tolerance": {"z": 1}}, "'z'"),
        ({"tolerance": 1, "method": "paper"}, "takes no"),
        ({"method": "best"}, "`method` is 'best'"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        jg.CTESN.fit(STUDY, key=KEY, **options)


def test_save_and_load(tmp_path):
    jg.save(tmp_path / "model.npz", fitted())
    loaded = jg.load(tmp_path / "model.npz")
    np.testing.assert_array_equal(loaded(POINT)["*"], fitted()(POINT)["*"])
    np.testing.assert_array_equal(loaded.error(POINT)["*"], fitted().error(POINT)["*"])


def test_a_file_of_format_1_opens(root):
    surrogate = jg.load(root / "tests" / "data" / "kriging_format_1.npz")
    error = np.abs(surrogate(POINT)["*"] - STUDY(POINT)["*"]).max()
    assert error < 3e-4 and surrogate.error(POINT)["*"].max() == pytest.approx(1.7e-4, rel=0.3)
