"""The loop of `diffrax.diffeqsolve`, arranged so that no member of a batch waits for another.

Each pass of the loop is a *round*. It begins a new step for the members whose last one has been
judged, works on everyone's stages, and then lets diffrax judge the steps that are solved. The
factors and the record change outside diffrax's part, which would otherwise copy them each time.
"""

from typing import Any, ClassVar, NamedTuple

import diffrax
import equinox as eqx
import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from ..compiling import on_cpu
from ._control import Control, StepControl
from ._guards import added, latched
from ._indexing import take
from ._kernel import in_kernel
from ._plan import Ending, Plan, Report, Settings, Warm
from ._problem import AbstractDAE, AbstractFactors, Flag, Vector
from ._record import Record, Taken
from ._refinement import Refinement
from ._renewal import select
from ._replay import Inputs, Outputs
from ._solver import AbstractKvaerno, Carried, DAETerm, estimate_error
from ._stages import Progress, begin_stages, solve_stages, work_on_stages
from ._step import Step
from ._watch import Watch, Watched


class Work(NamedTuple):
    """What the rounds pass on.

    Attributes:
        carried: As the last accepted step left it.
        progress: That of the step in hand. A CPU has none, since its round is a whole step.
    """

    factors: AbstractFactors
    carried: Carried
    progress: Progress | None
    record: Record
    watch: Watch | None


def _whole(y: Vector, watch: Watch | None) -> Vector:
    return y if watch is None else jnp.append(y, watch.extra())


class _Worked(diffrax.AbstractAdaptiveSolver[Any]):
    """A Kvaerno method whose state is the end and the error of a step that a round has solved."""

    term_structure: ClassVar = diffrax.AbstractTerm
    interpolation_cls: ClassVar[Any] = diffrax.LocalLinearInterpolation
    method: AbstractKvaerno

    def order(self, terms: Any) -> int:
        return self.method.order(terms)

    def func(self, terms: Any, t0: Any, y0: Vector, args: Any) -> Vector:
        return self.method.func(terms, t0, y0, args)

    def init(self, terms: Any, t0: Any, t1: Any, y0: Vector, args: Any) -> tuple[Vector, Vector]:
        return y0, y0

    def step(self, terms: Any, t0: Any, t1: Any, y0: Vector, args: Any, state: Any, _: Any) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        y1, error = state
        return y1, error, {"y0": y0, "y1": y1}, (y0, y0), diffrax.RESULTS.successful


