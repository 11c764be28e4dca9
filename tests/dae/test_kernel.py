"""A function compiled as one kernel gives what it gives as ordinary kernels."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxgrid.dae import for_platform
from jaxgrid.dae._clock import Time
from jaxgrid.dae._kernel import in_kernel

RNG = np.random.default_rng(0)
INDEX = RNG.integers(-40, 60, 90)  # Some are negative, some repeat and some are out of range.
OPERATIONS = {
    "scatter": lambda x: x[:50, 0].at[INDEX].add(x[:90, 1]),
    "scatter of rows": lambda x: x[:50].at[INDEX, 2:5].add(x[:90, :3], mode="clip"),
    "set": lambda x: x.at[np.array([7, 3, 500])].set(x[:3]),
    "mapped scatter": lambda x: jax.vmap(lambda row, i: row.at[i].add(1.0))(x[:90], INDEX),
    "reverse of a gather": jax.grad(lambda x: jnp.sum(x[INDEX] ** 2)),
    "sums": lambda x: (x.sum(), x.sum(0), x.sum(1), x[:, :3].sum(0), x[:5].sum(0), (x > 0).sum()),
    "extremes": lambda x: (x.max(), x.min(0), x.max(1)),
    "products": lambda x: (x.T @ x, x[:, :5] @ x[:5], x.ravel() @ x.ravel(), x[:1] @ x[0]),
    "matrix and vector": lambda x: (x @ x[0], x[:, 0] @ x),
    "batched product": lambda x: jnp.einsum("bij,bj->bi", x.reshape(301, 7, 10), x[:, :10]),
    "work that threads could share": lambda x: jnp.exp(jnp.tile(x, (20, 1))).ravel(),
    "unused, constant and empty arguments": lambda x: in_kernel(
        lambda x, unused, constant, empty: (x * constant, empty), x, x + 1, np.ones(70), x[:0]
    ),
}


def compiled(function, *args):
    with for_platform("cpu"), jax.default_device(jax.devices("cpu")[0]):
        program = jax.jit(lambda *args: in_kernel(function, *args)).lower(*args)
        return program.compile()(*args), "xla_cpu_small_call" in program.as_text()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_operations_that_would_need_a_library(dtype):
    def every(x):
        return {name: operation(x) for name, operation in OPERATIONS.items()}

    x = RNG.normal(size=(301, 70)).astype(dtype)
    found, is_kernel = compiled(every, x)
    assert is_kernel
    with jax.default_matmul_precision("highest"):
        expected = jax.tree.leaves_with_path(jax.jit(every)(x))
    for (path, value), result in zip(expected, jax.tree.leaves(found), strict=True):
        tolerance = 100 * np.finfo(dtype).eps * np.abs(value).max(initial=x.size**0.5)
        np.testing.assert_allclose(result, value, rtol=0, atol=tolerance, err_msg=str(path))


def test_sines_are_right_to_the_last_bits():
    angles = [RNG.uniform(-size, size, 500) for size in (1e-9, 1, 10, 1e4, 1e8)]
    x = np.concatenate([*angles, np.arange(-40, 40) * np.pi / 4, [np.inf, np.nan]])
    (sine, cosine), _ = compiled(lambda x: (jnp.sin(x), jnp.cos(x)), x)
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose([sine, cosine], [np.sin(x), np.cos(x)], rtol=1e-15, atol=1e-24)


def test_an_operation_with_no_plain_form_leaves_ordinary_kernels():
    x = RNG.normal(size=50)
    found, is_kernel = compiled(lambda x: jnp.sort(x).at[INDEX].add(1.0), x)
    assert not is_kernel
    np.testing.assert_allclose(found, jnp.sort(x).at[INDEX].add(1.0))


@given(st.floats(-1e4, 1e4, width=32), st.floats(2**-30, 1, width=32))
def test_time_loses_no_short_step_in_single_precision(t, h):
    @jax.jit
    def later(start, h):
        return jax.lax.fori_loop(0, 100, lambda _, time: time.plus(h), start)

    start = Time.at(jnp.float32(t))
    end = later(start, jnp.float32(h))
    spacing = np.spacing(np.float32(abs(t) + 100 * h))
    assert 0 <= end.extra <= spacing
    error = float(end.t) - t + float(end.extra) - 100 * h
    assert abs(error) <= 100 * np.finfo(np.float32).eps * (h + spacing)
