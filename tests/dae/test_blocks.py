"""Block elimination against a dense solve."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxgrid.dae._blocks import BlockStructure, Element
from jaxgrid.dae._border import SparseBorder
from jaxgrid.dae._inverse import invert


@settings(max_examples=5)
@given(st.lists(st.tuples(st.integers(0, 6), st.integers(1, 3)), min_size=1, max_size=5))
def test_solves_and_transposed_solves_match_the_dense_matrix(sizes):
    rng, n_shared = np.random.default_rng(len(sizes)), 4
    counts = np.array(sizes).T
    local, ports = (np.split(rng.permutation(c.sum()), np.cumsum(c)[:-1]) for c in counts)
    n_local, n = counts[0].sum(), counts[0].sum() + n_shared
    order = np.concatenate([[*a, *(n_local + b)] for a, b in zip(local, ports, strict=True)])
    matrix = np.zeros((len(order),) * 2)
    matrix[np.ix_(order, order)] = scipy.linalg.block_diag(
        *(rng.normal(size=(k + p, k + p)) for k, p in sizes)
    )
    targets = rng.integers(n_shared, size=counts[1].sum())
    structure = BlockStructure(list(map(Element, local, ports)), targets, n_shared)
    y, rhs, columns = rng.normal(size=(3, n))
    diagonal, rows = 5 + rng.random(n), rng.random(n) < 0.8

    def function(local, ports):
        return jnp.split(jnp.sin(matrix @ jnp.concatenate([local, ports])), [n_local])

    @jax.jit
    def both(y, rhs, diagonal, rows, columns):
        factors = structure.factor(function, y, diagonal, rows, columns)
        jacobian = jax.jacfwd(structure.assemble, 1)(function, y)
        return jacobian, factors.solve(rhs), factors.transpose().solve(rhs)

    jacobian, x, x_transposed = both(y, rhs, diagonal, rows, columns)
    dense = np.diag(diagonal) - rows[:, None] * np.asarray(jacobian) * columns
    np.testing.assert_allclose(dense @ x, rhs, atol=1e-10)
    np.testing.assert_allclose(dense.T @ x_transposed, rhs, atol=1e-10)


@pytest.mark.parametrize(("nodes", "others"), [(150, 0), (200, 3)])
def test_sparse_factors_match_the_dense_matrix(nodes, others):
    """A ring with chords. The other unknowns touch everything, as the frame's speed does."""
    rng, size = np.random.default_rng(nodes), 2 * nodes + others
    pairs, extra = rng.permutation(2 * nodes).reshape(nodes, 2), np.arange(2 * nodes, size)
    ends = [*((i, i - 1) for i in range(nodes)), *rng.integers(nodes, size=(nodes // 2, 2))]
    cliques = [np.concatenate([pairs[i], pairs[j], extra]) for i, j in ends]
    dense = np.diag(np.where(np.arange(size) < 2 * nodes, 0, 50.0))
    dense[pairs, pairs[:, ::-1]] = [9, -9]  # As in a network, the pivots are off the diagonal.
    for clique in cliques:
        dense[np.ix_(clique, clique)] += rng.normal(size=(len(clique),) * 2)
    border, (rows, columns) = SparseBorder(size, pairs, cliques), np.nonzero(dense)
    assert border.n_pivots > nodes / 2

    @jax.jit
    def both(values, rhs):
        factors = border.factor(border.zeros().at[border.places(rows, columns)].add(values))
        return factors.solve(rhs), factors.transpose().solve(rhs)

    rhs = rng.normal(size=size)
    x, x_transposed = both(dense[rows, columns], rhs)
    np.testing.assert_allclose([dense @ x, dense.T @ x_transposed], [rhs, rhs], atol=1e-9)


@pytest.mark.parametrize("shape", [(3, 1), (50, 2), (4, 9), (40, 17), (101, 17), (1, 70), (1, 300)])
def test_inverses_pivot_and_survive_poor_scaling(shape):
    rng, n = np.random.default_rng(0), shape[1]
    matrices = rng.normal(size=(*shape, n)) * (1 - np.eye(n) * (n > 1))
    scales = 10 ** rng.uniform(-8, 8, shape)
    inverse = jax.jit(invert)(matrices * scales[:, None, :]) * scales[:, :, None]
    np.testing.assert_allclose(inverse, np.linalg.inv(matrices), rtol=1e-6, atol=1e-9)
    assert not np.isfinite(jax.jit(invert)(0 * matrices)).all()


@pytest.mark.parametrize("shape", [(1, 20, 20), (1, 101, 17), (64, 4, 9), (3, 1, 300)])
def test_lapack_gets_no_batch_that_jaxlib_would_share_out(shape):
    """Two such batches at once hang a process on two cores."""
    matrices = np.random.default_rng(0).normal(size=(*shape, shape[-1]))
    mapped = jax.jit(jax.vmap(invert))
    calls = re.findall(r"@lapack_.*-> \(?tensor<([\dx]+)xf64>", mapped.lower(matrices).as_text())
    assert len(calls) >= 2
    for *batch, rows, columns in (map(int, call.split("x")) for call in calls):
        assert np.prod(batch) == 1 or np.prod(batch) * rows * rows * columns < 200_000
    np.testing.assert_allclose(mapped(matrices), np.linalg.inv(matrices), atol=1e-7)
