"""Integrate a DAE with `diffrax.diffeqsolve`, differentiably in forward and reverse mode."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from .._rules import first_order_only, zero_tangent
from ._clock import Time
from ._control import StepControl
from ._indexing import take
from ._kernel import in_turn
from ._loop import Plan, solve
from ._problem import AbstractDAE, Count, Flag, Scalar, Vector
from ._sensitivity import Inputs, Replay
from ._solver import AbstractKvaerno, DAETerm, Kvaerno5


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
    settings = rtol, atol, first_step, min_step, max_step
    return integrate_to_end(plan, dae, y0, ts, settings, stop)[:2]


def integrate_to_end(
    plan: Plan,
    dae: AbstractDAE,
    y0: Vector,
    ts: Float[Array, " times"],
    settings: tuple[ArrayLike, ...],
    stop: Callable[[Scalar, Vector], Flag] | None,
) -> tuple[Float[Array, "times saved"], Report, Vector]:
    """Return `integrate`, and the whole last state, whose derivative is zero.

    `settings` are `rtol`, `atol`, and the first, the shortest and the longest step.
    """
    settings = tuple(jnp.asarray(x, float) for x in settings)
    inputs = Inputs(dae, jnp.asarray(y0, float), jnp.asarray(ts, float))
    return _integrate(plan, jax.tree.map(jnp.asarray, inputs), lax.stop_gradient((*settings, stop)))


def _solve(plan: Plan, inputs: Inputs, settings: tuple[Any, ...]) -> tuple[Any, ...]:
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
    return record.samples, report, y, record.checkpoints


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _integrate(plan: Plan, inputs: Inputs, settings: tuple[Any, ...]) -> tuple[Any, ...]:
    return in_turn(partial(_solve, plan), inputs, settings)[:3]


@_integrate.defjvp
def _integrate_jvp(plan: Plan, primals: Any, tangents: Any) -> Any:
    inputs, settings = first_order_only(primals)
    # This many steps between checkpoints make the reverse sweep's memory least.
    stride = max(1, round(math.sqrt(plan.max_steps / (plan.solver.tableau.stages + 1))))
    recorded = partial(_solve, plan._replace(stride=stride))
    samples, report, y, (extras, checkpoints) = in_turn(recorded, inputs, settings)
    steps = jnp.where(report.ok, report.steps, 0)
    replay = Replay(
        inputs,
        settings[0],
        settings[1],
        Time(report.step_times, extras),
        steps,
        checkpoints,
        plan.solver,
        stride,
        plan.saved,
    )
    d_inputs = eqx.filter(tangents[0], jax.tree.map(eqx.is_inexact_array, inputs))
    unmoved = take(d_inputs.y0, np.asarray(plan.saved, int))
    d_samples = jnp.where(report.ok & (steps == 0), unmoved, replay.tangent(d_inputs))
    return (samples, report, y), (d_samples, *jax.tree.map(zero_tangent, (report, y)))
