r"""What a limiter's corner adds to a second derivative.

Where `f` switches from $a$ to $b$ as some $s$ passes zero, its second derivative holds an impulse,
$\delta(s)\, ds\, d(b - a)$, because the time of the switch moves with the parameters. No stage
lands on that instant. So the operations of `f` are searched for comparisons whose outcome differs
between a step's start and its end, and each choice that they make gets the term

$$\frac{(s - s_0)\,((b - a) - (b - a)_0)}{2\,|s_{end} - s_{start}|}.$$

Its value and its first derivative are zero, and over the step it integrates to the impulse.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Literal
from jaxtyping import Array

from ._problem import AbstractEquations, Count, Mask, Scalar, Vector
from ._replay import Rows
from ._step import Step

_RESTING = 1e-9  # A signal that moves less than this in a step rests on its corner.
_RISING = {"gt": 1, "ge": 1, "lt": -1, "le": -1}
_RESHAPING = ("broadcast_in_dim", "reshape", "squeeze", "slice", "transpose", "copy")


class _Value(NamedTuple):
    """A value at a stage.

    Attributes:
        ends: Its values at the start and at the end of the step, if it moves.
        flip: For a truth value: zero, with the derivative of its part of the impulse.
    """

    now: Any
    ends: tuple[Any, Any] | None = None
    flip: Any = None

    def at(self, end: int) -> Any:
        return self.now if self.ends is None else self.ends[end]

    def flipped(self) -> Array:
        return jnp.asarray(self.at(0) != self.at(1))


def _change(x: Array, counts: Array) -> Array:
    x = jnp.where(counts & jnp.isfinite(x), x, 0)
    return x - lax.stop_gradient(x)


def _exceeds(a: _Value, b: _Value, weight: Scalar) -> _Value:
    first, last = (lax.stop_gradient(a.at(end) - b.at(end)) for end in (0, 1))
    crosses = ((first > 0) != (last > 0)) & (jnp.abs(last - first) > _RESTING)
    flip = weight * _change(a.now - b.now, crosses) / jnp.where(crosses, jnp.abs(last - first), 1)
    return _Value(a.now > b.now, (first > 0, last > 0), flip)


def _impulse(choice: _Value, gain: Array) -> Array:
    return choice.flip * _change(gain, choice.flipped()) / 2


def _with_impulse(equation: Any, given: Sequence[_Value], result: _Value, weight: Scalar) -> _Value:
    """Return the result of one operation, with what it passes on or takes up of an impulse."""
    name, real = (
        equation.primitive.name,
        jnp.issubdtype(jnp.result_type(given[-1].now), np.floating),
    )
    if name in _RISING and real:
        return result._replace(flip=_RISING[name] * _exceeds(given[0], given[1], weight).flip)
    if name in ("max", "min", "abs") and real:
        a, b = given if name != "abs" else (given[0], _Value(0.0))
        size = {"max": 1, "min": -1, "abs": 2}[name]
        return result._replace(
            now=result.now + _impulse(_exceeds(a, b, weight), size * (a.now - b.now))
        )
    choices = [x for x in given if x.flip is not None]
    if name == "select_n" and real and choices and len(given) == 3:
        return result._replace(now=result.now + _impulse(given[0], given[2].now - given[1].now))
    if name in ("and", "or") and choices:
        flip = jnp.where(choices[0].flipped(), choices[0].flip, choices[-1].flip)
        return result._replace(flip=jnp.where(result.flipped(), flip, 0))
    if name == "not" and choices:
        return result._replace(flip=-choices[0].flip)
    if name in _RESHAPING and choices:
        return result._replace(flip=equation.primitive.bind(choices[0].flip, **equation.params))
    return result


def _inside(equation: Any) -> Any:
    """Return the jaxpr of a call that is to be searched. Other derivative rules stay whole."""
    if equation.primitive.name == "jit":
        return equation.params["jaxpr"]
    if equation.primitive.name == "custom_jvp_call":
        body = equation.params["call_jaxpr"]
        return body if [e.params.get("name") for e in body.eqns] == ["relu"] else None
    return None


def _applied(equation: Any, values: Sequence[Any]) -> list[Any]:
    primitive = equation.primitive
    results = primitive.bind(*values, **primitive.get_bind_params(equation.params))
    return results if primitive.multiple_results else [results]


def _evaluated(closed: Any, given: Sequence[_Value], weight: Scalar) -> list[_Value]:
    jaxpr = closed.jaxpr
    known = dict(
        zip((*jaxpr.constvars, *jaxpr.invars), (*map(_Value, closed.consts), *given), strict=True)
    )

    def read(atom: Any) -> _Value:
        return _Value(atom.val) if type(atom) is Literal else known[atom]

    for equation in jaxpr.eqns:
        values, apply = list(map(read, equation.invars)), partial(_applied, equation)
        if all(x.ends is None for x in values):
            results = list(map(_Value, apply([x.now for x in values])))
        elif (inner := _inside(equation)) is not None:
            results = _evaluated(inner, values, weight)
        else:
            ends = zip(*(apply([x.at(end) for x in values]) for end in (0, 1)), strict=True)
            results = list(map(_Value, apply([x.now for x in values]), ends))
            results = [_with_impulse(equation, values, x, weight) for x in results]
        known.update(zip(equation.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))


def _rate(
    step: Step, U: Rows, equations: AbstractEquations, t: Scalar, y: Vector, free: Mask, i: Count
) -> Vector:
    times = lax.stop_gradient((step.t0, step.t0 + step.h))
    ends = lax.stop_gradient((step.start(U[:-1]), step.end(U[:-1])))
    # The first and the last slope are shared with the steps before and after.
    inner = (i > 0) & (i < step.tableau.stages - 1)
    weight = jnp.where(inner, 1 / float(step.tableau.solution[1:-1].sum()), 0.0)
    point, bounds = _Value(y, ends), equations.bounds(t, y)
    # A state that meets its bound in this step is only put back at the start of the next.
    if bounds is not None:
        limits: Any = map(lax.stop_gradient(equations).bounds, times, ends)
        lower, upper = map(_Value, bounds, zip(*limits, strict=True))
        below, above = _exceeds(lower, point, weight), _exceeds(point, upper, weight)
        y += jnp.where(free, _impulse(below, lower.now - y) + _impulse(above, upper.now - y), 0)
    closed = jax.make_jaxpr(lambda equations, t, y: equations.rhs(t, y))(equations, t, y)
    given = [*map(_Value, jax.tree.leaves(equations)), _Value(t, times), _Value(y, ends)]
    (f,) = _evaluated(closed, given, weight)
    if bounds is None:
        return jnp.where(free, f.now, 0)
    # Likewise one that is pulled off its bound only moves in the next.
    pulled = _impulse(_exceeds(f, _Value(0.0), weight), f.now) * jnp.where(f.at(0) > 0, -1, 1)
    held = equations.active() & ~free & (equations.mass != 0)
    return jnp.where(free, f.now, jnp.where(held, pulled / jnp.where(held, equations.mass, 1), 0))


def with_corners(step: Step, U: Rows) -> Callable[..., Vector]:
    """Return `free_rate` for a step, with the impulses in its second derivative."""
    return partial(_rate, step, U)
