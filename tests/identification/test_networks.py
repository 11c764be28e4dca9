"""The fast forms of the layers, against their plain definitions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxgrid.identification._layers import TCN
from jaxgrid.identification._network import Architecture, Network
from jaxgrid.identification._soap import scale_by_soap


def dilated(tcn, s):
    """Every time step of every block, with the dilation doubling."""

    def affine(w, x):
        return x @ np.asarray(w[:-1]) + np.asarray(w[-1])

    def convolve(w, x, d):
        return affine(w, np.hstack([np.vstack([np.zeros((d, x.shape[1])), x])[: len(x)], x]))

    for b, block in enumerate(tcn.blocks):
        inner = convolve(block.conv2, convolve(block.conv1, s, 2**b).clip(0), 2**b).clip(0)
        s = ((s if block.skip is None else affine(block.skip, s)) + inner).clip(0)
    return s


@pytest.mark.parametrize(("history", "blocks"), [(1, 1), (3, 1), (4, 2), (7, 2), (13, 3), (50, 5)])
def test_tcn_is_the_last_step_of_the_dilated_one(history, blocks):
    tcn = TCN(3, 8, history, key=jax.random.key(0))
    s = np.random.default_rng(0).normal(size=(history, 3))
    assert len(tcn.blocks) == blocks and dilated(tcn, s)[-1].any()
    np.testing.assert_allclose(jax.jit(TCN.__call__)(tcn, s), dilated(tcn, s)[-1], atol=1e-12)


@pytest.mark.parametrize(
    ("augmentation", "direct", "depth", "activation"),
    [("partial", False, 1, "silu"), ("full", True, 2, "tanh")],
)
def test_training_gradient_is_jax_s_own(augmentation, direct, depth, activation):
    a = Architecture(2, 3, 5, "tcn", augmentation, direct, 4, 4, 6, depth, activation, 0.3)
    rng = np.random.default_rng(0)
    shapes = Network.shapes(a, (26, 8) if direct else None)
    network = jax.tree.map(lambda w: rng.normal(size=w.shape) / 3, shapes)
    history, inputs = rng.normal(size=(3, 5, 5)), rng.normal(size=(7, 3, 2))

    def gradient(call):
        return jax.jit(jax.grad(lambda n: jnp.sum(jnp.sin(call(n, history, inputs)))))(network)

    found, expected = gradient(Network.in_training), gradient(Network.__call__)
    for ours, theirs in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        assert np.any(theirs)
        np.testing.assert_allclose(ours, theirs, atol=1e-10)


def test_soap_turns_a_steady_gradient_into_its_polar_factor():
    """That is the sign, which Adam takes, in the gradient's own singular vectors."""
    left, right = np.linalg.qr(np.random.default_rng(0).normal(size=(2, 4, 4)))[0]
    gradient, soap = left * [1, 0.3, 0.1, 0.03] @ right, scale_by_soap()
    _, steps = jax.lax.scan(
        lambda state, _: soap.update(gradient, state)[::-1], soap.init(gradient), length=600
    )
    np.testing.assert_allclose(steps[-1], left @ right, atol=0.02)
