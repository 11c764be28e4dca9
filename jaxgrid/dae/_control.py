"""Step-size control that stops on breaks and changes the step only when that pays."""

from collections.abc import Callable
from typing import Any, NamedTuple

import diffrax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ._newton import rms
from ._problem import Count, Flag, Scalar, Vector, count_before

_TARGET = 0.35  # The error that a new step length aims at, as a share of the tolerance.
_WORTH_GROWING = 1.4  # A longer step costs a factorisation, so smaller gains are passed over.
_MUST_SHRINK = 0.85  # Likewise the step is kept until its error passes this share.
_RUNGS = 8  # Step lengths for each doubling.


class Control(NamedTuple):
    """The last accepted error, whether the last step was accepted, and its worst unknown."""

    error: Scalar
    accepted: Flag
    worst: Count


class StepControl(diffrax.AbstractAdaptiveStepSizeController[Control, None]):
    """PI control with a dead band, inside which the step and so its factors stay as they are.

    Attributes:
        breaks: Times that no step may cross.
        first_step: The step tried at the start and after each break.
        min_step: The solve fails rather than go below this.
        stop: The solve ends after the first step at whose end this is true.
    """

    rtol: Scalar
    atol: Scalar
    breaks: Float[Array, " breaks"]
    first_step: Scalar
    min_step: Scalar
    max_step: Scalar
    stop: Callable[[Scalar, Vector], Flag] | None = None

    @property
    def norm(self) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        return rms

    def wrap(self, direction: Any) -> "StepControl":
        return self

    def _end(self, t: Scalar, h: Scalar, stop: Scalar) -> Scalar:
        return jnp.minimum(t + jnp.minimum(h, self.max_step), stop)

    def _next_break(self, t: Scalar, passed: bool) -> Scalar:
        """Return the first break from `t` on, or after `t` if any there has `passed`."""
        if not len(self.breaks):
            return jnp.array(jnp.inf)
        i = count_before(self.breaks, t, inclusive=passed)
        return self.breaks.at[i].get(mode="fill", fill_value=jnp.inf)

    def init(
        self,
        terms: Any,
        t0: Any,
        t1: Any,
        y0: Any,
        dt0: Any,
        args: Any,
        func: Any,
        error_order: Any,
    ) -> tuple[Scalar, Control]:
        state = Control(jnp.full((), _TARGET, float), jnp.array(True), jnp.zeros((), int))
        return self._end(t0, self.first_step, self._next_break(t0, False)), state

    def adapt_step_size(
        self,
        t0: Any,
        t1: Any,
        y0: Vector,
        y1_candidate: Vector,
        args: Any,
        y_error: Any,
        error_order: Any,
        controller_state: Control,
    ) -> tuple[Flag, Scalar, Scalar, bool, Control, diffrax.RESULTS]:
        scaled = jnp.abs(y_error) / (self.atol + self.rtol * jnp.abs(y0))
        error = jnp.clip(rms(scaled), 1e-12, 1e12)
        accept = error < 1
        plain = (_TARGET / error) ** (1 / error_order)
        # A dip in the error of one step is not trusted in full.
        cautious = plain * jnp.minimum(error / controller_state.error, 1) ** (0.3 / error_order)
        grow = (cautious > _WORTH_GROWING) & controller_state.accepted
        factor = jnp.where(grow, cautious, jnp.where(error > _MUST_SHRINK, plain, 1))
        # Lengths come from a fixed ladder, so that rounding (which differs under `vmap`) or a tiny
        # change of a parameter leaves the sequence of steps exactly as it is.
        rung = jnp.round(_RUNGS * jnp.log2((t1 - t0) * jnp.clip(factor, 0.1, 10)))
        h = jnp.exp2(rung / _RUNGS)
        on_break = accept & (self._next_break(t1, False) == t1)
        t = jnp.where(accept, t1, t0)
        h = jnp.where(on_break, self.first_step, h)
        stuck = ~accept & ((h < self.min_step) | (t + h <= t))
        state = Control(
            jnp.where(accept, error, controller_state.error), accept, jnp.argmax(scaled)
        )
        result = diffrax.RESULTS.where(
            stuck, diffrax.RESULTS.dt_min_reached, diffrax.RESULTS.successful
        )
        if self.stop is not None:
            stopped = accept & self.stop(t1, y1_candidate)
            result = diffrax.RESULTS.where(stopped, diffrax.RESULTS.event_occurred, result)
        return accept, t, self._end(t, h, self._next_break(t, True)), False, state, result
