"""Control blocks shared by the models. Each works with a time constant of zero."""

from typing import NamedTuple

import jax.numpy as jnp

from ._phasor import Scalar


class LeadLag(NamedTuple):
    r"""$(1 + s T_n) / (1 + s T_d)$, with a state $x$ of mass $T_d$:

    $$T_d \dot x = (1 - T_n / T_d) u - x, \qquad y = x + (T_n / T_d) u.$$

    With $T_d = 0$ the block passes $u$ through.
    """

    lead: Scalar
    lag: Scalar

    def _direct(self) -> Scalar:
        return self.lead / (self.lag + (self.lag == 0))

    def steady(self, u: Scalar) -> Scalar:
        """Return the state at rest."""
        return (1 - self._direct()) * u

    def rate(self, x: Scalar, u: Scalar) -> Scalar:
        return self.steady(u) - x

    def output(self, x: Scalar, u: Scalar) -> Scalar:
        return x + self._direct() * u


def saturation(x: Scalar, s10: Scalar, s12: Scalar, exponential: bool) -> Scalar:
    """Return $S(x)$ through $S(1.0)$ and $S(1.2)$, or zero if either of them is zero.

    The curve is $S(1.0) x^A$ if exponential, and otherwise $B (x - A)^2 / x$ above $A$.
    """
    on = (s10 > 0) & (s12 > 0)
    s10, s12 = jnp.where(on, s10, 1.0), jnp.where(on, s12, 2.0)
    if exponential:
        curve = s10 * x ** (jnp.log(s12 / s10) / jnp.log(1.2))
    else:
        # sqrt(x S(x)) is a straight line.
        low, high = jnp.sqrt(s10), jnp.sqrt(1.2 * s12)
        curve = jnp.maximum(low + (high - low) * (x - 1) / 0.2, 0) ** 2 / x
    return jnp.where(on, curve, 0)
