"""Step-size control that stops on breaks and changes the step only when that pays."""

from collections.abc import Callable
from typing import Any, NamedTuple

import diffrax
import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from ._clock import Time
from ._newton import rms
from ._problem import Count, Flag, Scalar, Vector, count_before
from ._refinement import Motion, Refinement
from ._renewal import select

_TARGET = 0.35  # The error that a new step length aims at, as a share of the tolerance.
_WORTH_GROWING = 1.4  # A longer step costs a factorisation, so smaller gains are passed over.
_MUST_SHRINK = 0.85  # Likewise the step is kept until its error passes this share.
_RUNGS = 8  # Step lengths for each doubling.


class Control(NamedTuple):
    """The step to try, and how those before it went.

    Attributes:
        piece: The breaks that have passed.
        error: That of the last accepted step.
        accepted: Whether the last step was accepted.
        worst: The unknown with the largest error in it.
        motion: What a `Refinement` needs, if the steps are refined.
        wish: The length that the errors ask for, if the steps are even.
    """

    start: Time
    end: Time
    piece: Count
    error: Scalar
    accepted: Flag
    worst: Count
    steps: Count
    rejected: Count
    motion: Motion | None
    wish: Scalar | None


class StepControl(diffrax.AbstractAdaptiveStepSizeController[Control, None]):
    """PI control with a dead band, inside which the step and so its factors stay as they are.

    A negative error stands for a step whose stages are not solved yet, which is tried again.

    Attributes:
        breaks: Times that no step may cross.
        last: The end of the solve.
        first_step: The step tried at the start and after each break.
        min_step: The solve fails rather than go below this.
        stop: The solve ends after the first step at whose end this is true.
        even: Whether the time to the next break is divided into equal steps. Short solves in a row
            then repeat one length, and keep their factors.
    """

    rtol: Scalar
    atol: Scalar
    breaks: Float[Array, " breaks"]
    last: Scalar
    max_steps: int = eqx.field(static=True)
    first_step: Scalar
    min_step: Scalar
    max_step: Scalar
    stop: Callable[[Scalar, Vector], Flag] | None = None
    refinement: Refinement | None = None
    even: bool = eqx.field(static=True, default=False)

    @property
    def norm(self) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        return rms

    def wrap(self, direction: Any) -> "StepControl":
        return self

    def _end(self, start: Time, h: Scalar, piece: Count) -> Time:
        """Return the end of a step: `h` later, or on the next break if that is all but reached."""
        wall = Time.at(jnp.minimum(jnp.append(self.breaks, jnp.inf)[piece], self.last))
        h = jnp.minimum(h, self.max_step)
        if self.refinement is not None:
            h = jnp.minimum(h, self.refinement.longest(start.t))
        if self.even:
            h = wall.since(start) / jnp.maximum(jnp.ceil(wall.since(start) / h - 1e-3), 1)
        slack = jnp.minimum(100 * jnp.finfo(h.dtype).eps * jnp.abs(wall.t), 0.01 * h)
        return select(wall.since(start) <= h + slack, wall, start.plus(h))

    def _allowed(self, y: Vector) -> Vector:
        return self.atol + self.rtol * jnp.abs(y)

    def first(self, t0: Scalar, y0: Vector, h: Scalar) -> Control:
        """Return the first step. It has no length if a break is at the very start."""
        start, piece, zero = Time.at(t0), count_before(self.breaks, t0), jnp.zeros((), int)
        end, error = self._end(start, h, piece), jnp.full((), _TARGET, float)
        motion = self.refinement and self.refinement.start(y0, self._allowed(y0))
        extras = motion, h if self.even else None
        return Control(start, end, piece, error, jnp.array(True), zero, zero, zero, *extras)

    def exhausted(self, control: Control) -> Flag:
        return (control.steps + control.rejected >= self.max_steps) & (control.start.t < self.last)

    def resumed(self, judged: Control, start: Time, least: float) -> Control:
        """Return the step after a switch at `start`, which has cut the last one short."""
        piece = count_before(self.breaks, start.t, inclusive=True)
        h = jnp.maximum(self.first_step, least)
        return judged._replace(
            start=start,
            end=self._end(start, h, piece),
            piece=piece,
            motion=judged.motion and judged.motion._replace(pace=jnp.zeros(())),
            wish=h if self.even else None,
        )

    def init(self, terms: Any, t0: Any, t1: Any, y0: Any, *unused: Any) -> tuple[Scalar, Control]:  # pyright: ignore[reportIncompatibleMethodOverride]
        state = self.first(t0, y0, self.first_step)
        return state.end.t, state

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
        old, solved = controller_state, y_error[0] >= 0
        scaled = y_error / self._allowed(y0)
        error = jnp.clip(rms(scaled), 1e-12, 1e12)
        accept = solved & (error < 1)
        plain = (_TARGET / error) ** (1 / error_order)
        # A dip in the error of one step is not trusted in full.
        cautious = plain * jnp.minimum(error / old.error, 1) ** (0.3 / error_order)
        grow = (cautious > _WORTH_GROWING) & old.accepted
        factor = jnp.where(grow, cautious, jnp.where(error > _MUST_SHRINK, plain, 1))
        # Step sizes come from a fixed set, so that rounding (which differs under `vmap`) or a tiny
        # change of a parameter leaves the sequence of steps exactly as it is.
        rung = jnp.round(_RUNGS * jnp.log2(old.end.since(old.start) * jnp.clip(factor, 0.1, 10)))
        start = select(accept, old.end, old.start)
        piece = jnp.where(accept, count_before(self.breaks, start.t, inclusive=True), old.piece)
        h, motion = jnp.exp2(rung / _RUNGS), old.motion
        if old.wish is not None:
            h = jnp.where(factor < 1, h, jnp.maximum(h, old.wish))
        h = jnp.where(piece > old.piece, self.first_step, h)
        if self.refinement is not None and motion is not None:
            taken = y1_candidate, self._allowed(y0), old.end.since(old.start), piece > old.piece
            motion = select(accept, self.refinement.after(motion, *taken), motion)
        end = self._end(start, h, piece)
        new = Control(
            start,
            end,
            piece,
            jnp.where(accept, error, old.error),
            accept,
            jnp.argmax(scaled),
            old.steps + accept,
            old.rejected + ~accept,
            motion,
            h if self.even else None,
        )
        codes: Any = diffrax.RESULTS
        ends = [
            (self.exhausted(new), codes.max_steps_reached),
            (~accept & ((h < self.min_step) | ~(end.since(start) > 0)), codes.dt_min_reached),
        ]
        if self.stop is not None:
            ends.append((accept & self.stop(old.end.t, y1_candidate), codes.event_occurred))
        result = codes.successful
        for reached, code in ends:
            result = codes.where(solved & reached, code, result)
        new = select(solved, new, old)
        return accept, new.start.t, new.end.t, False, new, result
