"""The CTESN on a damped oscillation with a closed form, against SciPy's radial interpolation."""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import RBFInterpolator

import jaxgrid as jg
from jaxgrid.surrogates._reservoir import random_graph
from jaxgrid.surrogates._sampling import corners_and_hypercube

pytestmark = pytest.mark.xdist_group("surrogates")
TS, BOUNDS = np.linspace(0, 5, 51), {"decay": (0.5, 1.0), "speed": (1.0, 2.0)}
POINT, KEY = {"decay": 0.63, "speed": 1.42}, jax.random.key(0)


def oscillation(p, ts=TS):
    z = jnp.exp((1j * p["speed"] - p["decay"]) * ts)
    return jg.Solution(ts, {"x": z.real, "y": z.imag, "constant": jnp.ones_like(ts)})


STUDY = jg.Study(oscillation, BOUNDS)


@cache
def fitted(readout="rbf"):
    return jg.CTESN.fit(STUDY, 20, key=KEY, method="paper", readout=readout)


def test_the_reservoir_cancels_on_the_training_grid():
    points = fitted().points
    runs = jax.vmap(STUDY)(points)["*"]
    direct = RBFInterpolator(np.stack(list(points.values()), 1), runs, kernel="cubic")
    expected = direct([list(POINT.values())])[0]
    other = jg.CTESN.fit(STUDY, points=points, key=jax.random.key(1), method="paper")
    assert np.abs(other._reservoir.states - fitted()._reservoir.states).max() > 1
    for surrogate in (fitted(), other):
        for between in ("linear", "reservoir"):
            np.testing.assert_allclose(surrogate(POINT, between=between)["*"], expected, atol=1e-9)


@pytest.mark.parametrize("between", ["linear", "reservoir"])
def test_predicts_at_any_time(between):
    ts = np.linspace(0.013, 4.9, 37)
    predicted = fitted()(POINT, ts=ts, outputs=["y", "x"], between=between)
    assert predicted.names == ("y", "x")
    np.testing.assert_allclose(predicted["*"], STUDY(POINT, ts=ts)[["y", "x"]], atol=0.01)


def test_least_squares_readout_projects_on_the_reservoir():
    surrogate = fitted("least_squares")
    states = np.asarray(surrogate._reservoir.states).T
    weights = np.linalg.lstsq(states, fitted()(POINT)["*"].T)[0]
    np.testing.assert_allclose(surrogate(POINT)["*"].T, states @ weights, atol=1e-8)


def test_jit_vmap_and_grad():
    def value(surrogate, p):
        return surrogate(p)["x"][12]

    gradient = jax.jit(jax.vmap(jax.grad(value, 1), (None, 0)))
    # At the training points too, where a radial function's own derivative is 0 / 0.
    found, points = gradient(fitted(), fitted().points), fitted().points
    for name in BOUNDS:
        moved = [points | {name: points[name] + h} for h in (1e-5, -1e-5)]
        up, down = (jax.vmap(value, (None, 0))(fitted(), p) for p in moved)
        np.testing.assert_allclose(found[name], (up - down) / 2e-5, rtol=1e-5)


def test_a_query_outside_is_flagged():
    decay = jnp.array([0.5, 1.0, 1.01, 0.49, jnp.nan])
    sol = jax.vmap(lambda x: fitted()(POINT | {"decay": x}))(decay)
    assert sol.ok.tolist() == [True, True, False, False, False]
    assert np.isfinite(sol["*"]).all()
    with pytest.raises(ValueError, match=r"holds 6\.0 s"):
        fitted()(POINT, ts=np.array([1.0, 6.0]))


@given(samples=st.integers(5, 40), seed=st.integers(0, 99))
def test_design_is_the_corners_and_a_latin_hypercube(samples, seed):
    unit = (corners_and_hypercube(BOUNDS, samples, jax.random.key(seed)) - [0.5, 1]) / [0.5, 1]
    assert unit[:4].tolist() == [[0, 0], [0, 1], [1, 0], [1, 1]]
    strata = np.sort(np.floor(unit[4:] * (samples - 4)), axis=0)
    assert (np.arange(samples - 4) == strata.T).all()


@given(nodes=st.integers(3, 1000))
def test_reservoir_graph_has_as_many_distinct_edges_as_nodes(nodes):
    larger, smaller = random_graph(nodes, jax.random.key(nodes))
    assert len(set(zip(larger, smaller, strict=True))) == nodes
    assert ((smaller >= 0) & (smaller < larger) & (larger < nodes)).all()


def test_repeated_points_are_left_out_with_a_warning():
    points = {name: np.append(x, x[7]) for name, x in fitted().points.items()}
    with pytest.warns(UserWarning, match=r"\[20\] repeat"):
        surrogate = jg.CTESN.fit(STUDY, points=points, key=KEY, method="paper")
    np.testing.assert_allclose(surrogate(POINT)["*"], fitted()(POINT)["*"], atol=1e-12)


def test_failed_runs_are_left_out_with_a_warning():
    def fragile(p):
        return oscillation(
            p | {"decay": jnp.where(p["decay"] * p["speed"] == 2, jnp.nan, p["decay"])}
        )

    with pytest.warns(UserWarning, match=r"1 of 20 runs failed: at \{'decay': 1.0, 'speed': 2.0"):
        surrogate = jg.CTESN.fit(jg.Study(fragile, BOUNDS), 20, key=KEY, method="paper")
    np.testing.assert_allclose(surrogate(POINT)["*"], STUDY(POINT)["*"], atol=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"points": np.linspace([0.5, 1], [1, 2], 9)}, "collinear"),
        ({"points": [[0.5, 1], [1, 1], [1, 3]]}, r"point 2 has speed = 3.0, outside"),
        ({"points": {"decay": [0.5, 1]}}, "equally many"),
        ({"samples": 3}, "4 corners"),
        ({"samples": 10**7}, "5000 training points at most"),
        ({"readout": "linear"}, "`readout` is 'linear'"),
    ],
)
def test_bad_designs(options, message):
    with pytest.raises(ValueError, match=message):
        jg.CTESN.fit(STUDY, key=KEY, method="paper", **options)


@pytest.mark.parametrize("readout", ["rbf", "least_squares"])
def test_save_and_load(tmp_path, readout):
    jg.save(tmp_path / "model.npz", fitted(readout))
    loaded = jg.load(tmp_path / "model.npz")
    assert loaded.bounds == BOUNDS and [p.name for p in tmp_path.iterdir()] == ["model.npz"]
    np.testing.assert_array_equal(loaded(POINT)["*"], fitted(readout)(POINT)["*"])


def test_a_file_of_format_1_opens(root):
    surrogate = jg.load(root / "tests" / "data" / "ctesn_format_1.npz")
    corner = {"decay": 1.0, "speed": 2.0}
    for between in ("linear", "reservoir"):
        found = surrogate(corner, between=between)
        np.testing.assert_allclose(found["*"], STUDY(corner)["*"], atol=1e-9)
