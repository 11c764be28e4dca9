"""Choices, many parameters and stability boundaries, on studies with closed forms."""

import time
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgrid as jg
from jaxgrid.surrogates import _budget
from jaxgrid.surrogates._boundary import decay
from jaxgrid.surrogates._space import Space

pytestmark = [pytest.mark.xdist_group("surrogates"), pytest.mark.long]
TS, KEY = np.linspace(0, 10, 51), jax.random.key(0)
UNITS = ["gen_1_1", "gen_2_1", "gen_3_1"]
SPEEDS = [f"{unit}.speed" for unit in UNITS]


def held_out(study, count=200):
    random = np.random.default_rng(1)
    points = {name: random.uniform(*ends, count) for name, ends in study.bounds.items()}
    return points | {name: random.integers(len(x), size=count) for name, x in study.choices.items()}


def tripping(p):
    """One of three units trips. The others sag, and by more as headroom runs out."""
    x, online = jnp.array([p[f"p{i}"] for i in range(len(p) - 1)]), jnp.arange(3) != p["trip"]
    size = (1 + p["trip"] / 2) * (1 + 0.1 * x[0] + 0.05 * jnp.tanh(8 * (x[1] - 0.6)))
    size += 0.1 * x @ jnp.cos(jnp.arange(len(x)) * (1 + p["trip"]))
    speed = 1 - 0.005 * size * (1 - jnp.exp(-TS / 2) * jnp.cos((1 + 0.3 * x[-1]) * TS))
    series = dict(zip(SPEEDS, jnp.where(online[:, None] | (TS == 0), speed, 0), strict=True))
    return jg.Solution(TS, series, machines=SPEEDS, online=online)


def trips(count):
    return jg.Study(tripping, {f"p{i}": (0, 1) for i in range(count)}, choices={"trip": UNITS})


@pytest.fixture(scope="module")
def guided():
    return jg.CTESN.fit(trips(12), 90, key=KEY)


def nadir_errors(surrogate, study):
    points = held_out(study)
    return np.abs(jg.nadir(jax.vmap(surrogate)(points)) - jg.nadir(jax.vmap(study)(points)))


@pytest.mark.slow
def test_one_gradient_a_run_beats_three_times_the_plain_runs(guided):
    study = trips(12)
    errors, points = nadir_errors(guided, study), held_out(study, 270)
    nadirs, linear = jg.nadir(jax.vmap(study)(points)), []
    for trip in range(3):
        own = points["trip"] == trip
        terms = np.column_stack([np.ones(270), *(points[name] for name in study.bounds)])[own]
        linear += [*(terms @ np.linalg.lstsq(terms, nadirs[own])[0] - nadirs[own])]
    assert np.percentile(errors, 95) < np.percentile(np.abs(linear), 95) / 5
    bounds = jax.vmap(lambda p: guided.error(p, jg.nadir))(held_out(study))
    assert np.mean(errors <= bounds) > 0.9 and np.median(bounds) < 20 * np.median(errors)
    assert np.bincount(guided.points["trip"]).tolist() == [30] * 3 and not guided.sensitivities


def test_a_prediction_knows_who_is_online(guided):
    point = dict.fromkeys(guided.bounds, 0.4)
    sol = guided(point | {"trip": "gen_2_1"})
    assert sol.online.tolist() == [True, False, True] and sol.ok
    assert sol["gen_2_1.speed"][0] == pytest.approx(1) and not sol["gen_2_1.speed"][1:].any()
    np.testing.assert_array_equal(sol["*"], guided(point | {"trip": 1})["*"])
    assert not jax.jit(guided.__call__)(point | {"trip": 3}).ok
    with pytest.raises(ValueError, match="Did you mean 'gen_2_1'"):
        guided(point | {"trip": "gen_2_11"})
    with pytest.raises(ValueError, match="or its position"):
        guided(point | {"trip": 3})


def check_composes(surrogate, point, name, tmp_path):
    """It gives the same from a file and in single precision, and has the slope of differences."""

    def nadir(x, surrogate=surrogate):
        return jg.nadir(surrogate(point | {name: x}), smooth=0.01)

    x = point[name]
    assert jax.grad(nadir)(x) == pytest.approx(
        float(nadir(x + 1e-4) - nadir(x - 1e-4)) / 2e-4, rel=1e-3
    )
    jg.save(tmp_path / "model.npz", surrogate)
    assert nadir(x, jg.load(tmp_path / "model.npz")) == nadir(x)
    with jax.enable_x64(False):
        single = nadir(x, jg.load(tmp_path / "model.npz"))
    assert single.dtype == np.float32 and float(single) == pytest.approx(float(nadir(x)), abs=1e-4)


def test_a_guided_surrogate_composes(guided, tmp_path):
    check_composes(guided, dict.fromkeys(guided.bounds, 0.4) | {"trip": 2}, "p0", tmp_path)


