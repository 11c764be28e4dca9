"""Block elimination against a dense solve."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.linalg
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxgrid.dae import for_platform
from jaxgrid.dae._blocks import factor_blocks
from jaxgrid.dae._border import SparseBorder
from jaxgrid.dae._inverse import invert
from jaxgrid.dae._problem import Change, Matrix
from jaxgrid.dae._structure import BlockStructure, Element

pytestmark = pytest.mark.device


def random_elements(rng, sizes, density):
    """Return elements of the given numbers of local unknowns and ports, and their function."""
    counts = np.array(sizes).T
    local, ports = (np.split(rng.permutation(c.sum()), np.cumsum(c)[:-1]) for c in counts)
    shapes = {size: rng.random((sum(size),) * 2) < density for size in sorted(set(sizes))}
    patterns = [shapes[size] for size in sizes]
    order = [i for a, b in zip(local, ports, strict=True) for i in (*a, *(counts[0].sum() + b))]
    matrix = np.zeros((len(order),) * 2)
    blocks = (rng.normal(size=pattern.shape) * pattern for pattern in patterns)
    matrix[np.ix_(order, order)] = scipy.linalg.block_diag(*blocks)
    return list(map(Element, local, ports, patterns)), lambda x: jnp.sin(matrix @ x)


def dense_matrix(structure, functions, y, matrix):
    def whole(y):
        return structure.gather(
            *(f(x) for f, x in zip(functions, structure.spread(y), strict=True))
        )

    return jnp.diag(matrix.diagonal) - matrix.rows[:, None] * jax.jacfwd(whole)(y) * matrix.columns


@pytest.mark.parametrize(
    ("platform", "singular", "atol"),
    [("cpu", True, 1e-10), ("gpu", True, 1e-10), ("gpu", False, 1e-6)],
)
@settings(max_examples=4)
@given(
    st.lists(st.tuples(st.integers(0, 6), st.integers(1, 3)), min_size=1, max_size=4),
    st.integers(1, 20),
    st.sampled_from([0.4, 1.0]),
)
def test_solves_and_transposed_solves_match_the_dense_matrix(
    code_for, platform, singular, atol, kinds, copies, density
):
    """Unless a block may be singular, an accelerator keeps its inverse in single precision."""
    rng, n_shared, sizes = np.random.default_rng(copies), 4, [(3, 2), *kinds, *kinds[:1] * copies]
    parts = [random_elements(rng, x, density) for x in (sizes, [(0, 2), (0, 3)])]
    kinds = [(x, rng.integers(n_shared, size=sum(len(e.ports) for e in x))) for x, _ in parts]
    structure, functions = (
        BlockStructure(*kinds, n_shared, singular=singular),
        [f for _, f in parts],
    )
    n = structure.n_local + n_shared
    y, rhs, columns = rng.normal(size=(3, n))

    @jax.jit
    def both(y, rhs, matrix):
        factors = factor_blocks(structure, *functions, y, matrix)
        dense = dense_matrix(structure, functions, y, matrix)
        return dense, factors.solve(rhs), factors.solve(rhs, transposed=True)

    with code_for(platform):
        dense, x, x_transposed = both(
            y, rhs, Matrix(5 + rng.random(n), rng.random(n) < 0.8, columns)
        )
    np.testing.assert_allclose(dense @ x, rhs, atol=atol)
    np.testing.assert_allclose(dense.T @ x_transposed, rhs, atol=atol)


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
def test_a_switched_element_renews_its_block_and_keeps_the_network(code_for, platform):
    rng, n_shared, switched = np.random.default_rng(0), 128, np.arange(64) == 37
    (active, f), (passive, g) = (random_elements(rng, [x] * 64, 1) for x in ((3, 2), (0, 2)))
    kinds = [(elements, rng.permutation(n_shared)) for elements in (active, passive)]
    structure = BlockStructure(*kinds, n_shared, np.arange(n_shared).reshape(-1, 2))
    n, own = structure.n_local + n_shared, np.array(active[37].local)
    matrix, (y, rhs) = (
        Matrix(np.full(n, 6.0), np.ones(n, bool), np.ones(n)),
        rng.normal(size=(2, n)),
    )

    @jax.jit
    def renewed(y, moved, matrix, everything):
        old = factor_blocks(structure, f, g, y, matrix)
        return old, factor_blocks(structure, f, g, moved, matrix, Change(old, everything, switched))

    with code_for(platform):
        (old, partly), (_, wholly) = (renewed(y, y + 1, matrix, x) for x in (False, True))
    assert all(jax.tree.leaves(jax.tree.map(np.array_equal, partly.border, old.border)))
    dense = np.asarray(jax.jit(lambda y: dense_matrix(structure, (f, g), y, matrix))(y + 1))
    x, x_partly, x_old = (jax.jit(lambda f, x: f.solve(x))(f, rhs) for f in (wholly, partly, old))
    np.testing.assert_allclose(dense @ x, rhs, atol=1e-10)
    # The element's own equations hold exactly, and those of most others are left as they were.
    np.testing.assert_allclose((dense @ x_partly)[own], rhs[own], atol=1e-10)
    assert np.abs(dense @ x_old - rhs)[own].max() > 1e-3
    fresh = np.abs(dense @ x_partly - rhs)[: structure.n_local] < 1e-10
    assert fresh.mean() <= 0.25 if platform == "cpu" else fresh.all()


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
        return factors.solve(rhs), factors.solve(rhs, transposed=True)

    rhs = rng.normal(size=size)
    x, x_transposed = both(dense[rows, columns], rhs)
    np.testing.assert_allclose([dense @ x, dense.T @ x_transposed], [rhs, rhs], atol=1e-9)


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
@pytest.mark.parametrize("shape", [(3, 1), (50, 2), (4, 9), (40, 17), (101, 17), (1, 70), (1, 300)])
def test_inverses_pivot_and_survive_poor_scaling(code_for, shape, platform):
    rng, n = np.random.default_rng(0), shape[1]
    matrices = rng.normal(size=(*shape, n)) * (1 - np.eye(n) * (n > 1))
    scales = 10 ** rng.uniform(-8, 8, shape)
    with code_for(platform):
        inverse = jax.jit(invert)(matrices * scales[:, None, :]) * scales[:, :, None]
        assert not np.isfinite(jax.jit(invert)(0 * matrices)).all()
    np.testing.assert_allclose(inverse, np.linalg.inv(matrices), rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("shape", [(1, 20, 20), (1, 101, 17), (64, 4, 9), (3, 1, 300)])
def test_lapack_gets_no_batch_that_jaxlib_would_share_out(shape):
    """Two such batches at once hang a process on two cores."""
    matrices = np.random.default_rng(0).normal(size=(*shape, shape[-1]))
    with for_platform("gpu"):  # A CPU's own code calls LAPACK for large matrices only.
        program = jax.jit(jax.vmap(invert)).trace(matrices).lower(lowering_platforms=("cpu",))
    calls = re.findall(r"@lapack_.*-> \(?tensor<([\dx]+)xf64>", program.as_text())
    assert len(calls) >= 2
    for *batch, rows, columns in (map(int, call.split("x")) for call in calls):
        assert np.prod(batch) == 1 or np.prod(batch) * rows * rows * columns < 200_000
    with for_platform("gpu"):
        inverses = jax.jit(jax.vmap(invert))(matrices)
    np.testing.assert_allclose(inverses, np.linalg.inv(matrices), atol=1e-7)
