"""Why a run ended early: as a `Cause`, and as the error that tells the user what to do."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ...common import SimulationError, by_precision, is_known
from ...compiling import returned
from ...dae._plan import Report
from ...results import Cause, Solution, first_cause
from ..assembly import Diagnosis, Finding, Layout
from ._catalogue import DEAD
from ._schedule import GridDAE

COLLAPSED = 0.8  # A bus with no fault has collapsed below this share of its starting voltage.
_SINGLE_TOLERANCE = 3e-6  # The tightest that rounding leaves room for in single precision.
_NOT_RESUMABLE = (
    "The initial state is from a run that ended early, so no run can go on from it.",
    "The initial state had no room for all the events that were still to come. Give the first run "
    "all of them, or give each run only those that are due in it.",
    "`ts` starts before the time of the initial state. Let it go on from `initial.t`.",
)


def within_reach(tolerance: Any) -> Any:
    return by_precision(True, tolerance >= 0.999 * _SINGLE_TOLERANCE)


def out_of_reach(tolerance: Any) -> ValueError:
    return ValueError(
        f"JAX is computing in float32, which cannot reach a tolerance of {tolerance:.3g}. Call "
        '`jax.config.update("jax_enable_x64", True)` at the start of your program, or give `rtol` '
        f"and `atol` of {_SINGLE_TOLERANCE:g} or more, such as 1e-4."
    )


def warn_of_extrapolation(layout: Layout, solution: Solution) -> None:
    """Name each learned unit that has left its training range, unless the run is being traced."""
    names = layout.unknown_names
    clocks = [i for i in layout.tallies if names[i].endswith(".time_out_of_range")]
    if not clocks or solution.final is None or not is_known(solution.final):
        return
    for i, seconds in zip(clocks, np.asarray(solution.final._memory.y)[clocks], strict=True):
        if seconds > 1e-3:
            warnings.warn(
                f"{names[i].partition('.')[0]!r} was outside the range that it was trained on for "
                f"{seconds:.3g} s, so this run may be wrong. Train it on larger disturbances. The "
                f"output {names[i]!r} shows when this happened.",
                stacklevel=3,
            )


def find_collapse(dae: GridDAE, t: Array, first: Array, last: Array) -> Finding:
    """Return the bus that has fallen furthest between two states, and whether it has collapsed.

    None has while a fault is on, since the fault explains its voltage.
    """
    layout = dae.layout
    before, now = abs(layout.voltage(first)), abs(layout.voltage(last))
    share = jnp.where(now > DEAD, now / before, 1)
    faults = dae.varying_at(t)[layout.values.fault_places]
    bus = jnp.argmin(share)
    collapsed = (share[bus] < COLLAPSED) & (jnp.abs(faults).max() < 0.01)
    return Finding(collapsed, bus, jnp.take(now, bus), COLLAPSED * jnp.take(before, bus))


@returned
class Outcome(NamedTuple):
    """What is needed to say why a run failed. Before its first step it has no report."""

    start: Diagnosis
    sound: Bool[Array, " changes+1"]
    event: Int[Array, " changes"]
    resumable: Bool[Array, " 3"]
    report: Report | None
    tolerance: Float[Array, ""]
    collapse: Finding | None

    @staticmethod
    def of_solver(report: Report, collapse: Finding) -> dict[Cause, Any]:
        """Return whether each cause holds that can end a run which has started."""
        return {
            Cause.CHATTER: report.chatter is not None and report.chatter >= 0,
            Cause.LOST_SYNCHRONISM: report.stopped,
            Cause.OUT_OF_STEPS: report.exhausted,
            Cause.VOLTAGE_COLLAPSE: ~report.ok & collapse.failed,
            Cause.NO_CONVERGENCE: ~report.ok,
        }

    def cause(self) -> Int[Array, ""]:
        causes = {
            Cause.TOLERANCE: jnp.logical_not(within_reach(self.tolerance)),
            Cause.PARAMETER: self.start.parameter.failed,
            Cause.NO_POWER_FLOW: ~self.start.power_flow.ok,
            Cause.NO_STEADY_STATE: ~self.start.ok,
            Cause.EARLIER_RUN: ~self.resumable.all(),
            Cause.EVENTS: ~self.sound.all(),
        }
        if self.report is not None and self.collapse is not None:
            causes |= self.of_solver(self.report, self.collapse)
        return first_cause(causes)

    def explain(self, layout: Layout, relay: Callable[[Any], str] = str) -> Exception:
        """Return the error. `relay` gives the name of a guard."""
        if not within_reach(self.tolerance):
            return out_of_reach(self.tolerance)
        if not self.start.ok:
            return self.start.explain(layout)
        if not self.resumable.all():
            return ValueError(_NOT_RESUMABLE[self.resumable.argmin()])
        if not self.sound[-1]:
            return ValueError("The inputs are not finite, or their times are out of order.")
        if not self.sound.all():
            return ValueError(
                f"events[{self.event[self.sound.argmin()]}] is due before the run starts, ends "
                "before it begins, has a size, a share or a delay out of range, or has the index "
                "of another kind of target. "
                "A run that goes on from another may repeat that one's events, but only unchanged."
            )
        report, collapse = self.report, self.collapse
        assert report is not None and collapse is not None
        if report.chatter is not None and report.chatter >= 0:
            return SimulationError(
                f"The relay on {relay(report.chatter)} chatters: at t = {report.t:.6g} s it has "
                "fired more than 20 times. Give it a delay, or a threshold further from that of "
                "the relay that undoes its work."
            )
        if report.stopped:
            return SimulationError(
                f"Synchronism is lost: at t = {report.t:.6g} s two units have moved `max_angle` "
                "apart. With `throw=False` the run is returned up to there."
            )
        path = layout.unknown_names[report.worst]
        residual = f"The largest residual is in {path.partition('.')[0]!r}, at {path}."
        if report.exhausted:
            cause = f"it used all {report.steps + report.rejected} steps. {residual}"
            advice = (
                "If the system is stable (see `jg.modes`), raise `max_steps` or the tolerances."
            )
        elif collapse.failed:
            bus = layout.topology.buses[collapse.entry]
            cause = f"the voltage collapsed: {bus} is at {collapse.value:.2f} pu."
            advice = "The network has no solution beyond that."
        else:
            cause = f"the solver did not converge, even at the smallest step size. {residual}"
            advice = (
                "The equations may have no solution there: check that unit's values, and that "
                "every bus keeps a load, a machine, a static branch or some line charging."
            )
        if any(getattr(bank.model, "exponent", 2) < 2 for bank in layout.banks):
            advice += (
                " Loads of constant power or current can leave the network without a solution in a "
                "swing; a lag on them helps, as in `system.set({'load_*.T': 0.01})`."
            )
        return SimulationError(
            f"The simulation stopped at t = {report.t:.6g} s because {cause} {advice} With "
            "`throw=False` a batch runs on."
        )
