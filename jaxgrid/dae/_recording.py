"""A solve that is to be differentiated, and the record that it leaves for that."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from ..compiling import returned
from ._clock import Time
from ._guards import added
from ._kernel import in_turn
from ._loop import solve
from ._newton import rms
from ._plan import Ending, Plan, Settings
from ._problem import DAE, Count, Flag, Scalar
from ._record import Taken
from ._refinement import Refinement, accuracy
from ._renewal import select
from ._replay import Inputs, Outputs, Replay
from ._shifts import Trail

_KEPT_BYTES = 2**27  # For the stages of a run, or of a whole batch.
_MORE_STEPS, _USUAL_STEPS = 4, 20_000  # A low `max_steps` is raised by that factor, up to this.
_NUDGE = 1e-3


@returned
class Recording(NamedTuple):
    """What the derivatives of a solve need of it. `Replay` says what each part is.

    Attributes:
        share: Of the tolerance, which the last step was held to.
    """

    ok: Flag
    steps: Count
    times: Float[Array, " steps"]
    extras: Float[Array, " steps"]
    share: Scalar
    checkpoints: Float[Array, "checkpoints n"] | None
    kept: Count
    trail: Trail | None
    table: Taken | None


class Nudge(eqx.Module):
    """The pilot of a DAE that may be at rest throughout: its arguments and its start are moved."""

    def __call__(self, inputs: Inputs, settings: Settings) -> tuple[Flag, Inputs]:
        (dae, whole, ts), random = inputs, np.random.default_rng(0)
        y0, extra = jnp.split(whole, [len(whole) - added(dae.guards)])

        def moved(x: Any) -> Any:
            if not eqx.is_inexact_array(x):
                return x
            return x + _NUDGE * random.uniform(0.5, 1, x.shape).astype(x.dtype) * (
                abs(x) + (x == 0)
            )

        def drift(piece: Count) -> Scalar:
            allowed = settings.atol + settings.rtol * jnp.abs(y0)
            t = jnp.append(ts[0], dae.breaks.clip(ts[0], ts[-1]))[piece]
            return rms(dae.equations(piece).rhs(t, y0) / allowed)

        resting = lax.map(drift, jnp.arange(len(dae.breaks) + 1)).max() * (ts[-1] - ts[0]) < 1

        def with_moved_args(x: Any) -> Any:
            return replace(x, args=jax.tree.map(moved, x.args)) if isinstance(x, DAE) else x

        dae = jax.tree.map(with_moved_args, dae, is_leaf=lambda x: isinstance(x, DAE))
        return resting, Inputs(dae, jnp.append(moved(y0), extra), ts)


def _step_bytes(plan: Plan, inputs: Inputs) -> int:
    y0, n = inputs.y0, inputs.y0.size - added(inputs.dae.guards)
    return n + y0.dtype.itemsize * (n * plan.solver.tableau.stages + y0.size)


def _for_derivatives(plan: Plan) -> Plan:
    """Return the plan with room for shorter steps, and the stride that needs least memory."""
    if plan.stride is not None:
        return plan
    steps = max(plan.max_steps, min(_MORE_STEPS * plan.max_steps, _USUAL_STEPS))
    stride = max(1, round(math.sqrt(steps / (plan.solver.tableau.stages + 1))))
    return plan._replace(max_steps=steps, stride=stride)


def _room(plan: Plan, inputs: Inputs) -> int:
    """Return for how many steps the stages are kept."""
    return min(
        plan.room, _for_derivatives(plan).max_steps, _KEPT_BYTES // _step_bytes(plan, inputs)
    )


def _table(plan: Plan, inputs: Inputs) -> Taken | None:
    room, extra = _room(plan, inputs), added(inputs.dae.guards)
    stages, n = plan.solver.tableau.stages, len(inputs.y0) - extra
    return Taken.table(room, stages, n, extra) if room else None


def _level(settings: Settings) -> Scalar:
    return jnp.where(settings.rtol > 0, settings.rtol, settings.atol)


def _recorded(plan: Plan, inputs: Inputs, settings: Settings) -> tuple[Any, Recording]:
    finer, table = _for_derivatives(plan), _table(plan, inputs)
    refinement = Refinement(
        _level(settings), settings.origin, jnp.zeros(()), 1e3 * settings.min_step
    )

    @jax.jit
    def run(inputs: Inputs, refinement: Refinement, table: Taken | None) -> tuple[Any, Recording]:
        outputs, ending, work, motion = solve(finer, inputs, settings, refinement, table)
        report, kept = ending.report, jnp.asarray(_room(plan, inputs), int)
        record: Any = work.record
        extras, checkpoints = record.checkpoints
        latches: Any = ending.latches
        trail = work.watch and Trail(latches, work.watch.timers.marks, record.lengths)
        times, share = report.step_times, refinement.share(motion)
        shown = times[: plan.max_steps + 1].at[-1].set(report.t)
        return (outputs, ending._replace(report=report._replace(step_times=shown))), Recording(
            report.ok, report.steps, times, extras, share, checkpoints, kept, trail, record.taken
        )

    if settings.pilot is None:
        return run(inputs, refinement, table)
    needed, nudged = settings.pilot(inputs, settings)
    # A member of a batch that needs no pilot takes no step as one.
    nudged = nudged._replace(ts=jnp.where(needed, nudged.ts, inputs.ts[0]))

    def next_run(turn: Count, before: tuple[Any, Recording]) -> tuple[Any, Recording]:
        record, least = before[1], jnp.where(turn == 0, _NUDGE, 0)
        piloted = jnp.where(record.ok & (turn == 1), record.times, -jnp.inf)
        own = refinement._replace(least=least, piloted=piloted)
        return run(select(turn == 0, nudged, inputs), own, record.table)

    unpiloted = refinement._replace(piloted=jnp.zeros(finer.max_steps + 1))
    results, record = jax.tree.map(jnp.zeros_like, jax.eval_shape(run, inputs, unpiloted, table))
    first = jnp.where(eqxi.unvmap_any(needed), 0, 1)
    return lax.fori_loop(first, 2, next_run, (results, record._replace(table=table)))


def recorded(
    plan: Plan, inputs: Inputs, settings: Settings
) -> tuple[tuple[Outputs, Ending], Recording]:
    """Return the results of a solve whose steps suit its derivatives, and its record."""
    return in_turn(partial(_recorded, plan), inputs, settings)


def room_for_batch(plan: Plan, inputs: Inputs, _: Settings) -> float:
    """Return for how many members of a batch the stages can be kept."""
    size = _room(plan, inputs) * _step_bytes(plan, inputs)
    return _KEPT_BYTES // size if size else math.inf


def without_table(plan: Plan, inputs: Inputs, settings: Settings) -> tuple[Any, Recording]:
    """Return `recorded` with no steps kept, and so without the last leaves of its record."""
    return recorded(plan._replace(room=0), inputs, settings)


def with_longer_table(plan: Plan, inputs: Inputs, settings: Settings) -> tuple[Any, Recording]:
    """Return `recorded` with more room: if all steps fit, no solver is compiled to reverse them."""
    return recorded(plan._replace(room=2 * plan.room), inputs, settings)


def holds_all(record: Recording) -> bool:
    return record.table is not None and int(record.steps) <= int(record.kept)


def replay(plan: Plan, inputs: Inputs, settings: Settings, record: Recording) -> Replay:
    stride: Any = _for_derivatives(plan).stride
    return Replay(
        inputs,
        (settings.rtol * record.share, settings.atol * record.share),
        accuracy(_level(settings)),
        Time(record.times, record.extras),
        record.ok,
        jnp.where(record.ok, record.steps, 0),
        record.checkpoints,
        record.table,
        record.kept,
        record.trail,
        plan.solver,
        stride,
        plan.saved,
    )
