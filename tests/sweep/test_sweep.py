"""Sweeps: order, statuses, resuming, and sharing among processes."""

import json
import shutil
import socket
import sqlite3
import subprocess
import sys
import tracemalloc
import warnings
from contextlib import closing
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxgrid as jg


def polar(scenario):
    r, angle = scenario["r"], scenario["angle"]
    return {"point": r * jnp.array([jnp.cos(angle), jnp.sin(angle)]), "far": r > 1}


SCENARIOS = {"r": [0.5, 1.0, 2.0], "angle": [0.0, 1.0, 2.0]}


@given(st.integers(1, 23), st.sampled_from([1, 4, 64]), st.integers(1, 3))
def test_a_sweep_equals_a_map(count, batch_size, workers):
    table = pd.DataFrame(np.random.default_rng(count).uniform(0, 2, (count, 2)), None, [*SCENARIOS])
    result = jg.sweep(polar, table, batch_size=batch_size, workers=workers)
    np.testing.assert_allclose(result.values["point"][:, 1], table.r * np.sin(table.angle))
    assert result.values["far"].tolist() == (table.r > 1).tolist() and result.ok.all()


def test_a_nan_and_a_failed_solution_have_a_status():
    def root(x):
        return jg.Solution([0.0], {"y": jnp.sqrt(x)[None]}, ok=x < 5, step_times=jnp.zeros(9))

    with pytest.warns(UserWarning, match="2 of 3 scenarios.*position 1.*not finite"):
        result = jg.sweep(root, [4.0, -1.0, 9.0])
    assert result.status.tolist() == ["ok", "not finite", "failed"]
    assert result.values["y"][0, 0] == 2 and result.values.step_times is None


def test_a_loss_of_synchronism_is_no_failure():
    def run(x):
        return jg.Solution([0.0], {"y": x[None]}, ok=x < 1, lost_synchronism=x > 2)

    with pytest.warns(UserWarning, match="position 1. It is not ok: the run failed"):
        result = jg.sweep(run, [0.0, 1.5, 3.0])
    assert result.status.tolist() == ["ok", "failed", "lost synchronism"]
    assert result.values.reason.tolist() == ["", "the run failed", "synchronism was lost"]


@pytest.mark.parametrize("batch_size", [1, 4])
def test_an_error_stops_only_its_scenario(batch_size, caplog):
    system = jg.cases.kundur().build()

    def generation(p):
        return jg.power_flow(system.set({"load_7_1.p": p})).p.sum()

    with pytest.warns(UserWarning, match="1 of 5 scenarios.*did not converge"):
        result = jg.sweep(generation, [9.0, 9.5, 500.0, 10.0, 8.0], batch_size=batch_size)
    assert result.status.tolist() == ["ok", "ok", "raised", "ok", "ok"]
    assert result.errors[2].startswith("The power flow did not") and np.isnan(result.values[2])
    np.testing.assert_allclose(result.values[3], generation(10.0))
    assert "Traceback" not in caplog.text


@pytest.mark.parametrize(
    ("scenarios", "options", "message"),
    [
        ({"r": [1.0], "angle": [1.0, 2.0]}, {}, r"\['angle'\]` has 2 and .*\['r'\]` has 1"),
        ({"r": 1.0, "angle": [1.0]}, {}, r"\['r'\]` must be an array"),
        ([{"r": 1.0, "angle": 1.0}], {}, "as in"),
        ({"r": ["gen_1_1"]}, {}, "system.index"),
        ({"r": [], "angle": []}, {}, "a row for each"),
        ({}, {}, "there is none"),
        (SCENARIOS, {"workers": 0}, "`workers` is 0"),
        (SCENARIOS, {"folder": __file__}, "is a file"),
    ],
)
def test_bad_input(scenarios, options, message):
    with pytest.raises(ValueError, match=message):
        jg.sweep(polar, scenarios, **options)


def test_results_that_are_too_large_are_refused_at_once():
    with pytest.raises(ValueError, match="would take 75 GB"):
        jg.sweep(lambda x: jnp.full(10**7, x), np.zeros(1000))


@pytest.mark.slow
def test_memory_grows_only_by_the_results():
    def peak(count):
        scenarios = np.arange(count, dtype=float)
        tracemalloc.start()
        jg.sweep(jnp.sin, scenarios)
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    peak(10)
    assert peak(5000) - peak(500) < 4500 * 64


