"""Run a system through its events."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import ArrayLike

from ...common import Patterns, as_floats, check_positive, is_known, raise_unless
from ...dae._plan import Plan
from ...dae._solver import AbstractKvaerno, Kvaerno5
from ...results import Solution, State, check_times
from ..assembly import System
from ._arming import prepared
from ._bus_frequency import LAG
from ._events import AbstractEvent, AbstractRelay
from ._fitting import fitted
from ._inputs import resolve_inputs
from ._opening import resolve_initial
from ._outcome import out_of_reach, warn_of_extrapolation, within_reach
from ._outputs import Selection
from ._programs import Controls, relay_namer, run

TOLERANCE = 5e-7
_MAX_VALUES, _MAX_STEPS = 2**31, 10**8  # They take 16 GB and 0.8 GB.


def _check_size(selection: Selection, samples: int, max_steps: int) -> None:
    outputs = len(selection.directory.places)
    if (values := samples * (outputs + len(selection.saved))) > _MAX_VALUES:
        raise ValueError(
            f"{outputs} outputs at {samples} times need {values / 2**27:.0f} GB, and the limit is "
            f"{_MAX_VALUES // 2**27}. Use fewer times in `ts`, or select fewer outputs, as in "
            "outputs='gen_*.speed'."
        )
    if max_steps > _MAX_STEPS:
        raise ValueError(f"`max_steps` is {max_steps}, and the limit is {_MAX_STEPS:,}.")


def check_system(system: Any, task: str) -> None:
    if not isinstance(system, System):
        raise ValueError(
            f"{task} takes a System, not a {type(system).__name__}. Call `case.build()`."
        )
    system._check_single(task)


def check_options(solver: Any, rtol: Any, atol: Any, **positive: Any) -> None:
    if solver is not None and not isinstance(solver, AbstractKvaerno):
        raise ValueError(
            f"{type(solver).__module__}.{type(solver).__name__} has no mass matrix, so it cannot "
            "solve a grid. Use `jaxgrid.dae.Kvaerno3()`, `Kvaerno4()` or `Kvaerno5()`."
        )
    check_positive(atol=atol, **positive)
    if np.ndim(rtol) or (is_known(rtol) and np.asarray(rtol) != 0):
        check_positive(rtol=rtol)
    for tolerance in (rtol, atol):
        if is_known(tolerance) and not within_reach(float(np.asarray(tolerance))):
            raise out_of_reach(float(np.asarray(tolerance)))


def simulate(
    system: System,
    ts: ArrayLike | Sequence[float],
    events: Sequence[AbstractEvent | AbstractRelay] = (),
    *,
    outputs: Patterns = "*",
    inputs: Mapping[str, ArrayLike] | None = None,
    input_ts: ArrayLike | Sequence[float] | None = None,
    initial: State | Mapping[str, ArrayLike] | None = None,
    frame: str | None = None,
    start: ArrayLike | None = None,
    rtol: ArrayLike = TOLERANCE,
    atol: ArrayLike = TOLERANCE,
    solver: AbstractKvaerno | None = None,
    max_step: ArrayLike = math.inf,
    max_steps: int | None = None,
    max_angle: ArrayLike | None = None,
    throw: bool = True,
    frequency_lag: ArrayLike = LAG,
) -> Solution:
    """Simulate from the steady state at `ts[0]`. It works under `jit`, `vmap`, `grad` and `jvp`.

    Each call solves the power flow and computes the set-points again, so a derivative includes any
    change of the initial operating point.

    Args:
        system: From `Case.build`.
        ts: The times to sample, s. A sample at the time of an event has the value from just before
            it.
        events: A list of events and relays, in any order.
        outputs: Names or patterns of the outputs to keep. The buses' frequencies are measured if
            they are named, as in `"bus_*.frequency"`, or if a relay watches one.
        inputs: Time series to apply, as a dict. Each key is a path that a `Step` could move, and
            has one value for each of `input_ts`. A value holds from its time until the next.
        input_ts: The times of the inputs, s; `ts` by default.
        initial: An earlier run's `final`, to continue that run, including the effects of its past
            events and its pending ones. Alternatively, a dict of initial values, by name in
            `system.unknowns`, that replace those of the steady state.
        frame: A synchronous machine whose rotor is the reference for the reported angles and
            phasors. By default they are in the frame that turns at nominal frequency.
        start: When the run starts, s, if that is before the first sample.
        rtol: Relative tolerance of a step.
        atol: Absolute tolerance of a step. In single precision both must be 3e-6 or more.
        solver: `jaxgrid.dae.Kvaerno5()` by default; or `Kvaerno3()` or `Kvaerno4()`.
        max_step: The longest step, s.
        max_steps: The run fails after this many steps. The default is 20,000, plus 20 for each
            input time.
        max_angle: The run ends, with `lost_synchronism`, once the angles of two machines,
            grid-forming units or sources of one island have moved this far apart, rad.
        throw: If false, a run that fails has `ok` false and a `reason`, holds its last finite state
            and has derivatives of zero, instead of raising an error. The other runs of a batch are
            not affected.
        frequency_lag: The time constant with which a bus's frequency is measured, s.

    Raises:
        ValueError: For bad input, or a system that has no steady state.
        SimulationError: If the solver fails. Under `jit` or `vmap`, JAX wraps the message of a
            failure at run time in its own `JaxRuntimeError`.
    """
    check_system(system, "`simulate`")
    system, events = fitted(system, events, initial)
    layout, times = system._layout, check_times(ts)
    first = np.asarray(ts)[0] if is_known(ts) else times[0]
    given, t0 = resolve_initial(layout, initial), first if start is None else start
    earliest: Any = t0
    if isinstance(initial, State):
        if start is not None:
            raise ValueError("A run continues from the time of `initial`, so leave `start` out.")
        t0, earliest = initial.t, -math.inf  # The run itself checks its times against that.
    elif is_known(t0, first) and not -math.inf < np.asarray(t0) <= first:
        raise ValueError(f"The run starts at {t0} s, so `ts` cannot start at {first} s.")
    changes, selection = prepared(system, events, earliest, initial, outputs, frame, frequency_lag)
    driven = None
    if inputs is not None and inputs != {}:
        rows = ts if input_ts is None else input_ts
        driven = resolve_inputs(layout, inputs, rows, changes, earliest)
    if max_steps is None:
        max_steps = 20_000 + (0 if driven is None else 20 * len(driven.ts))
    check_options(solver, rtol, atol, max_step=max_step, max_steps=max_steps, max_angle=max_angle)
    _check_size(selection, len(times), max_steps)

    steady, diagnosis = system._steady_state()
    if throw and is_known(diagnosis) and not diagnosis.ok:
        raise jax.tree.map(np.asarray, diagnosis).explain(layout)
    controls = Controls(*jax.tree.map(as_floats, (t0, rtol, atol, max_step, max_angle)))
    plan = Plan(solver or Kvaerno5(), int(max_steps), selection.saved)
    solution, outcome = run(
        (selection, plan), steady, diagnosis, given, changes, driven, times, controls
    )
    warn_of_extrapolation(layout, solution)
    if not throw:
        return solution
    relays, name = relay_namer(changes)

    def explain(evidence: Any) -> Exception:
        return evidence[0].explain(layout, partial(name, evidence[1]))

    return raise_unless(solution.ok, (outcome, relays), explain, solution)
