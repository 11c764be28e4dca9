"""The loop of `diffrax.diffeqsolve`, arranged so that no member of a batch waits for another.

Each pass of the loop is a *round*. It begins a new step for the members whose last one has been
judged, works on everyone's stages, and then lets diffrax judge the steps that are solved. The
factors and the record change outside diffrax's part, which would otherwise copy them each time.
"""

from typing import Any, ClassVar, NamedTuple

import diffrax
import equinox as eqx
import equinox.internal as eqxi
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from ..compiling import on_cpu
from ._control import Control, StepControl
from ._indexing import take
from ._kernel import in_kernel
from ._newton import Kept
from ._problem import AbstractFactors, Flag, Vector
from ._record import Record, Taken
from ._renewal import select
from ._solver import AbstractKvaerno, Carried, DAETerm, estimate_error
from ._stages import Progress, begin_stages, solve_stages, work_on_stages
from ._step import Step


class Plan(NamedTuple):
    """The choices that shape the compiled program.

    Attributes:
        saved: Positions of the sampled unknowns.
        stride: Steps between checkpoints, if any are kept.
        room: For how many steps the stages are kept.
    """

    solver: AbstractKvaerno
    max_steps: int
    saved: tuple[int, ...]
    stride: int | None = None
    room: int = 0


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
    term: DAETerm
    ts: Float[Array, " times"]
    plan: Plan = eqx.field(static=True)

    def _blank(self, control: Control, y0: Vector) -> Work:
        plan = self.plan
        record = Record.empty(self.ts, y0, len(plan.saved), plan.max_steps, plan.stride)
        if plan.room:
            record = record._replace(
                taken=Taken.table(plan.room, plan.solver.tableau.stages, len(y0))
            )
        work = Work(*plan.solver.blank(self.term, self.ts[0], y0), None, record)
        if on_cpu():
            return work
        return work._replace(progress=self._begin(work.carried, control, y0, jnp.array(False))[1])

    def _begin(
        self, carried: Carried, control: Control, y: Vector, wanted: Flag
    ) -> tuple[Step, Progress]:
        h = control.end.since(control.start)
        step = self.plan.solver.begin(self.term, control.piece, control.start.t, h, y, carried)
        return step, begin_stages(
            step, self.term.weights(y), carried.slope, carried.rhs, carried.cache, wanted
        )

    def _round(self, judge: Any, state: Any, work: Work, wanted: Flag) -> tuple[Any, Work]:
        control: Control = state.controller_state
        step, progress = in_kernel(self._begin, work.carried, control, state.y, wanted)
        weights = self.term.weights(state.y)
        if work.progress is None:
            factors, progress = solve_stages(step, weights, work.factors, progress)
        else:
            progress = select(work.progress.newton.search.running, work.progress, progress)
            factors, progress = work_on_stages(step, weights, work.factors, progress)
        step, solved = progress.of(step), wanted & ~progress.newton.search.running

        def finish(state: Any) -> Any:
            error = jnp.where(solved, estimate_error(step, factors, progress, weights), -1)
            y1, curve = (
                step.end(progress.K),
                step.curve(progress.K, np.asarray(self.plan.saved, int)),
            )
            state = judge(eqx.tree_at(lambda s: s.solver_state, state, (y1, error)))
            # diffrax's own end of the next step goes unused, and is long to compile.
            state = eqx.tree_at(lambda s: s.tnext, state, state.controller_state.end.t)
            accepted = solved & state.controller_state.accepted
            # After a rejection the factors are not those that the last accepted step left.
            old = work.carried._replace(cache=work.carried.cache._replace(h=-jnp.ones(())))
            carried = select(accepted, Carried.after(progress, control.piece), old)
            return state, accepted, curve, carried

        taken = Taken(state.y, step.restart, step.free, progress.K)
        state, accepted, curve, carried = in_kernel(finish, state)
        record = work.record.add(
            accepted, control, curve, taken, state.y, self.ts, self.plan.stride
        )
        return state, Work(factors, carried, None if on_cpu() else progress, record)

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
        return state, {"record": works[0].record, "kept": works[0].carried.cache.kept}


def solve(
    plan: Plan, term: DAETerm, control: StepControl, y0: Vector, ts: Float[Array, " times"]
) -> tuple[Record, Kept, Control, Vector, diffrax.RESULTS]:
    """Run from `ts[0]`. Samples that are not reached hold the last state."""
    solution: Any = diffrax.diffeqsolve(
        term,
        _Worked(plan.solver),
        ts[0],
        ts[-1],
        None,
        y0,
        saveat=diffrax.SaveAt(t1=True, controller_state=True),
        stepsize_controller=control,
        adjoint=_Rounds(term, ts, plan),
        max_steps=None,
        throw=False,
        controller_state=control.first(ts[0]),
    )
    record, last = solution.stats["record"], solution.controller_state
    reached, held = (
        jnp.arange(len(ts)) < record.sampled,
        take(solution.ys[0], np.asarray(plan.saved, int)),
    )
    record = record._replace(
        samples=jnp.where(reached[:, None], record.samples, held),
        times=jnp.where(jnp.arange(plan.max_steps + 1) < last.steps, record.times, last.start.t),
    )
    return record, solution.stats["kept"], last, solution.ys[0], solution.result
