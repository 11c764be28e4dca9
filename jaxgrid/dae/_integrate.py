"""Integrate a DAE with `diffrax.diffeqsolve`, differentiably in forward and reverse mode."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from ..common import is_known
from ..compiling import Derivative, first_order_only, staged, zero_tangent
from ._guards import added
from ._kernel import in_turn
from ._loop import solve
from ._plan import Ending, Plan, Report, Settings
from ._problem import DAE, AbstractDAE, Flag, Scalar, Vector
from ._recording import (
    Nudge,
    holds_all,
    recorded,
    replay,
    room_for_batch,
    with_longer_table,
    without_table,
)
from ._replay import Inputs, Outputs
from ._sensitivity import forward, forward_tangent, reverse, reverse_tangent, transposable
from ._shifts import times_acted
from ._solver import AbstractKvaerno, Kvaerno5
from ._triggered import Guards, Triggered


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
    guards: Guards | None = None,
) -> tuple[Float[Array, "times saved"], Report]:
    """Solve a DAE from `ts[0]` and sample it at `ts`.

    Forward- and reverse-mode derivatives work with respect to `dae`, its breaks, `y0` and `ts`. So
    do second derivatives, unless `f` or `stop` closes over a traced value. A solve that fails holds
    its last state, and its derivatives are zero.

    Args:
        dae: The equations. A sample at the time of a break has the value from just before it.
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
            each step. Once it returns true, the solve ends, and is not `ok`.
        guards: Events that the state triggers. Derivatives include the shifts of their times.
    """
    plan = Plan(solver or Kvaerno5(), max_steps, tuple(range(len(y0))) if saved is None else saved)
    y0, ts, n = jnp.asarray(y0, float), jnp.asarray(ts, float), len(y0)
    if guards is not None:
        if not isinstance(dae, DAE):
            raise ValueError(f"`guards` need a `DAE`, not a {type(dae).__name__}.")
        dae = Triggered(dae, guards, ts[0], y0)
    inputs = jax.tree.map(jnp.asarray, Inputs(dae, jnp.pad(y0, (0, added(dae.guards))), ts))
    numbers = (jnp.asarray(x, float) for x in (rtol, atol, first_step, min_step, max_step))
    settings = lax.stop_gradient(Settings._make([*numbers, stop, y0, Nudge(), None]))
    if _closes_over_tracers(inputs, stop):
        outputs, ending = _integrate(plan, inputs, settings)
    else:
        outputs, ending = integration(plan, inputs, settings)
    report = ending.report
    if isinstance(dae, Triggered) and guards is not None and ending.latches is not None:
        acted = times_acted(dae.table.triggers, ending.latches, outputs.last[n:-1])
        acted = acted.reshape(-1, dae.count)[:-1] if guards.repeats else acted
        chatter: Any = report.chatter
        chatter = jnp.where(chatter < 0, -1, chatter % dae.count)
        report = report._replace(acted=acted, chatter=chatter)
    return outputs.samples, report


def _closes_over_tracers(inputs: Inputs, stop: Any) -> bool:
    def evaluate(inputs: Inputs, stop: Any) -> Any:
        (dae, y, ts), piece = inputs, jnp.zeros((), int)
        y, equations = y[: len(y) - added(dae.guards)], dae.equations(piece)
        watched = dae.guards and dae.guards.signals(equations, ts[:1], y[None], y[None, :0])
        return equations.rhs(ts[0], y), watched, stop and stop(ts[0], y)

    return not is_known(jax.make_jaxpr(evaluate)(inputs, stop).consts)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _integrate(plan: Plan, inputs: Inputs, settings: Settings) -> tuple[Outputs, Ending]:
    """Solve where JAX has to see inside, which allows first derivatives only."""
    return in_turn(lambda *args: solve(plan, *args)[:2], inputs, settings)


@_integrate.defjvp
def _integrate_jvp(plan: Plan, primals: Any, tangents: Any) -> Any:
    inputs, settings = first_order_only(primals)
    (outputs, ending), record = recorded(plan._replace(room=0), inputs, settings)
    d_inputs = eqx.filter(tangents[0], jax.tree.map(eqx.is_inexact_array, inputs))
    taken = replay(plan, *first_order_only((inputs, settings, record)))
    return (outputs, ending), (transposable(taken, d_inputs), jax.tree.map(zero_tangent, ending))


def _on_replay(sweep: Callable[..., Any], retakes: bool = True) -> Callable[..., Any]:
    def function(plan: Plan, inputs: Inputs, settings: Settings, record: Any, *seeds: Any) -> Any:
        record = record if retakes else record._replace(checkpoints=None)
        return sweep(replay(plan, inputs, settings, record), *seeds)

    return function


@staged(
    in_turn=True,
    derivative=Derivative(
        recorded,
        *map(_on_replay, (forward, reverse, forward_tangent, reverse_tangent)),
        fuller=with_longer_table,
        suffices=holds_all,
        quick_reverse=_on_replay(reverse, retakes=False),
        largest_batch=room_for_batch,
        lean=without_table,
    ),
)
def integration(plan: Plan, inputs: Inputs, settings: Settings) -> tuple[Outputs, Ending]:
    """Return the results of `integrate` and more, for a DAE that closes over no traced value."""
    return _integrate(plan, inputs, settings)
