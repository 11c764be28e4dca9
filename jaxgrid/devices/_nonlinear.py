"""Curves without memory: limiters, dead bands, saturation and rectifier loading.

Each has a finite derivative everywhere, and on a corner that of the side which passes the signal.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp

from ._phasor import Scalar

_RESTING = 1e-10  # pu
_EDGE = 1e-3  # pu over which a switch goes from on to off, since a jump would stall the solver.
_ROOT3 = math.sqrt(3)


def clip(u: Scalar, lower: Scalar | None, upper: Scalar | None) -> Scalar:
    """Return `u` within the limits that are not `None`."""
    y = u if lower is None else jnp.where(u < lower, lower, u)
    return y if upper is None else jnp.where(u > upper, upper, y)


def dead_band(u: Scalar, lower: Scalar, upper: Scalar) -> Scalar:
    """Return how far `u` lies outside the band."""
    edge = jnp.where(u >= upper, upper, lower)
    # A signal that rests on an edge stays inside the band when that widens.
    edge = jnp.where(jnp.abs(u - edge) < _RESTING, jax.lax.stop_gradient(edge), edge)
    return jnp.where((u >= upper) | (u <= lower), u - edge, 0)


def switch(margin: Scalar) -> Scalar:
    """Return 1 while `margin` is zero or more, falling to 0 over the next 0.001 pu."""
    return clip(1 + margin / _EDGE, 0, 1)


def nonzero(x: Any) -> Scalar:
    """Return `x` with 1 in place of 0, as a divisor whose quotient then goes unused."""
    return jnp.where(x == 0, 1, x)


def excess_field(x: Scalar, e1: Scalar, s1: Scalar, e2: Scalar, s2: Scalar) -> Scalar:
    """Return $x S(x) = B (x - A)^2$ above $A$, through $S(e_1) = s_1$ and $S(e_2) = s_2$.

    It is zero if any of the four is, or if the points do not rise.
    """
    on = (e1 * s1 > 0) & (e2 * s2 > 0) & ((e2 * s2 - e1 * s1) * (e2 - e1) > 0)
    first, second = jnp.sqrt(jnp.where(on, e1 * s1, 1)), jnp.sqrt(jnp.where(on, e2 * s2, 1))
    root = first + (second - first) / nonzero(e2 - e1) * (x - e1)
    return jnp.where(on & (root > 0), root * root, 0)


def saturation(x: Scalar, s10: Scalar, s12: Scalar, exponential: bool) -> Scalar:
    """Return a machine's $S(x)$ through $S(1.0)$ and $S(1.2)$, or zero if either of them is zero.

    The curve is $S(1.0) x^A$ if exponential, and otherwise that of `excess_field`.
    """
    if not exponential:
        return excess_field(x, 1.0, s10, 1.2, s12) / clip(x, 1e-3, None)
    on = (s10 > 0) & (s12 > 0)
    s10, s12 = jnp.where(on, s10, 1.0), jnp.where(on, s12, 2.0)
    return jnp.where(on, s10 * x ** (jnp.log(s12 / s10) / math.log(1.2)), 0)


def rectified(ve: Scalar, load: Scalar) -> Scalar:
    r"""Return $V_E F(n)$, the output of a rectifier with $n = K_C I_{fd} / V_E$ and that `load`.

    $F$ is 1, $1 - n / \sqrt3$, $\sqrt{3/4 - n^2}$, $\sqrt3 (1 - n)$ and 0 in turn, with corners at
    $n = 0$, $\sqrt3 / 4$, $3/4$ and 1. IEEE 421.5 rounds these constants, which leaves small jumps.
    """
    light, heavy = load <= _ROOT3 / 4 * ve, load >= 0.75 * ve
    middle = jnp.sqrt(jnp.where(light | heavy, 1, 0.75 * ve * ve - load * load))
    loaded = jnp.where(heavy, _ROOT3 * clip(ve - load, 0, None), middle)
    return jnp.where(light, ve - clip(load, 0, None) / _ROOT3, loaded)


def unrectified(efd: Scalar, load: Scalar) -> Scalar:
    """Return the `ve` for which `rectified(ve, load)` is `efd`."""
    middle = jnp.sqrt((efd * efd + load * load + 1e-30) / 0.75)
    loaded = jnp.where(load >= _ROOT3 * efd, efd / _ROOT3 + load, middle)
    return jnp.where(_ROOT3 * load <= efd, efd + clip(load, 0, None) / _ROOT3, loaded)