def test_a_function_is_compiled_again_only_if_what_it_reads_has_changed(caplog):
    read = {"gain": 1.0, "table": np.arange(3.0), "swap": False, "key": jax.random.key(0)}

    def function(x):
        a, b = (x, x * x)[:: -1 if read["swap"] else 1]
        total = jax.lax.map(lambda t: t * read["gain"], jnp.asarray(read["table"])).sum()
        return a - b + total + jax.nn.relu(jax.random.uniform(read["key"]))

    changes = {"gain": 2.0, "table": np.ones(3) * 5, "swap": True, "key": jax.random.key(1)}
    for change in [{}, *({name: value} for name, value in changes.items())]:
        read |= change
        assert jg.sweep(function, [3.0]).values[0] == pytest.approx(float(function(3.0)))
    jax.config.update("jax_log_compiles", True)  # The context manager does not reach the workers.
    try:
        jg.sweep(function, [4.0])
    finally:
        jax.config.update("jax_log_compiles", False)
    assert "Compiling" not in caplog.text


def test_a_folder_of_format_1_resumes(root, tmp_path):
    saved = root / "tests" / "data" / "sweep-format-1"
    folder, other = (shutil.copytree(saved, tmp_path / name) for name in "ab")
    with warnings.catch_warnings(action="error"):
        for _ in range(2):
            jg.sweep(polar, SCENARIOS, folder=other)
    # The results are the file's, and a change in any one of them is told.
    with pytest.warns(UserWarning, match="Scenario 0 no longer gives"):
        result = jg.sweep(
            lambda s: polar(s | {"r": s["r"] + (s["r"] < 1)}), SCENARIOS, folder=folder
        )
    expected = jax.vmap(polar)(
        jax.tree.map(jnp.array, SCENARIOS, is_leaf=lambda x: type(x) is list)
    )
    jax.tree.map(np.testing.assert_allclose, result.values, expected)


@pytest.mark.parametrize("as_pytree", [False, True])
def test_a_change_that_the_last_scenario_does_not_feel_is_refused(as_pytree, tmp_path):
    def drop(inertia):
        if as_pytree:
            return jax.tree_util.Partial(lambda H, step: step / H[0], np.array([inertia]))
        return lambda step: step / inertia

    for batch_size in (1, 2):
        jg.sweep(drop(6.0), [0.05, 0.025, 0.0], folder=tmp_path, batch_size=batch_size)
    with pytest.raises(ValueError, match="a value that it reads, has changed"):
        jg.sweep(drop(3.0), [0.05, 0.025, 0.0], folder=tmp_path)


def test_another_sweeps_folder_is_refused(tmp_path):
    jg.sweep(polar, SCENARIOS, folder=tmp_path)
    others = {
        "other scenarios": (polar, SCENARIOS | {"r": [1.0, 1.0, 2.0]}),
        "other results": (lambda s: s["r"], SCENARIOS),
        "no longer gives": (lambda s: polar(s | {"r": 1.0001 * s["r"]}), SCENARIOS),
    }
    for message, arguments in others.items():
        with pytest.raises(ValueError, match=message):
            jg.sweep(*arguments, folder=tmp_path)
    with closing(sqlite3.connect(file := tmp_path / "host-0.sqlite")) as database, database:
        database.execute("UPDATE about SET text = json_set(text, '$.format', 2)")
    with pytest.raises(ValueError, match="newer jaxgrid"):
        jg.sweep(polar, SCENARIOS, folder=tmp_path)
    file.write_bytes(file.read_bytes()[:5000])
    with pytest.raises(ValueError, match=r"host-0.sqlite is damaged"):
        jg.sweep(polar, SCENARIOS, folder=tmp_path)


def launch(*arguments):
    command = [sys.executable, Path(__file__).with_name("worker.py"), *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def finish(process):
    """Check a worker's result, and return the scenarios that it ran itself."""
    printed, logged = process.communicate(timeout=120)
    assert process.returncode == 0, logged
    values, status, errors, ran = json.loads(printed.splitlines()[-1])
    np.testing.assert_array_equal(values, np.where(np.arange(60) == 37, np.nan, np.arange(60) / 3))
    assert errors == {"37": "No 37."} and status == ["ok"] * 37 + ["raised"] + ["ok"] * 22
    return set(ran)


def kill_midway(folder):
    with launch(folder) as process:
        process.stderr.read(30)
        process.kill()


@pytest.mark.slow
def test_a_killed_sweep_resumes(tmp_path):
    kill_midway(tmp_path)
    ran = finish(launch(tmp_path))
    assert 59 in ran and min(ran) >= 15


@pytest.mark.long
def test_two_processes_share_what_one_left(tmp_path):
    """They have a folder each, as hosts without a shared disk do."""
    kill_midway(tmp_path / "0")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    processes = [launch(tmp_path / str(rank), port, rank) for rank in (0, 1)]
    try:
        first, second = map(finish, processes)
    finally:
        for process in processes:
            process.kill()
    assert not first & second and min(first | second) >= 15 and abs(len(first) - len(second)) <= 2