def test_choices_share_their_runs_and_their_slopes(tmp_path):
    """Four runs for each choice would not even give each a fit of its own."""
    study = trips(3)
    surrogate = jg.CTESN.fit(study, 12, key=KEY, folder=tmp_path)
    spread = np.std(jg.nadir(jax.vmap(study)(held_out(study) | {"trip": np.ones(200, int)})))
    assert surrogate.sensitivities and np.median(nadir_errors(surrogate, study)) < 0.15 * spread
    names = np.array(UNITS)[surrogate.points["trip"]]
    again = jg.CTESN.fit(study, key=KEY, points=surrogate.points | {"trip": names}, folder=tmp_path)
    assert len([*tmp_path.glob("*.npz")]) == 13 and again.choices == {"trip": tuple(UNITS)}


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: jg.Study(tripping, {"p0": (0, 1)}, choices={"trip": "gen_1_1"}), "list of dist"),
        (lambda: jg.Study(tripping, {"p0": (0, 1)}, choices={"p0": UNITS}), "in both"),
        (lambda: jg.CTESN.fit(trips(2), 8, key=KEY), "each needs 3 runs"),
        (lambda: jg.CTESN.fit(trips(2), key=KEY, method="paper"), "takes no `choices`"),
        (lambda: jg.CTESN.fit(trips(2), key=KEY, metric=jg.nadir, sensitivities=True), "place of"),
        (lambda: jg.CTESN.fit(trips(30), 5000, key=KEY, metric=jg.nadir), "too many to fit"),
        (lambda: jg.CTESN.fit(trips(2), key=KEY, stable=lambda s: s.ts), "one finite number"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def growth(p):
    return 0.6 * (p["transfer"] ** 2 - p["damping"])


def swinging(p, rate=growth):
    ts = np.linspace(0, 20, 201)
    swing, sag = 2e-4 * jnp.exp(rate(p) * ts) * jnp.sin(4 * ts), 1 - 2e-3 * ts * np.exp(-ts / 2)
    series = dict(zip(SPEEDS, (sag + swing, sag - swing), strict=False))
    return jg.Solution(ts, series, machines=SPEEDS[:2], event_times=[0.0])


BOX = {"transfer": (0, 1), "damping": (0, 0.7)}


def test_the_boundary_is_learned_and_followed(tmp_path):
    study = jg.Study(swinging, BOX)
    with pytest.warns(UserWarning, match=r"\d+ of 60 runs are unstable"):
        surrogate = jg.CTESN.fit(study, key=KEY)
    points = held_out(study)
    sol, stable = jax.vmap(surrogate)(points), growth(points) < 0
    assert 0.4 < stable.mean() < 0.6 and np.mean(sol.ok == stable) > 0.98
    assert np.array_equal(jax.vmap(surrogate.stability)(points) > 0, sol.ok)
    assert "unstable" in sol.reason[~np.asarray(sol.ok)][0] and "unstable" in repr(surrogate)
    assert np.percentile(nadir_errors(surrogate, study)[stable], 95) < 1e-4
    rates = np.append(growth(surrogate.points), growth(surrogate.unstable))
    assert np.mean(abs(rates) < 0.02) > 2 * np.mean(abs(growth(points)) < 0.02)
    check_composes(surrogate, {"transfer": 0.3, "damping": 0.5}, "damping", tmp_path)
    assert not jg.load(tmp_path / "model.npz")({"transfer": 0.9, "damping": 0.1}).ok


def test_files_of_format_1_open(root):
    guided, bounded = (
        jg.load(root / f"tests/data/{x}_ctesn_format_1.npz") for x in ("guided", "bounded")
    )
    assert np.median(nadir_errors(guided, trips(12))) < 2e-3
    points = held_out(bounded)
    assert np.mean(jax.vmap(bounded)(points).ok == (growth(points) < 0)) > 0.98


def test_a_run_that_loses_synchronism_is_unstable_and_has_failed():
    def slipping(p):
        sol, lost = swinging(p, lambda p: growth(p) - 1), p["transfer"] > 0.8
        series = {name: sol[name] for name in sol.names}
        return jg.Solution(
            sol.ts, series, ok=~lost, lost_synchronism=lost, machines=sol.names, event_times=[0]
        )

    rows = np.random.default_rng(0).uniform(0, (1, 0.7), (30, 2))
    with pytest.warns(UserWarning, match="runs are unstable"):
        surrogate = jg.CTESN.fit(jg.Study(slipping, BOX), key=KEY, points=rows, sensitivities=False)
    assert (
        len(surrogate.failed["damping"])
        == len(surrogate.unstable["damping"])
        == sum(rows[:, 0] > 0.8)
    )
    assert [surrogate({"transfer": x, "damping": 0.4}).ok for x in (0.5, 0.95)] == [True, False]


@pytest.mark.parametrize("rate", [-0.1, -0.01, 0.01, 0.1])
def test_the_margin_is_the_rate_of_decay(rate):
    verdict = decay(swinging({}, lambda p: rate))
    assert verdict.margin == pytest.approx(-rate, rel=0.03) and verdict.clear == (rate > 0.07)


def test_a_study_with_no_clear_side_is_fitted_whole():
    rows = np.random.default_rng(0).uniform(0, 0.7, (10, 2))
    options = {"key": KEY, "points": rows, "sensitivities": False}
    sustained = jg.Study(lambda p: swinging(p, lambda p: growth(p) / 50), BOX)
    with warnings.catch_warnings(action="error"):
        assert len(jg.CTESN.fit(sustained, **options).points["damping"]) == 10
    growing = jg.Study(lambda p: swinging(p, lambda p: 0.1 + growth(p) / 50), BOX)
    with pytest.warns(UserWarning, match="takes them all"):
        assert jg.CTESN.fit(growing, **options)(growing.nominal).ok
    with pytest.raises(ValueError, match="10 runs are unstable"):
        jg.CTESN.fit(growing, stable=True, **options)


def test_slopes_are_taken_only_where_they_are_measured_to_pay(monkeypatch):
    clock, space = [0.0], Space(BOX)
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])

    def taking(seconds):
        return lambda: clock.__setitem__(0, clock[0] + seconds)

    assert not _budget.slopes_pay(space, taking(0.1), None)
    assert not _budget.slopes_pay(space, taking(5), taking(20))
    assert _budget.slopes_pay(space, taking(5), taking(7))
