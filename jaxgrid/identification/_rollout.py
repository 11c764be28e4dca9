"""Runge-Kutta steps of an MLP, with a reverse sweep that is written out.

JAX's own sweep adds to every weight's gradient at every stage, in many small operations. This one
only passes the state's cotangent back, and forms the weights' gradients afterwards in a few large
products. It gives the same gradient, which a test checks. It has no forward mode, so only training
uses it. Arrays have the batch on their last axis, along which the compiler vectorises.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ._layers import ACTIVATIONS, MLP

_NODES, _WEIGHTS = (0.0, 0.5, 0.5, 1.0), (1 / 6, 1 / 3, 1 / 3, 1 / 6)
States = Float[Array, "time states batch"]


def _forward(rate: float, field: MLP, z0: Array, inputs: Array) -> tuple[States, Any]:
    activation = ACTIVATIONS[field.activation]
    *hidden, last = (weights.T for weights in field.layers)
    width, last = len(hidden[-1]), rate * last
    outer, direct = last[:, :width], last[:, width:]
    deeper = [(weights[:, :-1], weights[:, -1:]) for weights in hidden[1:]]

    def step(z: Array, u: Array) -> tuple[Array, Any]:
        k, total, saved = 0.0, z, []
        for node, weight in zip(_NODES, _WEIGHTS, strict=True):
            x = jnp.vstack([z + node * k, u])
            sums = [hidden[0] @ x]
            for weights, bias in deeper:
                sums.append(weights @ activation(sums[-1]) + bias)
            k = outer @ activation(sums[-1]) + (direct @ x if field.direct else direct)
            total = total + weight * k
            saved.append((x, sums))
        return total, (total, saved)

    states, saved = jax.lax.scan(
        step, z0, jnp.pad(inputs, ((0, 0), (0, 1), (0, 0)), constant_values=1)
    )[1]
    return states, (field, saved, inputs)


def _backward(rate: float, residuals: Any, g_states: States) -> tuple[MLP, Array, Array]:
    field, saved, inputs = residuals
    activation, n = ACTIVATIONS[field.activation], g_states.shape[1]
    *hidden, last = field.layers
    width, last = hidden[-1].shape[1], rate * last
    pulls = [*(weights[:-1] for weights in hidden[1:]), last[:width]]
    first, direct = hidden[0][:n], last[width : width + n]

    def step(g_z: Array, at: Any) -> tuple[Array, Any]:
        g_z, carried, cotangents = g_z + at[0], 0.0, []
        total = g_z
        for node, weight, (_, sums) in reversed(list(zip(_NODES, _WEIGHTS, at[1], strict=True))):
            g = [weight * g_z + carried]
            for weights, summed in zip(pulls[::-1], sums[::-1], strict=True):
                g.insert(0, jax.jvp(activation, (summed,), (weights @ g[0],))[1])
            g_x = first @ g[0] + (direct @ g[-1] if field.direct else 0)
            total, carried = total + g_x, node * g_x
            cotangents.insert(0, g)
        return total, cotangents

    g_z0, cotangents = jax.lax.scan(
        step, jnp.zeros_like(g_states[0]), (g_states, saved), reverse=True
    )

    def outer(seen: Array, g: Array) -> Array:
        return jnp.einsum("tib,tob->tio", seen, g).sum(axis=0)

    def of_stage(x: Array, sums: list[Array], g: list[Array]) -> list[Array]:
        # The last row of `x` is 1, which gives the gradient of a bias.
        passed = [x[:, -1:]] * (len(sums) - 1) + [x if field.direct else x[:, -1:]]
        later = zip(sums, passed, g[1:], strict=True)
        blocks = [jnp.vstack([outer(activation(s), g), outer(p, g)]) for s, p, g in later]
        return [outer(x, g[0]), *blocks[:-1], rate * blocks[-1]]

    stages = [of_stage(x, sums, g) for (x, sums), g in zip(saved, cotangents, strict=True)]
    layers = list(map(sum, zip(*stages, strict=True)))
    return jax.tree.unflatten(jax.tree.structure(field), layers), g_z0, jnp.zeros_like(inputs)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def rollout(
    rate: float,
    field: MLP,
    z0: Float[Array, "states batch"],
    inputs: Float[Array, "time inputs batch"],
) -> States:
    """Return the state after each step of `z' = rate field([z, u])`. The inputs get no gradient."""
    return _forward(rate, field, z0, inputs)[0]


rollout.defvjp(_forward, _backward)
