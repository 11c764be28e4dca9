"""Time as the sum of two numbers, so that a short step late in a run keeps its length."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from ._problem import Scalar


class Time(NamedTuple):
    """The last floating-point number that has been reached, and how far the time is past it."""

    t: Scalar
    extra: Scalar

    @staticmethod
    def at(t: Scalar) -> "Time":
        return Time(t, jnp.zeros_like(t))

    def since(self, other: "Time") -> Scalar:
        return (self.t - other.t) + (self.extra - other.extra)

    def plus(self, h: Scalar) -> "Time":
        ahead = self.extra + h
        t = lax.optimization_barrier(self.t + ahead)  # What rounding took must not be cancelled.
        t = jnp.where(t - self.t > ahead, jnp.nextafter(t, -jnp.inf), t)
        return Time(t, jnp.maximum(ahead - (t - self.t), 0))
