"""A grid under sampled control, as two pure functions."""

import math
from collections.abc import Mapping, Sequence, Sized
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from ...common import (
    Patterns,
    as_floats,
    as_patterns,
    constant_unless,
    is_known,
    is_pattern,
    numpy_for,
    select,
)
from ...compiling import jit
from ...dae._guards import Latches
from ...dae._indexing import take
from ...dae._integrate import integration
from ...dae._loop import cold_start
from ...dae._plan import Plan, Settings, Warm
from ...dae._replay import Inputs
from ...dae._solver import AbstractKvaerno, Kvaerno5
from ...results import REASONS, Cause, State, first_cause
from ..assembly import Diagnosis, Layout, SteadyState, System, faultable, names_of
from ._arming import prepared
from ._bus_frequency import LAG
from ._changes import Changes
from ._events import AbstractEvent, AbstractRelay, varying_position
from ._fitting import fitted
from ._opening import Checks, Form, Opening, open_run, remembered, resolve_initial
from ._outcome import Outcome, find_collapse
from ._outputs import Selection, choose
from ._pilot import NUDGE, SMALL, Pilot, size_of
from ._programs import AFTER_EVENT, AFTER_INPUT, SHORTEST, Controls, finite_unless
from ._schedule import GridDAE, rounding
from ._simulate import TOLERANCE, check_options, check_system
from ._synchronism import OutOfStep

_STRIDE = 64  # Steps between checkpoints. A `scan` keeps those of every period.


class _Shape(NamedTuple):
    """What shapes a stepper's compiled functions."""

    selection: Selection
    plan: Plan
    targets: tuple[int, ...]


class StepperState(eqx.Module):
    """The state between two periods of a `Stepper`. Its arrays keep their shapes at every step.

    Attributes:
        t: The time, s.
        ok: False once a period has failed. The state then stays as it is, with derivatives of zero.
    """

    t: Float[Array, "*batch"]
    ok: Bool[Array, "*batch"]
    _cause: Int[Array, "*batch"]
    _periods: Int[Array, "*batch"]
    _y: Float[Array, "*batch unknowns"]
    _actions: Float[Array, "*batch actions"]
    _warm: Warm
    _latches: Latches | None
    _opening: Opening
    _checks: Checks
    _controls: Controls
    _dt: Float[Array, "*batch"]
    _shape: _Shape = eqx.field(static=True)
    _form: Form = eqx.field(static=True)

    def _dae(self) -> GridDAE:
        dae, targets = (
            self._form.dae(self._opening, self._latches),
            np.array(self._shape.targets, int),
        )
        return replace(dae, varying=dae.varying.at[targets].add(self._actions, unique_indices=True))

    @property
    def lost_synchronism(self) -> Bool[Array, "*batch"]:
        """Whether it ended by passing the stepper's `max_angle`."""
        return self._cause == Cause.LOST_SYNCHRONISM

    @property
    def reason(self) -> Any:
        """Why it is not `ok`, in words, or an empty string. A batch has an array of them."""
        if not is_known(self.ok):
            raise ValueError("Read a state's `reason` outside `jit` and `vmap`.")
        return np.array([REASONS[cause] for cause in Cause], object)[np.asarray(self._cause)]

    @property
    def final(self) -> State:
        """This state as a `State`, to save or to continue from, with the last actions held."""
        function: Any = _final
        for _ in range(np.ndim(self.t)):
            function = jax.vmap(function)
        return function(self)

    def __repr__(self) -> str:
        if not eqx.is_array(self.t) or not is_known(self) or np.ndim(self.t):
            return "StepperState()"
        return f"StepperState(at {float(self.t):g} s, {'ok' if self.ok else 'NOT ok'})"


@partial(jit, brief=True)
def _final(state: StepperState) -> State:
    dae, checks = state._dae(), state._checks
    memory = remembered(dae, state._opening, checks, state.t, state._y, state._form.changes)
    memory = memory._replace(quiet=memory.quiet | bool(state._shape.targets))
    return State(state.t, state.ok, memory, names_of(dae.layout, state._form.relay_names()))


def _seen(state: StepperState) -> dict[str, Array]:
    selection, steady = state._shape.selection, state._opening.steady
    y, dae, steady = constant_unless(state.ok, (state._y, state._dae(), steady))
    sample = take(y, np.array(selection.saved))[None]
    blocks = finite_unless(state.ok, selection.blocks(sample, state.t[None], dae, steady))
    return {name: blocks[i][row, 0] for name, (i, row) in selection.directory.places.items()}


