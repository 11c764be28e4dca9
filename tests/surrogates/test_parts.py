"""The kernel, the filling in between times and the compression, each against a plain definition."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy
from hypothesis import given
from hypothesis import strategies as st

from jaxgrid.surrogates._kernel import Kernel, Sites, Whitening, matern
from jaxgrid.surrogates._times import stencils
from jaxgrid.surrogates._traces import Store

pytestmark = pytest.mark.xdist_group("surrogates")
SEEDS = st.integers(0, 2**16)
KERNEL = Kernel(matern(3), jnp.array([0.4, 0.7]), jnp.array([1.0, -0.5]), jnp.zeros(2))


@pytest.mark.parametrize("order", [2, 3, 5, 9])
def test_matern_is_the_bessel_function(order):
    r, nu = np.linspace(0.1, 8, 30), order + 0.5
    scale = 2 ** (1 - nu) / scipy.special.gamma(nu)
    for i, row in enumerate(matern(order)):
        expected = scale * r ** (nu - i) * scipy.special.kv(nu - i, r)
        np.testing.assert_allclose(np.polyval(row, r) * np.exp(-r), expected, rtol=1e-12)


def test_the_matrix_holds_the_derivatives_of_the_basis():
    sites = Sites(np.random.default_rng(0).random((5, 2)), np.ones((5, 3), bool))

    def rows(u):
        return jnp.vstack([KERNEL.basis(u, sites), jax.jacfwd(KERNEL.basis)(u, sites).T])

    expected = jax.jit(jax.vmap(rows))(sites.points).reshape(15, 15)
    np.testing.assert_allclose(jax.jit(Kernel.matrix)(KERNEL, sites), expected, atol=1e-12)


@jax.jit
def left_out_both_ways(points, data):
    known = jnp.ones((6, 3), bool)
    to_errors, variances = Whitening.of(KERNEL, Sites(points, known)).left_out(6)
    others = Sites(points, known.at[0].set(False))
    whitening, basis = Whitening.of(KERNEL, others), KERNEL.basis(points[0], others)
    coefficients, level = whitening.solve(data.at[:3].set(0))
    refitted = (
        data[0, 0] - basis @ coefficients[:, 0] - level[0],
        whitening.variance(basis, np.ones(1)),
    )
    return (to_errors[0] @ data[:, 0], variances[0]), refitted


@given(SEEDS)
def test_leaving_a_run_out_equals_fitting_without_it(seed):
    rng = np.random.default_rng(seed)
    points = scipy.stats.qmc.Halton(2, rng=rng).random(6)
    np.testing.assert_allclose(*left_out_both_ways(points, rng.normal(size=(18, 1))), rtol=1e-6)


@given(SEEDS)
def test_cubics_follow_a_parabola_on_an_uneven_grid(seed):
    rng = np.random.default_rng(seed)
    grid, parabola = np.cumsum(rng.uniform(0.3, 1, 12)), np.poly1d(rng.normal(size=3))
    ts = np.append(rng.uniform(grid[0], grid[-1], 30), grid)
    rules, series = stencils(grid, ts, np), parabola(grid)[None]
    np.testing.assert_allclose(rules["cubic"](series)[0], parabola(ts), atol=1e-11)
    np.testing.assert_allclose(rules["linear"](series)[0], np.interp(ts, grid, series[0]))


def test_a_jump_does_not_ring():
    grid, ts = np.array([0, 1, 2, 2 + 1e-6, 3, 4]), np.array([0.5, 1.5, 2.5, 3.5])
    assert stencils(grid, ts, np)["cubic"](1.0 * (grid > 2)[None])[0] == pytest.approx([0, 0, 1, 1])


@pytest.mark.parametrize("runs", [30, 900])
def test_compression_keeps_each_output_within_its_own_allowance(runs):
    rng = np.random.default_rng(0)
    factors = (rng.normal(size=(n, 6)) for n in (runs, 40, 90))
    sizes = np.logspace(-6, 6, 40)
    data = np.einsum("ri,oi,ti->rot", *factors) + 1e-5 * rng.normal(size=(runs, 40, 90))
    data *= sizes[:, None]
    store = Store(np.zeros((40, 90)))
    for run in data:
        store.add(run[None])
    assert len(store.modes) <= 400
    mix, traces = store.compressed(1e-4 * sizes, np.linspace(0.5, 1, 90))
    assert traces.core.shape == (6, 6, 6)
    again = np.einsum(
        "rm,mab,oa,bt->rot", mix, traces.core, traces.outputs, traces.times, optimize=True
    )
    errors = np.sqrt(np.mean((again - data) ** 2, axis=(0, 2)))
    assert (errors < 1e-4 * sizes).all()
    np.testing.assert_allclose(np.sqrt(np.mean(traces.lost**2, axis=1)), errors, rtol=0.05)
