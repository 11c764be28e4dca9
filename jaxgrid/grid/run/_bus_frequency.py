r"""The frequency that is measured at each bus.

With $\theta$ the angle of its voltage at nominal speed, the deviation $w$, Hz, follows

$$T \dot w = \dot\theta / 2\pi - w.$$

A jump of $\theta$, as at a fault, is no frequency and is left out. Nothing acts back on the grid,
so $w$ is no unknown of the solver. It is found over each accepted step, by collocation at the four
Radau points, which is stable for a step of any length.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpy.polynomial import Legendre

from ...dae._crossings import Quartics, combined
from ...dae._guards import THROUGH_NODES
from ...dae._tableau import polynomial
from ...devices._phasor import Phasor
from ..assembly import Layout

LAG = 0.04  # s
_NO_ANGLE = 1e-5  # pu; below this a bus takes the angle of the system's frame.


def _resolvent() -> tuple[np.ndarray, np.ndarray]:
    """Return the adjugate and the determinant of `I + z A`, as polynomials in `z = h / T`.

    `A` integrates the quartic's terms from `s` to `s^4`, so that the result holds at those points.
    """
    points = (np.real((Legendre.basis(4) - Legendre.basis(3)).roots()) + 1)[:, None] / 2
    powers, identity = np.arange(1, 5), np.eye(4)
    A = np.linalg.solve(powers * points ** (powers - 1), points**powers)
    adjugate, determinant = [identity], [1.0]
    for m in powers:  # Faddeev and LeVerrier's recursion
        determinant.append(np.trace(A @ adjugate[-1]) / m)
        adjugate.append(determinant[-1] * identity - A @ adjugate[-1])
    return np.array(adjugate[:-1]), np.array(determinant)


_ADJUGATE, _DETERMINANT = _resolvent()


def needed(layout: Layout) -> tuple[int, ...]:
    """Return the unknowns that it is found from: the frame's angle and the voltages."""
    return tuple(range(layout.frame_angle, layout.frame_angle + 1 + 2 * layout.n_buses))


def at_rest(layout: Layout, y: Float[Array, " unknowns"]) -> Float[Array, " buses"]:
    """Return the deviations of a system that turns with its frame."""
    return jnp.full(layout.n_buses, layout.blueprint.frequency * y[-1])


def over_step(
    layout: Layout, lag: Array, start: Float[Array, " buses"], h: Array, nodes: Float[Array, "5 _"]
) -> Quartics:
    """Return the deviations over a step, given the `needed` unknowns at its nodes."""
    frame, real, imag = jnp.split(nodes, [1, 1 + layout.n_buses], axis=1)
    turned = Phasor(real[1:], imag[1:]) * Phasor(real[0], -imag[0])
    counts = jnp.all(real**2 + imag**2 > _NO_ANGLE**2, axis=0)
    angles = jnp.arctan2(jnp.where(counts, turned.imag, 0), jnp.where(counts, turned.real, 1))
    if not layout.has_capacitors:
        # A load with a lag of microseconds spreads a jump over some steps.
        angles = jnp.where(jnp.abs(angles[-1]) < layout.base_speed * h, angles, 0)
    rises = combined(THROUGH_NODES[1:, 1:], angles + (frame[1:] - frame[0])) / (2 * np.pi * lag)
    z = h / lag
    inverse = polynomial(jnp.asarray(_ADJUGATE.copy()), z) / polynomial(_DETERMINANT.tolist(), z)  # pyright: ignore[reportArgumentType]
    return jnp.vstack([start, combined(inverse, jnp.vstack([rises[0] - z * start, rises[1:]]))])
