"""A run as three programs: its schedule, the integration, and its results.

The integration takes far the longest to compile, so the other two compile beside it.
"""

from collections.abc import Callable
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
from ...dae._integrate import integration
from ...dae._plan import Plan, Settings
from ...dae._replay import Inputs
from ...dae._shifts import times_acted
from ...results import Solution, State, Table
from ..assembly import Diagnosis, Layout, SteadyState, names_of
from ._changes import Changes
from ._history import History, described, inertia_of, lost_load
from ._inputs import Series
from ._opening import Form, Replaced, Resumed, open_run, remembered
from ._outcome import Outcome, find_collapse, within_reach
from ._outputs import Selection
from ._pilot import Pilot
from ._synchronism import OutOfStep, frequency_signals

# The first step after an event, s. Inputs change often and by little, so theirs is longer.
AFTER_EVENT, AFTER_INPUT, SHORTEST = 1e-6, 1e-2, 1e-12


class Controls(NamedTuple):
    """The arguments of `simulate` that are single numbers."""

    start: Any
    rtol: Any
    atol: Any
    max_step: Any
    max_angle: Any


@staged(brief=True)
def _opened(layout: Layout, varied: Any, constant: Any) -> tuple[Any, Any]:
    """Return the opening and the times to reach, and then what says whether the run can start."""
    (steady, initial, changes, inputs, ts, start), (at_rest, controls) = varied, constant
    span, grouped = jnp.concatenate([start[None], ts]), controls.max_angle is not None
    opening, checks = open_run(layout, steady, initial, changes, inputs, span, grouped)
    tolerance = jnp.minimum(controls.rtol, controls.atol)
    started = at_rest & checks.sound.all() & checks.resumable.all() & within_reach(tolerance)
    reached = jnp.where(started, opening.span, start)  # A run that cannot start takes no step.
    return (opening, reached), (started, checks, tolerance)


def finite_unless(ok: Array, tree: Any) -> Any:
    """Return the results of a run; if it failed, as finite constants."""

    def guard(x: Array) -> Array:
        return jnp.where(ok, x, lax.stop_gradient(jnp.nan_to_num(x, posinf=0, neginf=0)))

    return jax.tree.map(guard, tree)


@staged(selective=True)
def _results(static: tuple[Selection, Form], varied: Any, constant: Any) -> tuple[Any, Any]:
    """Return the outputs and what a run leaves; then whether it is sound, and who is online."""
    (selection, form), layout = static, static[0].layout
    (started, checks, tolerance), report, latches, diagnosis = constant
    ok = started & report.ok
    (samples, last), opening = constant_unless(ok, varied)
    dae, steady = form.dae(opening, latches), opening.steady
    y, held = last[: len(steady.y)], jnp.minimum(lax.stop_gradient(opening.span[1:]), report.t)
    collapse = find_collapse(*lax.stop_gradient((dae, report.t, steady.y, y)))
    evidence = diagnosis, *checks[:3], report, tolerance, collapse
    own, watched = jnp.split(samples[1:], [len(selection.saved)], axis=1)
    blocks, signals = selection.blocks(own, held, dae, steady), None
    if form.watching is not None and dae.has_relays:
        others = form.watching.signals
        signals = others.in_order(others.blocks(watched, held, dae, steady))
    t, varying = jnp.where(ok, opening.span[-1], report.t), dae.varying_at(held[-1])
    shed, last = lost_load(layout, steady, y, varying), finite_unless(ok, last)
    memory = remembered(dae, opening, checks, t, last, form.changes)
    blocks, signals, shed, numbers = finite_unless(ok, (blocks, signals, shed, memory[:3]))
    memory, acted = memory._make([*numbers, *memory[3:]]), None
    if memory.relays is not None and dae.guards is not None:
        acted = times_acted(dae.guards.triggers, latches, memory.relays["since"])
    online = take(layout.values.is_online(varying), _machines(layout)[1])
    units = [name.partition(".")[0] for name in _machines(layout)[0]]
    machines = online, lax.stop_gradient(inertia_of(layout, steady, units))
    found = ok, collapse, Outcome(*evidence).cause(), machines, jnp.stack([opening.span[0], t])
    return (blocks, t, memory, shed, acted, signals), found


def relay_namer(changes: Changes) -> tuple[Any, Callable[[Any, Any], str]]:
    """Return a run's relays, and a function that names one of their guards on the host."""
    if changes.protection is None:
        return None, lambda *_: ""
    names = changes.protection.watching.names
    return changes.protection.relays, lambda relays, i: described(relays, names, i)


@lru_cache(maxsize=64)
def _machines(layout: Layout) -> tuple[list[str], Int[np.ndarray, " machines"]]:
    names = frequency_signals(layout, "machine")
    return names, np.array([layout.position[name.partition(".")[0]] for name in names], int)


@compiled_together
def run(
    static: tuple[Selection, Plan],
    steady: SteadyState,
    diagnosis: Diagnosis,
    initial: Replaced | Resumed | None,
    changes: Changes,
    inputs: Series | None,
    ts: Float[Array, " times"],
    controls: Controls,
) -> tuple[Solution, Outcome]:
    """Return the solution of a run, and the evidence of how it ended."""
    selection, plan = static
    layout, varied = selection.layout, (steady, initial, changes, inputs, ts, controls.start)
    (opening, reached), known = _opened(layout, varied, (diagnosis.ok, controls))
    (_, checks, tolerance), form = known, Form.of(layout, changes, initial)
    dae, stop, pilot, names = form.dae(opening), None, None, form.relay_names()
    if form.watching is not None and names is not None:
        plan = plan._replace(saved=plan.saved + form.watching.signals.saved)
    if checks.together is not None:
        stop = OutOfStep(dae, opening.steady.y, controls.max_angle, checks.together)
    if changes.steps or inputs is not None or initial is not None:
        pilot = Pilot(checks.moved, checks.kick, 0.0)
    first: Any = AFTER_EVENT if inputs is None else AFTER_INPUT
    steps: tuple[Any, Any, Any] = first, SHORTEST, controls.max_step
    settings = Settings(controls.rtol, controls.atol, *steps, stop, checks.origin, pilot)
    outputs, (report, _, latches) = integration(plan, Inputs(dae, opening.y0, reached), settings)

    brief = report._replace(step_times=None)
    left, found = _results(
        (selection, form), (outputs, opening), (known, brief, latches, diagnosis)
    )
    (blocks, t, memory, shed, acted, signals), (ok, collapse, cause, machines, span) = left, found
    relays = (dae.guarded.relays, latches) if dae.guarded and names else (None, None)
    online, inertia = machines
    history = History(
        span, dae.varying, memory.agenda, *relays, acted, signals, inertia, layout, names
    )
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
        final=State(t, ok, memory, names_of(layout, names)),
        _cause=cause,
        _protected=(shed, history, changes.sheds or names is not None),
    )
    return solution, Outcome(diagnosis, *checks[:3], brief, tolerance, collapse)