class _Rounds(diffrax.AbstractAdjoint):
    """With guards, it is this and not the `control` that asks whether to `stop`."""

    term: DAETerm
    control: StepControl
    stop: Any
    extra: Vector
    ts: Float[Array, " times"]
    refinement: Refinement | None
    table: Taken | None
    warm: tuple[AbstractFactors, Carried] | None
    plan: Plan = eqx.field(static=True)

    def _share(self, control: Control) -> Any:
        if self.refinement is None or control.motion is None:
            return None
        return self.refinement.share(control.motion, control.end.since(control.start))

    def _weights(self, control: Control, y: Vector) -> Vector:
        share = self._share(control)
        return self.term.weights(y) if share is None else self.term.weights(y) / share

    def _blank(self, control: Control, y0: Vector) -> Work:
        plan = self.plan
        watch = self.term.dae.guards and Watch.start(self.term.dae, self.extra)
        whole = _whole(y0, watch)
        record = Record.empty(self.ts, whole, len(plan.saved), plan.max_steps, plan.stride)
        if watch is not None and plan.stride is not None:
            record = record._replace(lengths=jnp.zeros(plan.max_steps))
        solver = self.warm or plan.solver.blank(self.term, self.ts[0], y0)
        work = Work(*solver, None, record._replace(taken=self.table), watch)
        if on_cpu():
            return work
        progress = self._begin(work.carried, watch, control, y0, jnp.array(False))[1]
        return work._replace(progress=progress)

    def _begin(
        self, carried: Carried, watch: Watch | None, control: Control, y: Vector, wanted: Flag
    ) -> tuple[Step, Progress]:
        h, term = (
            control.end.since(control.start),
            latched(self.term, watch and watch.timers.latches),
        )
        step = self.plan.solver.begin(term, control.piece, control.start.t, h, y, carried)
        return step, begin_stages(
            step, self._weights(control, y), carried.slope, carried.rhs, carried.cache, wanted
        )

    def _interrupted(self, state: Any, watch: Watch, y: Vector, seen: Watched) -> Any:
        """Return diffrax's state after an accepted step, which may end early and at `y`."""
        guards: Any = self.term.dae.guards
        control, codes = state.controller_state, diffrax.RESULTS
        control = select(
            seen.cut, self.control.resumed(control, seen.end, guards.first_step), control
        )
        y, stops = jnp.where(seen.cut, y, state.y), watch.chatter(guards.triggers)
        if self.stop is not None:
            stops |= latched(self.stop, watch.timers.latches.after(True))(seen.end.t, y)
        result = codes.where(self.control.exhausted(control), codes.max_steps_reached, state.result)
        result = codes.where(stops, codes.event_occurred, result)
        return eqx.tree_at(
            lambda s: (s.y, s.tprev, s.tnext, s.controller_state, s.result),
            state,
            (y, control.start.t, control.end.t, control, result),
        )

    def _round(self, judge: Any, state: Any, work: Work, wanted: Flag) -> tuple[Any, Work]:
        control: Control = state.controller_state
        guards, before = self.term.dae.guards, work.watch
        if before is not None:
            before = in_kernel(Watch.before, before, self.term.dae, control, wanted)
        step, progress = in_kernel(self._begin, work.carried, before, control, state.y, wanted)
        weights = self._weights(control, state.y)
        if work.progress is None:
            factors, progress = solve_stages(step, weights, work.factors, progress)
        else:
            progress = select(work.progress.newton.search.running, work.progress, progress)
            factors, progress = work_on_stages(step, weights, work.factors, progress)
        step, solved = progress.of(step), wanted & ~progress.newton.search.running

        def finish(state: Any) -> Any:
            error, share = estimate_error(step, factors, progress, weights), self._share(control)
            error = jnp.where(solved, error if share is None else error / share, -1)
            K, watch, seen = progress.K, before, None
            state = judge(eqx.tree_at(lambda s: s.solver_state, state, (step.end(K), error)))
            # diffrax's own end of the next step goes unused, and is long to compile.
            state = eqx.tree_at(lambda s: s.tnext, state, state.controller_state.end.t)
            accepted = solved & state.controller_state.accepted
            # After a rejection the factors are not those that the last accepted step left.
            old = work.carried._replace(cache=work.carried.cache._replace(h=-jnp.ones(())))
            carried = select(accepted, Carried.after(progress, control.piece), old)
            if guards is not None and watch is not None:
                watch, seen = watch.after(guards, step, K, control, accepted)
                cut = self._interrupted(state, watch, step.at(K, seen.share), seen)
                state = select(accepted, cut, state)
                carried = carried._replace(piece=jnp.where(seen.cut, -1, carried.piece))
            curve = step.sampled(K, self.plan.saved, seen and seen.filtered)
            return state, accepted, curve, carried, watch, seen and (seen.cut, seen.end)

        taken = Taken(_whole(state.y, before), step.restart, step.free, progress.K)
        state, accepted, curve, carried, watch, cut = in_kernel(finish, state)
        record = work.record.add(
            accepted, control, curve, taken, _whole(state.y, watch), self.ts, self.plan.stride, cut
        )
        return state, Work(factors, carried, None if on_cpu() else progress, record, watch)

    def loop(
        self, *, throw: Any, passed_solver_state: Any, passed_controller_state: Any, **rest: Any
    ) -> Any:  # pyright: ignore[reportIncompatibleMethodOverride]
        works = []

        def rounds(unfinished: Any, judge: Any, state: Any, **_: Any) -> Any:
            state, work = lax.while_loop(
                lambda both: eqxi.unvmap_any(unfinished(both[0])),
                lambda both: self._round(judge, *both, unfinished(both[0])),
                (state, self._blank(state.controller_state, state.y)),
            )
            works.append(work)
            return state

        state, _ = self._loop(**rest, inner_while_loop=None, outer_while_loop=rounds)
        return state, {"work": works[0]}