@partial(jit, static_argnums=0, brief=True)
def _reset(
    shape: _Shape,
    steady: SteadyState,
    diagnosis: Diagnosis,
    initial: Any,
    changes: Changes,
    controls: Controls,
    dt: Float[Array, ""],
) -> tuple[StepperState, dict[str, Array], Outcome]:
    layout, t0 = shape.selection.layout, controls.start
    # An event that only rounding puts before a period's end is meant to come after it.
    at, start, period = lax.stop_gradient((changes.at, t0, dt))
    late = start + jnp.round((at - start) / period) * period - at
    changes = replace(changes, at=changes.at + jnp.where(abs(late) <= rounding(at), late, 0))
    grouped = controls.max_angle is not None
    opening, checks = open_run(layout, steady, initial, changes, None, t0[None], grouped)
    form = Form.of(layout, changes, initial)
    dae = replace(form.dae(opening), tables=None)
    tolerance = jnp.minimum(controls.rtol, controls.atol)
    outcome = Outcome(diagnosis, *checks[:3], None, tolerance, None)
    ok = outcome.cause() == Cause.NONE
    state = StepperState(
        t0,
        ok,
        outcome.cause(),
        jnp.zeros((), int),
        finite_unless(ok, opening.y0),
        jnp.zeros(len(shape.targets)),
        cold_start(shape.plan, dae, opening.y0),
        dae.latches,
        constant_unless(ok, opening._replace(arrays=dae.arrays())),
        checks,
        controls,
        dt,
        shape,
        form,
    )
    return state, _seen(state), outcome


@jit
def _step(
    old: StepperState, places: Int[ArrayLike, " given"], values: Float[Array, " given"]
) -> tuple[StepperState, dict[str, Array]]:
    (_, plan, targets), controls, checks = old._shape, old._controls, old._checks
    going = old.ok & jnp.isfinite(values).all()
    actions = jnp.where(going, old._actions.at[places].set(values), old._actions)
    dae, moves = replace(old, _actions=actions)._dae(), lax.stop_gradient(actions - old._actions)
    end = jnp.where(going, controls.start + (old._periods + 1) * old._dt, old.t)

    changed, targets = old._warm.changed | jnp.any(moves != 0), np.array(targets, int)
    length = jnp.where(changed, jnp.minimum(old._warm.step, AFTER_INPUT), old._warm.step)
    size = size_of(dae.varying[targets])
    push = jnp.zeros_like(dae.varying).at[targets].set(NUDGE * size * (abs(moves) < SMALL * size))
    stop = None
    if checks.together is not None:
        stop = OutOfStep(dae, old._opening.steady.y, controls.max_angle, checks.together)
    steps: Any = AFTER_EVENT, SHORTEST, controls.max_step
    settings = Settings(
        controls.rtol,
        controls.atol,
        *steps,
        stop=stop,
        origin=checks.origin,
        pilot=Pilot(True, checks.kick * (old._periods == 0), push),
        warm=Warm(old._warm.arrays, length, changed),
    )
    inputs = Inputs(dae, old._y, jnp.stack([old.t, end]))
    (_, y), (report, warm, latches) = integration(plan, inputs, settings)

    first = old._opening.steady.y
    collapse = find_collapse(*lax.stop_gradient((dae, report.t, first, y[: len(first)])))
    causes = {Cause.EVENTS: ~going} | Outcome.of_solver(report, collapse)
    ok, cause = going & report.ok, jnp.where(old.ok, first_cause(causes), old._cause)
    t, y = jnp.where(ok, end, report.t), finite_unless(ok, y)
    new = replace(old, t=t, ok=ok, _cause=cause, _periods=old._periods + 1, _actions=actions)
    new = replace(new, _y=y, _warm=warm, _latches=latches)
    return new, _seen(new)


