"""A run as three programs: its schedule, the integration, and its results.

The integration takes far the longest to compile, so the other two compile beside it.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from ...common import constant_unless
from ...compiling import compiled_together, staged
from ...dae._indexing import take
from ...dae._integrate import Settings, integration
from ...dae._loop import Plan
from ...dae._sensitivity import Inputs
from ...results import Solution, Table
from ..assembly import Diagnosis, Layout, SteadyState
from ._changes import Changes
from ._inputs import Series
from ._outcome import Outcome, find_collapse, within_reach
from ._outputs import Selection
from ._schedule import GridDAE, schedule
from ._synchronism import OutOfStep, frequency_signals, groups


class Controls(NamedTuple):
    """The arguments of `simulate` that are single numbers."""

    start: Any
    rtol: Any
    atol: Any
    max_step: Any
    max_angle: Any


@staged(brief=True)
def _scheduled(layout: Layout, varied: Any, constant: Any) -> tuple[Any, Any]:
    """Return the DAE's arrays and the times to reach, and then what says whether it can start."""
    (values, changes, inputs, ts, start), (steady, controls) = varied, constant
    span = jnp.concatenate([start[None], ts])
    dae, sound = schedule(layout, values, changes, inputs, span)
    tolerance = jnp.minimum(controls.rtol, controls.atol)
    started = steady & sound.all() & within_reach(tolerance)
    reached = jnp.where(started, span, start)  # A run that cannot start takes no step.
    together = None
    if controls.max_angle is not None:
        together = jax.vmap(lambda online: groups(layout, online, changes.opens))(dae.online())
    return (dae.arrays(), reached), (started, sound, tolerance, together)


@staged(selective=True)
def _results(selection: Selection, varied: Any, constant: Any) -> tuple[Any, Any]:
    """Return the outputs, and then whether the run is sound and who is online at its end."""
    (samples, dae, steady), (ts, started, report, last, known) = varied, constant
    layout, ok, held = selection.layout, started & report.ok, jnp.minimum(ts, report.t)
    collapse = find_collapse(*lax.stop_gradient((dae, report.t, steady.y, last)))
    diagnosis, sound, event, tolerance = known
    cause = Outcome(diagnosis, sound, event, report, tolerance, collapse).cause()
    samples, dae, steady = constant_unless(ok, (samples[1:], dae, steady))
    blocks = tuple(
        jnp.where(ok, x, lax.stop_gradient(jnp.nan_to_num(x, posinf=0, neginf=0)))
        for x in selection.blocks(samples, held, dae, steady)
    )
    online = layout.values.is_online(dae.varying_values(dae.piece(held[-1])))
    return blocks, (ok, collapse, cause, take(online, _machines(layout)[1]))


@lru_cache(maxsize=64)
def _machines(layout: Layout) -> tuple[list[str], Int[np.ndarray, " machines"]]:
    names = frequency_signals(layout, "machine")
    return names, np.array([layout.position[name.partition(".")[0]] for name in names], int)


@compiled_together
def run(
    static: tuple[Selection, Plan],
    steady: SteadyState,
    diagnosis: Diagnosis,
    changes: Changes,
    inputs: Series | None,
    ts: Float[Array, " times"],
    controls: Controls,
) -> tuple[Solution, Outcome]:
    """Return the solution of a run, and the evidence of how it ended."""
    selection, plan = static
    layout, varied = selection.layout, (steady.values, changes, inputs, ts, controls.start)
    (arrays, reached), found = _scheduled(layout, varied, (diagnosis.ok, controls))
    started, sound, tolerance, together = found
    dae = GridDAE(*arrays, layout=layout, switches=changes.switches)
    stop = None if together is None else OutOfStep(dae, steady.y, controls.max_angle, together)
    # Inputs change often and by little, so a short first step after each would be wasted.
    steps: Any = 1e-6 if inputs is None else 1e-2, 1e-12, controls.max_step
    settings = Settings(controls.rtol, controls.atol, *steps, stop=stop)
    samples, (report, last) = integration(plan, Inputs(dae, steady.y, reached), settings)

    brief, known = report._replace(step_times=None), (diagnosis, sound, changes.event, tolerance)
    blocks, found = _results(selection, (samples, dae, steady), (ts, started, brief, last, known))
    ok, collapse, cause, online = found
    counts = "steps", "rejected", "factorisations", "iterations"
    solution = Solution(
        ts,
        Table(blocks, selection.directory),
        ok=ok,
        lost_synchronism=report.stopped,
        frequency=layout.blueprint.frequency,
        event_times=changes.event_times,
        machines=_machines(layout)[0],
        online=online,
        step_times=report.step_times,
        stats={name: getattr(report, name) for name in sorted(counts)},
        _cause=cause,
    )
    return solution, Outcome(diagnosis, sound, changes.event, brief, tolerance, collapse)