def cold_start(plan: Plan, dae: AbstractDAE, y0: Vector) -> Warm:
    """Return what a solve starts from when none has gone before it."""
    zero, y0 = jnp.zeros(()), y0[: len(y0) - added(dae.guards)]
    factors, carried = plan.solver.blank(DAETerm(dae, zero, zero), zero, y0)
    return Warm(jax.tree.leaves((factors, carried)), zero + jnp.inf, jnp.array(True))


def _resumed(plan: Plan, term: DAETerm, t: Array, y0: Vector, warm: Warm, restart: Any) -> Any:
    blank = plan.solver.blank(term, t, y0)
    factors, carried = jax.tree.structure(blank).unflatten(warm.arrays)
    kept = carried.cache.kept._replace(
        factorisations=jnp.zeros((), int), iterations=jnp.zeros((), int)
    )
    piece, cache = jnp.where(restart, -1, carried.piece), carried.cache._replace(kept=kept)
    return factors, carried._replace(piece=piece, cache=cache)


def solve(
    plan: Plan,
    inputs: Inputs,
    settings: Settings,
    refinement: Refinement | None = None,
    table: Taken | None = None,
) -> tuple[Outputs, Ending, Work, Any]:
    """Run from `ts[0]`. Samples that are not reached hold the last state.

    It also returns the last `Work`, whose record has the first steps in `table`, and `Motion`.
    """
    (dae, whole, ts), (rtol, atol, *limits, stop, _, _, warm) = inputs, settings
    y0, extra = jnp.split(whole, [len(whole) - added(dae.guards)])
    limits = (*limits, stop if dae.guards is None else None)
    control: Any = StepControl  # Type checkers take its abstract `norm` for a field.
    control = control(
        rtol, atol, dae.breaks, ts[-1], plan.max_steps, *limits, refinement, warm is not None
    )
    term, h, resumed = DAETerm(dae, rtol, atol), settings.first_step, None
    if warm is not None:
        # A derivative needs a restart, since its own equations may have changed.
        resumed = _resumed(plan, term, ts[0], y0, warm, warm.changed | (refinement is not None))
        h = warm.step
    solution: Any = diffrax.diffeqsolve(
        term,
        _Worked(plan.solver),
        ts[0],
        ts[-1],
        None,
        y0,
        saveat=diffrax.SaveAt(t1=True, controller_state=True),
        stepsize_controller=control,
        adjoint=_Rounds(term, control, stop, extra, ts, refinement, table, resumed, plan),
        max_steps=None,
        throw=False,
        controller_state=control.first(ts[0], y0, h),
    )
    work, last, codes = solution.stats["work"], solution.controller_state, diffrax.RESULTS
    (factors, carried, _, record, watch), latches = work, None
    y = _whole(solution.ys[0], watch)
    reached = jnp.arange(len(ts)) < record.sampled
    samples = jnp.where(reached[:, None], record.samples, take(y, np.asarray(plan.saved, int)))
    report = Report(
        ok=solution.result == codes.successful,
        exhausted=solution.result == codes.max_steps_reached,
        stopped=solution.result == codes.event_occurred,
        t=last.start.t,
        worst=last.worst,
        step_times=jnp.where(
            jnp.arange(plan.max_steps + 1) < last.steps, record.times, last.start.t
        ),
        steps=last.steps,
        rejected=last.rejected,
        factorisations=carried.cache.kept.factorisations,
        iterations=carried.cache.kept.iterations,
    )
    if watch is not None and dae.guards is not None:
        latches = watch.timers.latches._replace(cache=None)
        fatal = dae.guards.triggers.fatal & jnp.isfinite(latches.acted)
        chatter = jnp.append(False, fatal).argmax() - 1
        report = report._replace(stopped=report.stopped & (chatter < 0), chatter=chatter)
    warm = warm and Warm(jax.tree.leaves((factors, carried)), last.wish, jnp.array(False))
    return Outputs(samples, y), Ending(report, warm, latches), work, last.motion
