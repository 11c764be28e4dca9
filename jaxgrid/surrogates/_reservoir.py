"""The echo state: a random network driven by the nominal trajectory."""

from typing import Any

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from ._times import locate


class Reservoir(eqx.Module):
    r"""The solution of $\dot r = \tanh(A r + W_{in} z(t))$, with its slopes, on the time grid.

    Attributes:
        clock: The reservoir's own time at each time of the grid.
    """

    clock: Float[Array, " k"]
    states: Float[Array, "size k"]
    slopes: Float[Array, "size k"]

    def at(self, grid: Float[Array, " k"], ts: Float[Array, " t"]) -> Float[Array, "size t"]:
        """Return $r$ at any times, by cubic Hermite interpolation."""
        left, s = locate(grid, ts)
        h = self.clock[left + 1] - self.clock[left]
        r0, r1 = self.states[:, left], self.states[:, left + 1]
        k0, k1 = h * self.slopes[:, left], h * self.slopes[:, left + 1]
        bend = (1 - s) * (k0 - (r1 - r0)) - s * (k1 - (r1 - r0))
        return (1 - s) * r0 + s * r1 + s * (1 - s) * bend


def random_graph(nodes: int, key: PRNGKeyArray) -> Int[np.ndarray, "2 edges"]:
    """Return the ends of `nodes` distinct undirected edges, or of all if there are fewer."""
    pairs = nodes * (nodes - 1) // 2
    generator = np.random.default_rng(np.asarray(jax.random.bits(key, (4,))))
    chosen = generator.choice(pairs, min(nodes, pairs), replace=False)
    # Pair number i (i - 1) / 2 + j joins the nodes i > j.
    larger = ((1 + np.sqrt(1 + 8 * chosen)) // 2).astype(int)
    return np.stack([larger, chosen - larger * (larger - 1) // 2])


def drive(
    clock: Float[np.ndarray, " k"], nominal: Float[np.ndarray, "outputs k"], key: PRNGKeyArray
) -> Reservoir:
    """Integrate a reservoir of twice as many states as there are outputs.

    $z$ is the nominal trajectory less its mean, over three times its standard deviation. $W_{in}$
    and $r(0)$ are standard normal, and $A$ is the adjacency matrix of `random_graph`.
    """
    graph_key, key = jax.random.split(key)
    reservoir, ok = _integrate(clock, nominal, random_graph(2 * len(nominal), graph_key), key)
    if not ok:
        raise RuntimeError(
            f"The reservoir could not be integrated from {clock[0]} to {clock[-1]}. Its time "
            "scale is about 1, so use the default `method`, or measure time in larger units."
        )
    return reservoir


@jax.jit
def _integrate(grid: Array, nominal: Array, edges: Any, key: Array) -> tuple[Reservoir, Array]:
    input_key, start_key = jax.random.split(key)
    size = 2 * len(nominal)
    spread = 3 * nominal.std(axis=1, ddof=1, keepdims=True)
    varies = spread > 1e-13 * jnp.abs(nominal).max(axis=1, keepdims=True)
    z = (nominal - nominal.mean(axis=1, keepdims=True)) / jnp.where(varies, spread, jnp.inf)
    forcing = z.T @ jax.random.normal(input_key, (len(nominal), size))
    path = diffrax.LinearInterpolation(grid, forcing)

    def rate(t: Any, r: Array, args: None) -> Array:
        return jnp.tanh(jnp.asarray(path.evaluate(t)).at[edges].add(r[edges[::-1]]))

    solution: Any = diffrax.diffeqsolve(
        diffrax.ODETerm(rate),
        diffrax.Tsit5(),
        grid[0],
        grid[-1],
        None,
        jax.random.normal(start_key, (size,)),
        saveat=diffrax.SaveAt(ts=grid),
        stepsize_controller=diffrax.PIDController(rtol=1e-3, atol=1e-6),
        adjoint=diffrax.ForwardMode(),
        max_steps=1_000_000,
        throw=False,
    )
    slopes = jax.vmap(rate, (0, 0, None))(grid, solution.ys, None)
    return Reservoir(grid, solution.ys.T, slopes.T), solution.result == diffrax.RESULTS.successful
