"""Integrate a DAE with `diffrax.diffeqsolve`, differentiably in forward and reverse mode."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from ..compiling import Derivative, Shortcut, first_order_only, returned, staged, zero_tangent
from ._clock import Time
from ._control import StepControl
from ._kernel import in_turn
from ._loop import Plan, solve
from ._problem import AbstractDAE, Count, Flag, Scalar, Vector
from ._sensitivity import Inputs, Replay
from ._solver import AbstractKvaerno, DAETerm, Kvaerno5

# A single gradient outside `jit` keeps the stages of this many steps, if they fit these bytes.
_KEPT_STEPS, _KEPT_BYTES = 2048, 2**27


@returned
class Report(NamedTuple):
    """How a solve went.

    Attributes:
        ok: Whether it reached the last time.
        exhausted: Whether it stopped for lack of steps.
        stopped: Whether `stop` ended it.
        t: The time reached.
        worst: The unknown with the largest error or residual in the last step tried.
        step_times: The start, the end of each accepted step, then `t` repeated.
        steps: Accepted steps.
        rejected: Rejected steps.
        factorisations: Factorisations in accepted steps.
        iterations: Newton iterations in accepted steps.
    """

    ok: Flag
    exhausted: Flag
    stopped: Flag
    t: Scalar
    worst: Count
    step_times: Float[Array, " max_steps+1"]
    steps: Count
    rejected: Count
    factorisations: Count
    iterations: Count


def integrate(
    dae: AbstractDAE,
    y0: Vector,
    ts: Float[Array, " times"],
    *,
    solver: AbstractKvaerno | None = None,
    rtol: ArrayLike = 1e-6,
    atol: ArrayLike = 1e-6,
    first_step: ArrayLike = 1e-6,
    min_step: ArrayLike = 1e-12,
    max_step: ArrayLike = math.inf,
    max_steps: int = 20_000,
    saved: tuple[int, ...] | None = None,
    stop: Callable[[Scalar, Vector], Flag] | None = None,
) -> tuple[Float[Array, "times saved"], Report]:
    """Solve a DAE from `ts[0]` and sample it at `ts`.

    First derivatives in `dae`, its breaks, `y0` and `ts` work in both modes. A solve that fails
    holds its last state, and its derivatives are zero.

    Args:
        dae: The equations. A sample at a break is from before it.
        y0: The state at `ts[0]`. Its algebraic entries are only a guess.
        ts: Times that never decrease.
        solver: `Kvaerno5()` by default.
        rtol: Relative tolerance of a step.
        atol: Absolute tolerance of a step.
        first_step: The step tried at the start and after each break.
        min_step: The solve fails rather than shorten its step below this.
        max_step: The longest step.
        max_steps: The solve fails after this many steps, rejected ones included.
        saved: Positions of the unknowns to return; all by default.
        stop: A pytree, such as a `jax.tree_util.Partial`, that is called with `t` and `y` after
            each step. Once it is true the solve ends, and is not `ok`.
    """
    plan = Plan(solver or Kvaerno5(), max_steps, tuple(range(len(y0))) if saved is None else saved)
    numbers = rtol, atol, first_step, min_step, max_step
    settings = Settings._make([*(jnp.asarray(x, float) for x in numbers), stop])
    inputs = jax.tree.map(jnp.asarray, Inputs(dae, jnp.asarray(y0, float), jnp.asarray(ts, float)))
    samples, (report, _) = _integrate(plan, inputs, lax.stop_gradient(settings))
    return samples, report


class Settings(NamedTuple):
    """The arguments of `integrate` that steer its steps."""

    rtol: Scalar
    atol: Scalar
    first_step: Scalar
    min_step: Scalar
    max_step: Scalar
    stop: Callable[[Scalar, Vector], Flag] | None


def _solve(plan: Plan, inputs: Inputs, settings: Settings) -> tuple[Any, Any]:
    """Return the samples with the report and the last state, and then what derivatives need."""
    dae, y0, ts = inputs
    rtol, atol, *limits = settings
    control: Any = StepControl  # Type checkers take its abstract `norm` for a field.
    control = control(rtol, atol, dae.breaks, ts[-1], plan.max_steps, *limits)
    record, kept, last, y, result = solve(plan, DAETerm(dae, rtol, atol), control, y0, ts)
    report = Report(
        ok=result == diffrax.RESULTS.successful,
        exhausted=result == diffrax.RESULTS.max_steps_reached,
        stopped=result == diffrax.RESULTS.event_occurred,
        t=last.start.t,
        worst=last.worst,
        step_times=record.times,
        steps=last.steps,
        rejected=last.rejected,
        factorisations=kept.factorisations,
        iterations=kept.iterations,
    )
    return (record.samples, (report, y)), (*(record.checkpoints or ()), record.taken)


def _stride(plan: Plan) -> int:
    """Return the steps between checkpoints that make the reverse sweep's memory least."""
    return max(1, round(math.sqrt(plan.max_steps / (plan.solver.tableau.stages + 1))))


def _recorded(plan: Plan, inputs: Inputs, settings: Settings) -> tuple[Any, Any]:
    solve = partial(_solve, plan._replace(stride=_stride(plan)))
    results, kept = in_turn(solve, *first_order_only((inputs, settings)))
    report = results[1][0]
    return results, (report.ok, report.steps, report.step_times, *kept)


def _with_stages(plan: Plan, inputs: Inputs, settings: Settings) -> tuple[Any, Any]:
    each = inputs.y0.size * inputs.y0.dtype.itemsize * (plan.solver.tableau.stages + 1)
    room = max(1, min(plan.max_steps, _KEPT_STEPS, _KEPT_BYTES // each))
    return _recorded(plan._replace(room=room), inputs, settings)


def _replay(plan: Plan, inputs: Inputs, settings: Settings, record: Any) -> Replay:
    inputs, (rtol, atol, *_), record = first_order_only((inputs, settings, record))
    ok, steps, times, extras, checkpoints, _ = record
    steps, times = jnp.where(ok, steps, 0), Time(times, extras)
    statics = plan.solver, _stride(plan), plan.saved
    return Replay(inputs, rtol, atol, times, ok, steps, checkpoints, *statics)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _integrate(plan: Plan, inputs: Inputs, settings: Settings) -> tuple[Any, Any]:
    return in_turn(partial(_solve, plan), inputs, settings)[0]


@_integrate.defjvp
def _integrate_jvp(plan: Plan, primals: Any, tangents: Any) -> Any:
    inputs, settings = primals
    results, record = _recorded(plan, inputs, settings)
    d_inputs = eqx.filter(tangents[0], jax.tree.map(eqx.is_inexact_array, inputs))
    d_samples = _replay(plan, inputs, settings, record).tangent(d_inputs)
    return results, (d_samples, jax.tree.map(zero_tangent, results[1]))


@staged(
    in_turn=True,
    derivative=Derivative(
        _recorded,
        lambda *args: _replay(*args[:-1]).forward(args[-1]),
        lambda *args: _replay(*args[:-1]).reverse(args[-1]),
        Shortcut(
            _with_stages,
            lambda record: int(record[1]) <= len(record[-1].y),
            lambda *args: _replay(*args[:-1]).reverse(args[-1], args[-2][-1]),
        ),
    ),
)
def integration(
    plan: Plan, inputs: Inputs, settings: Settings
) -> tuple[Float[Array, "times saved"], tuple[Report, Vector]]:
    """Return `integrate` with the whole last state, for a DAE that closes over no array."""
    return _integrate(plan, inputs, settings)
