"""What `benchmarks/scaling.py` does on an accelerator, with a quick stand-in for the study."""

import json
import sys
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgrid as jg

pytestmark = pytest.mark.long

TS = np.arange(1000) / 100


class Lag(dict):
    unknowns = ("speed",)

    def get(self):
        return self


jax.tree_util.register_pytree_node(Lag, lambda x: ([dict(x)], None), lambda _, x: Lag(x[0]))


@pytest.fixture
def scaling(root, monkeypatch, tmp_path):
    """Return a function that runs the script, on a device whose speeds are off by some amount."""
    monkeypatch.syspath_prepend(root / "benchmarks")
    import scaling
    import stages

    device = SimpleNamespace(platform="gpu", error=0.0)

    def runner(study):
        error = device.error * (device.platform == "gpu")

        def run(system, tolerance=0):
            speeds = {"gen_1_1.speed": 1 - 0.01 * jnp.sin(system["cig"] * TS) + error}
            return jg.Solution(TS, speeds, machines=[*speeds], stats={"steps": 1})

        return run

    def in_process(deadline, platforms, stage, *arguments):
        device.platform = platforms or "gpu"
        for row in stage(*arguments):
            yield row
            if "batch" in row:  # It is on disk before the next is measured.
                assert f'"batch": {row["batch"]}' in (tmp_path / "scaling.json").read_text()

    study = SimpleNamespace(bounds={"cig": (0.1, 0.8), "gfm": (0.1, 0.4)}, system=Lag)
    about = {"name": "a stand-in", "jax": jax.__version__}
    monkeypatch.setattr(jg.cases, "frequency_study", lambda buses: study)
    monkeypatch.setattr(scaling, "in_process", in_process)
    monkeypatch.setattr(stages, "_runner", runner)
    monkeypatch.setattr(stages, "describe_device", lambda: {"platform": device.platform, **about})
    monkeypatch.setattr(stages, "free_bytes", lambda device: 2e7)
    monkeypatch.setattr(stages, "time_surrogate", lambda *_: {})
    monkeypatch.setattr(sys, "argv", ["scaling.py", "--quick", "--output", str(tmp_path)])

    def run(error):
        device.error = error
        with pytest.raises(SystemExit) as ended:
            scaling.main()
        return ended.value.code, json.loads((tmp_path / "scaling.json").read_text())

    return run


def test_batches_grow_to_the_memory_beside_the_cpu(scaling, tmp_path, capsys):
    failed, results = scaling(0.0)
    (size,) = results["sizes"]
    assert not failed and (results["device"]["platform"], results["cpu"]["platform"]) == (
        "gpu",
        "cpu",
    )
    assert [row["batch"] for row in size["batches"]][:2] == [1, 128] and len(size["batches"]) == 3
    assert 8 < size["batches"][-1]["memory_mb"] <= 16 and size["cpu_runs_a_minute"] > 0
    assert "limited by the memory" in capsys.readouterr().out
    assert (tmp_path / "scaling.png").stat().st_size > 10_000


def test_results_that_differ_from_the_cpus_fail(scaling, capsys):
    failed, results = scaling(1e-5)
    assert failed and results["sizes"][0]["batches"][1]["apart_mhz"] == pytest.approx(0.6)
    assert "FAILED: at 18 buses, a batch of 128" in capsys.readouterr().out


def test_the_first_result_alone_can_be_shown(scaling, tmp_path):
    import report

    cpu = {"platform": "cpu", "name": "a stand-in", "jax": jax.__version__}
    results = {"sizes": [{"buses": 18, "batches": [], "run_s": 0.125}], "cpu": cpu, "notes": []}
    report.draw(results).savefig(tmp_path / "first.png")
    assert " 0.125 |" in report.tables(results)
