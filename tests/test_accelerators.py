"""What can be shown without a GPU or a TPU: that programs lower for them, with no host callback."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgrid as jg

pytestmark = pytest.mark.long

TS = np.arange(51) / 10


def lowest(system):
    events = [jg.BusFault("bus_7", at=0.5, clear=0.6), jg.TripGenerator("gen_2_1", at=1.0)]
    return jg.nadir(jg.simulate(system, TS, events, outputs="gen_*.speed", throw=False))


def test_a_simulation_and_its_gradient(check_exports):
    system = jg.cases.kundur().build()
    check_exports(lowest, system)
    check_exports(jax.grad(lowest), system)
    check_exports(jax.vmap(lambda H: lowest(system.set({"gen_1_1.H": H}))), jnp.ones(4))
    assert "callback" not in jax.jit(lowest).lower(system).as_text()  # So the cache keeps it.


@pytest.mark.slow
def test_a_simulation_for_a_tpu_holds_no_double_precision(check_exports):
    def run(system):
        trip, options = jg.TripGenerator("gen_2_1", at=1.0), {"rtol": 1e-4, "atol": 1e-4}
        return jg.nadir(jg.simulate(system, np.float32(TS), [trip], throw=False, **options))

    with jax.enable_x64(False):
        assert "f64" not in check_exports(run, jg.cases.kundur().build())


@pytest.mark.slow
def test_the_sparse_network_solve(check_exports):
    study = jg.cases.frequency_study(144)

    def nadir(params):
        return jg.nadir(study(params, throw=False))

    check_exports(jax.grad(nadir), study.nominal)


def test_a_check_at_run_time_would_be_noticed(check_exports):
    system, checked = jg.cases.kundur().build(), jax.jit(lambda system: jg.power_flow(system).p)
    assert "callback" in checked.lower(system).as_text()
    with pytest.raises((ValueError, NotImplementedError)):
        check_exports(checked, system)


@pytest.fixture(scope="module")
def surrogate():
    def decay(p):
        return jg.Solution(TS, {"speed": 1 + 0.01 * jnp.exp(-p["rate"] * TS) * p["size"]})

    study = jg.Study(decay, {"rate": (0.5, 1.0), "size": (1.0, 2.0)})
    return jg.CTESN.fit(study, 20, key=jax.random.key(0))


def test_a_surrogate(surrogate, check_exports):
    check_exports(jax.grad(lambda p: surrogate(p)["speed"].sum()), {"rate": 0.7, "size": 1.2})


@pytest.mark.parametrize("kind", ["arx", "neural_ode", "graph_ode"])
def test_an_identified_model_multiplies_in_full_single_precision(kind, root, check_exports):
    with jax.enable_x64(False):
        model = jg.load(root / f"tests/data/{kind}_format_1.npz")
        names = {"input_names": model.input_names, "output_names": model.output_names}
        inputs, outputs = (np.ones((model.history, len(x)), np.float32) for x in names.values())
        record = jg.Record(inputs=inputs, outputs=outputs, dt=model.dt, **names)
        slope = jax.grad(lambda u: model.predict(record, u).sum())
        assert "HIGHEST" in check_exports(slope, inputs)
        if kind == "neural_ode":  # Its solver can raise, and so does not export.
            between = jax.jit(lambda u: model.predict_at(record, u, [0.0, model.dt]))
            text = between.lower(inputs).as_text()
            assert text.count("dot_general") == text.count("[HIGHEST, HIGHEST]") > 0


@pytest.mark.parametrize("kind", ["ctesn", "kriging", "guided_ctesn"])
def test_a_surrogate_multiplies_in_full_single_precision(kind, root, check_exports):
    with jax.enable_x64(False):
        model = jg.load(root / f"tests/data/{kind}_format_1.npz")
        point = {name: np.float32(np.mean(ends)) for name, ends in model.bounds.items()}
        chosen = {name: options[0] for name, options in model.choices.items()}
        assert "HIGHEST" in check_exports(jax.grad(lambda p: model(p | chosen)["*"].sum()), point)


def test_a_stability_score_multiplies_in_full_single_precision(root, check_exports):
    with jax.enable_x64(False):
        model = jg.load(root / "tests/data/bounded_ctesn_format_1.npz")
        point = {name: np.float32(np.mean(ends)) for name, ends in model.bounds.items()}
        assert "HIGHEST" in check_exports(lambda p: model.stability(p), point)


def test_learned_units_multiply_in_full_single_precision(root, check_exports):
    with jax.enable_x64(False):
        part, rest = (
            jg.load(root / f"tests/data/{kind}_format_1.npz").network
            for kind in ("neural_part", "equivalent")
        )
        assert "HIGHEST" in check_exports(lambda us: part.respond(us), jnp.ones((3, 1)))
        assert "HIGHEST" in check_exports(lambda v: rest(v), jnp.ones(rest.linear.shape[1]))


def test_a_saved_surrogate_predicts_in_single_precision(surrogate, tmp_path):
    jg.save(tmp_path / "surrogate.npz", surrogate)
    code = (
        "import jaxgrid as jg, numpy as np; model = jg.load('surrogate.npz');"
        "sol = model({'rate': 1, 'size': 1.2}); assert sol.ok; np.save('single', sol['speed'])"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    single, double = np.load(tmp_path / "single.npy"), surrogate({"rate": 1, "size": 1.2})["speed"]
    assert single.dtype == np.float32 and np.ptp(single) > 0.01
    np.testing.assert_allclose(single, double, atol=1e-6)


def test_single_precision_holds_all_over_the_box_in_the_process_that_fitted(surrogate, tmp_path):
    rate, size = np.random.default_rng(0).uniform([0.5, 1], [1, 2], (200, 2)).T
    jg.save(tmp_path / "surrogate.npz", surrogate)
    double = jax.vmap(surrogate)({"rate": rate, "size": size})["speed"]
    with jax.enable_x64(False):
        points = {"rate": np.float32(rate), "size": np.float32(size)}
        single = jax.vmap(jg.load(tmp_path / "surrogate.npz"))(points)["speed"]
    assert single.dtype == np.float32 and np.ptp(single) > 0.01
    errors = np.abs(np.asarray(single) - np.asarray(double)).max(axis=1)
    assert errors.max() < 1e-6 and np.median(errors) < 2e-7  # The spacing at 1 pu is 1.2e-7.
