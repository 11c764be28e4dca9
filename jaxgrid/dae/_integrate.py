"""Integrate a DAE with `diffrax.diffeqsolve`, differentiably in forward and reverse mode."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import diffrax
import equinox as eqx
import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from ._blocks import take
from ._control import StepControl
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


class _Plan(NamedTuple):
    """The choices that shape the compiled program."""

    solver: AbstractKvaerno
    max_steps: int
    saved: tuple[int, ...]

    def stride(self) -> int:
        """Return the steps between checkpoints that makes the reverse sweep's memory least."""
        return max(1, round(math.sqrt(self.max_steps / (self.solver.tableau.stages + 1))))


class _Unchecked(diffrax.AbstractAdjoint):
    """diffrax's plain loop, given the sample times from before diffrax checked their order.

    That check is a host callback, which no exported or persistently cached program may hold.
    """

    saveat: diffrax.SaveAt

    def loop(self, **arguments: Any) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        return diffrax.ForwardMode().loop(**{**arguments, "saveat": self.saveat})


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
    plan = _Plan(solver or Kvaerno5(), max_steps, tuple(range(len(y0))) if saved is None else saved)
    settings = tuple(jnp.asarray(x, float) for x in (rtol, atol, first_step, min_step, max_step))
    inputs = Inputs(dae, jnp.asarray(y0, float), jnp.asarray(ts, float))
    return _integrate(plan, jax.tree.map(jnp.asarray, inputs), lax.stop_gradient((*settings, stop)))


def _solve(
    plan: _Plan, inputs: Inputs, settings: tuple[Any, ...], checkpoints: bool
) -> tuple[Array, Report, Any]:
    dae, y0, ts = inputs
    rtol, atol, *limits = settings
    control: Any = StepControl  # Type checkers take its abstract `norm` for a field.
    saved = np.asarray(plan.saved, int)
    subs = {
        "samples": diffrax.SubSaveAt(ts=ts, fn=lambda t, y, args: take(y, saved)),
        "steps": diffrax.SubSaveAt(t0=True, steps=1, fn=lambda t, y, args: None),
        "last": diffrax.SubSaveAt(t1=True),
    }
    if checkpoints:
        subs["checkpoints"] = diffrax.SubSaveAt(t0=True, steps=plan.stride())
    saveat = diffrax.SaveAt(subs=subs, solver_state=True, controller_state=True)
    solution: Any = diffrax.diffeqsolve(
        DAETerm(dae, rtol, atol),
        plan.solver,
        ts[0],
        ts[-1],
        None,
        y0,
        saveat=saveat,
        stepsize_controller=control(rtol, atol, dae.breaks, *limits),
        adjoint=_Unchecked(saveat),
        max_steps=plan.max_steps,
        throw=False,
    )
    t, steps = solution.ts["last"][0], solution.stats["num_accepted_steps"]
    reached = jnp.isfinite(solution.ts["samples"])[:, None]
    kept = solution.solver_state.cache.kept
    report = Report(
        ok=solution.result == diffrax.RESULTS.successful,
        exhausted=solution.result == diffrax.RESULTS.max_steps_reached,
        stopped=solution.result == diffrax.RESULTS.event_occurred,
        t=t,
        worst=solution.controller_state.worst,
        step_times=jnp.where(jnp.arange(plan.max_steps + 1) < steps, solution.ts["steps"], t),
        steps=steps,
        rejected=solution.stats["num_rejected_steps"],
        factorisations=kept.factorisations,
        iterations=kept.iterations,
    )
    samples = jnp.where(reached, solution.ys["samples"], take(solution.ys["last"][0], saved))
    return samples, report, solution.ys.get("checkpoints")


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _integrate(plan: _Plan, inputs: Inputs, settings: tuple[Any, ...]) -> tuple[Array, Report]:
    return _solve(plan, inputs, settings, checkpoints=False)[:2]


def zero_tangent(x: Array) -> Any:
    """Return the tangent of a value that does not vary."""
    return jnp.zeros_like(x) if eqx.is_inexact_array(x) else np.zeros(x.shape, jax.dtypes.float0)


@_integrate.defjvp
def _integrate_jvp(plan: _Plan, primals: Any, tangents: Any) -> Any:
    inputs, settings = eqxi.nondifferentiable(
        primals, msg="jaxgrid gives first derivatives of a simulation only."
    )
    samples, report, checkpoints = _solve(plan, inputs, settings, checkpoints=True)
    steps = jnp.where(report.ok, report.steps, 0)
    replay = Replay(
        inputs,
        settings[0],
        settings[1],
        report.step_times,
        steps,
        checkpoints,
        plan.solver,
        plan.stride(),
        plan.saved,
    )
    d_inputs = eqx.filter(tangents[0], jax.tree.map(eqx.is_inexact_array, inputs))
    unmoved = take(d_inputs.y0, np.asarray(plan.saved, int))
    d_samples = jnp.where(report.ok & (steps == 0), unmoved, replay.tangent(d_inputs))
    return (samples, report), (d_samples, jax.tree.map(zero_tangent, report))
