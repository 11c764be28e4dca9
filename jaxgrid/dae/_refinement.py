"""The shorter steps of a solve that is to be differentiated.

A derivative is found on the solution's own steps, and three things make it less exact there.

- Its error is that of the solution relative to how far the solution moves, times the turns that
  an oscillation has made. The tolerance therefore shrinks with the *swing* so far.
- Its slope jumps at a limiter's corner, where that of the solution only bends. A step that is
  much shorter than those before it is taken for a corner, and is held to a smaller error still.
- It can move where the solution does not, as after a step of size zero. A *pilot* solve, in which
  such steps have a size, then goes first, and no step may be longer than the pilot's.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from ..common import by_precision
from ._newton import rms
from ._problem import Flag, Scalar, Vector, count_before

# From the full swing on, steps are held to this times the root of the tolerance. It is set so that
# gradients of the built-in cases are within 2% at 1e-4, and 0.1% at 5e-7.
_PER_ROOT, _FULL_SWING = 1.8e-4, 0.02
_AT_REST = 1e-8  # A swing that is only rounding.
_LEAST_SHARE = 1e-3  # Of that tolerance, for a small swing at a corner.
_LEAST_TOLERANCE = 1e-12, 3e-6  # What each precision can reach.
# Rounding that a fast block amplifies shortens steps, which must not count as ever sharper corners.
_LEAST_AT_CORNERS = 2e-10
_AT_CORNERS = 1e-2  # The least that a short step leaves of the share.
_SHORT_ENOUGH = 1e-4  # Of the usual length, below which the given tolerance serves again.
_MEMORY = 10  # In so many of its lengths, a long step is forgotten.


def accuracy(level: Scalar) -> Scalar:
    """Return the relative error allowed in a stage's linear system, at a tolerance."""
    return jnp.maximum(3 * level**0.7, 1e-10)


class Motion(NamedTuple):
    """The largest swing so far, and the usual length of the latest steps."""

    swing: Scalar
    pace: Scalar


class Refinement(NamedTuple):
    """What shortens the steps.

    Attributes:
        level: The relative tolerance, or the absolute one if that is zero.
        origin: The state that the swing is measured from. Infinite entries do not count.
        least: The swing to start with.
        shortest: Steps this short get the given tolerance, so that the solve fails no sooner.
        piloted: The start and the ends of the pilot's steps, if there can be a pilot.
    """

    level: Scalar
    origin: Vector
    least: Scalar
    shortest: Scalar
    piloted: Float[Array, " steps"] | None = None

    def start(self, y: Vector, allowed: Vector) -> Motion:
        """Return the motion at `y`, as if after a break. `allowed` is each unknown's tolerance."""
        apart = jnp.where(jnp.isfinite(self.origin), y - self.origin, 0)
        return Motion(jnp.maximum(rms(apart / allowed) * self.level, self.least), jnp.zeros(()))

    def after(self, old: Motion, y: Vector, allowed: Vector, h: Scalar, broken: Flag) -> Motion:
        """Return the motion after a step of length `h`, which may have ended on a break."""
        pace = jnp.where(broken, 0, jnp.maximum(old.pace - h / _MEMORY, h))
        return Motion(jnp.maximum(self.start(y, allowed).swing, old.swing), pace)

    def share(self, motion: Motion, h: Scalar | float = jnp.inf) -> Scalar:
        """Return the share of the tolerance that a step of length `h` may use."""
        swing = jnp.where(motion.swing < _AT_REST, 1, jnp.minimum(motion.swing / _FULL_SWING, 1))
        short = jnp.where(h < motion.pace, jnp.maximum((h / motion.pace) ** 2, _AT_CORNERS), 1)
        usual = jnp.minimum(_PER_ROOT * swing / jnp.sqrt(self.level), 1)
        least = _LEAST_SHARE * jnp.minimum(_PER_ROOT / jnp.sqrt(self.level), 1)
        least = jnp.maximum(least, by_precision(*_LEAST_TOLERANCE) / self.level)
        enough = h < jnp.maximum(_SHORT_ENOUGH * motion.pace, self.shortest)
        share = jnp.maximum(usual * short, jnp.minimum(usual, _LEAST_AT_CORNERS / self.level))
        return jnp.where(enough, 1, jnp.minimum(jnp.maximum(share, least), 1))

    def longest(self, t: Scalar) -> Scalar | float:
        """Return the longest step from `t`: the pilot's there, or its last if that was longer."""
        if self.piloted is None:
            return jnp.inf
        k = count_before(self.piloted, t, inclusive=True)
        before, start, end = self.piloted.at[jnp.maximum(k + jnp.arange(-2, 1), 0)].get(mode="clip")
        return jnp.where(end > t, jnp.maximum(end - start, start - before), jnp.inf)
