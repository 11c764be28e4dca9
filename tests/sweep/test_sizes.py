"""A sweep's batch size follows the device's memory, and halves when that runs out."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgrid as jg
from jaxgrid.sweeps import _batches, _size


@pytest.fixture
def sizes(monkeypatch):
    """Note the size of each batch. Those larger than `sizes.most` run out of memory."""
    compiled = _batches._compiled

    class Sizes(list):
        most = np.inf

    def noted(*arguments):
        seen.append(len(jax.tree.leaves(arguments[-1])[0]))
        if seen[-1] > seen.most:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory while allocating")
        return compiled(*arguments)

    seen = Sizes()
    monkeypatch.setattr(_batches, "_compiled", noted)
    return seen


def hungry(x):
    """Unfused, it holds a few arrays of 80 kB at a time."""
    return jax.lax.fori_loop(0, 2, lambda _, table: table + x, jnp.full(10_000, x)).sum() / 30_000


@pytest.mark.parametrize(
    ("platform", "free", "count", "size"),
    [("cpu", 1e9, 3, 1), ("gpu", 1e9, 300, 512), ("gpu", 3e7, 300, 32), ("gpu", 1e3, 3, 1)],
)
def test_the_size_suits_the_device(sizes, monkeypatch, platform, free, count, size):
    monkeypatch.setattr(_size, "free_bytes", lambda device: free)
    with jg.dae.for_platform(platform):
        result = jg.sweep(hungry, np.arange(count, dtype=float))
    assert set(sizes) == {size}
    np.testing.assert_allclose(result.values, np.arange(count))


def test_the_size_halves_when_memory_runs_out(sizes):
    sizes.most = 5
    result = jg.sweep(hungry, np.arange(50.0), batch_size=32, workers=1)
    assert sizes[:4] == [32, 16, 8, 4] and set(sizes[4:]) == {4}
    np.testing.assert_allclose(result.values, np.arange(50))
    sizes.most = 0
    with pytest.raises(MemoryError, match="single scenario does not fit"):
        jg.sweep(hungry, np.arange(50.0), batch_size=4)


def test_a_real_lack_of_memory_is_recognised():
    def huge(x):
        return jnp.sort(jnp.sin(x * jnp.arange(2.0**45)))[x.astype(int)]

    with pytest.raises(MemoryError, match="single scenario does not fit"):
        jg.sweep(huge, np.arange(2.0), batch_size=2)


@pytest.mark.slow
def test_a_surrogates_runs_take_the_same_sizes(sizes):
    ts, sizes.most = np.arange(11) / 10, 8
    study = jg.Study(lambda p: jg.Solution(ts, {"y": jnp.exp(-p["a"] * ts)}), {"a": (1.0, 2.0)})
    with jg.dae.for_platform("gpu"):
        surrogate = jg.CTESN.fit(study, 10, key=jax.random.key(0))
    assert sizes[:3] == [32, 16, 8]
    np.testing.assert_allclose(surrogate({"a": 1.3})["y"], np.exp(-1.3 * ts), atol=1e-4)