class Stepper:
    """Simulate a system one sampling period at a time, holding the actions during each period.

    `reset` and `step` are pure, and work under `jit`, `lax.scan`, `vmap` and `grad`. The solver
    reuses its step size and its factorised Jacobian from one period to the next. To differentiate
    with respect to a parameter of the system, create the stepper inside the function that you
    differentiate.

    Args:
        system: From `Case.build`.
        dt: The period, s.
        actions: Paths or patterns of what a `Step` could move, such as `"gen_*.v_ref"`.
        observations: Names or patterns of outputs.
        max_steps: A period fails after this many of the solver's steps.
        rtol: As in `simulate`, and so are `atol`, `solver`, `frame`, `max_step`, `max_angle` and
            `frequency_lag`.

    Attributes:
        actions: The full paths that match the given patterns. `observations` has the matching
            outputs.
    """

    def __init__(
        self,
        system: System,
        dt: ArrayLike,
        actions: Patterns = (),
        observations: Patterns = "*",
        *,
        frame: str | None = None,
        rtol: ArrayLike = TOLERANCE,
        atol: ArrayLike = TOLERANCE,
        solver: AbstractKvaerno | None = None,
        max_step: ArrayLike = math.inf,
        max_steps: int = 1000,
        max_angle: ArrayLike | None = None,
        frequency_lag: ArrayLike = LAG,
    ) -> None:
        check_system(system, "A `Stepper`")
        limits = {"max_step": max_step, "max_steps": max_steps, "max_angle": max_angle}
        check_options(solver, rtol, atol, dt=dt, **limits)
        if is_known(dt) and not np.isfinite(dt):
            raise ValueError(f"`dt` is {dt}, but must be finite.")
        layout, self.system, self.dt = system._layout, system, dt
        patterns = () if isinstance(actions, Sized) and not len(actions) else as_patterns(actions)
        self.actions = tuple(dict.fromkeys(path for x in patterns for path in system._paths(x)))
        self._patterns = as_patterns(observations)
        self._plan = Plan(solver or Kvaerno5(), int(max_steps), (0,), _STRIDE, room=0)
        self._numbers, self._lag = (rtol, atol, max_step, max_angle), frequency_lag
        self._frame = frame
        self._shapes: dict[Layout, _Shape] = {}
        self._shape = self._shape_for(layout)
        self.observations = tuple(self._shape.selection.directory.places)

    def _shape_for(self, layout: Layout) -> _Shape:
        """Take the system's layout, or the one that it has in a run with a `LineFault`."""
        if layout not in self._shapes:
            selection = choose(layout, self._patterns, self._frame)
            targets = tuple(varying_position(layout, x) for x in self.actions)
            self._shapes[layout] = _Shape(selection, self._plan, targets)
        return self._shapes[layout]

    def _made(self, state: Any) -> bool:
        if not isinstance(state, StepperState):
            return False
        if state._shape == self._shape:
            return True
        return state._shape == self._shape_for(faultable(self.system._layout)[0])

    def reset(
        self,
        events: Sequence[AbstractEvent | AbstractRelay] = (),
        *,
        initial: State | Mapping[str, ArrayLike] | None = None,
    ) -> tuple[StepperState, dict[str, Array]]:
        """Return the state at 0 s, and the observations there by name.

        Args:
            events: A list of events and relays. Each acts at its own time, even in the middle of a
                period.
            initial: As in `simulate`. With a `State`, the run starts at that state's time.

        Raises:
            ValueError: For bad input. If the bad value is traced, as under `jit`, the state is not
                `ok` instead.
        """
        system, events = fitted(self.system, events, initial)
        layout, resumes = system._layout, isinstance(initial, State)
        given, t0 = resolve_initial(layout, initial), -math.inf if resumes else 0.0
        changes, _ = prepared(system, events, t0, initial, self._patterns, None, self._lag)
        numbers = initial.t if isinstance(initial, State) else 0.0, *self._numbers
        controls, dt = Controls(*jax.tree.map(as_floats, numbers)), as_floats(self.dt)
        start = system._steady_state()
        state, seen, outcome = _reset(self._shape_for(layout), *start, given, changes, controls, dt)
        if is_known(outcome) and not state.ok:
            raise jax.tree.map(np.asarray, outcome).explain(layout)
        return state, seen

    def step(
        self, state: StepperState, actions: Mapping[str, ArrayLike] | None = None
    ) -> tuple[StepperState, dict[str, Array]]:
        """Return the state one period later, and the observations there by name.

        Args:
            state: From `reset` or `step`.
            actions: Offsets from the starting values, by path. A pattern takes one value for all
                its matches, or one for each. An action that is left out keeps its last value.
        """
        if not self._made(state):
            raise ValueError("Give `step` a state from this stepper's `reset` or `step`.")
        if np.ndim(state.t):
            raise ValueError("`step` takes one state, not a batch. Map it with `jax.vmap`.")
        if not isinstance(actions := {} if actions is None else actions, Mapping):
            raise ValueError("Give `actions` as a dict, such as {'gen_1_1.v_ref': 0.01}.")
        xp, place = numpy_for(dict(actions)), {path: i for i, path in enumerate(self.actions)}
        last, values = {}, [xp.zeros(0)]
        for key, value in actions.items():
            paths = select(key, place, "action of this stepper")
            if np.shape(value) not in ((), (len(paths),) * is_pattern(key)):
                raise ValueError(
                    f"The action {key!r} has shape {np.shape(value)}, but stands for {len(paths)}."
                )
            if is_known(value) and not np.isfinite(value).all():
                raise ValueError(f"The action {key!r} is {value}, but must be finite.")
            last |= {place[path]: sum(map(len, values)) + i for i, path in enumerate(paths)}
            values.append(xp.broadcast_to(xp.asarray(value, float), len(paths)))
        places, rows = np.array([*last], int), np.array([*last.values()], int)
        return _step(state, places, xp.concatenate(values)[rows])

    def __repr__(self) -> str:
        return f"Stepper({len(self.actions)} actions, {len(self.observations)} observations)"
