"""The checks on a steady state, and the error that tells the user which one failed."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ...common import StartError, by_precision
from ...compiling import returned
from ..flow import Verdict
from ._equations import grid_equations
from ._layout import Layout
from ._limits import SLACK, Excess

_AT_REST = 1e-6, 0.05  # By precision, the largest right-hand side that counts as a steady state.
_RULES = {"positive": "positive", "non_negative": "zero or more", "limit": "a number"}


@returned
class Finding(NamedTuple):
    """The first entry that fails a check, its value, and the value that it should not pass."""

    failed: Bool[Array, ""]
    entry: Int[Array, ""]
    value: Float[Array, ""]
    bound: Float[Array, ""]

    @staticmethod
    def first(failed: Array, value: Array, bound: Any = 0.0) -> "Finding":
        index = jnp.argmax(failed)
        return Finding(
            failed.any(), index, value[index], jnp.broadcast_to(bound, value.shape)[index]
        )


@returned
class Diagnosis(NamedTuple):
    """The checks on a start, in the order in which one failure may cause the next."""

    parameter: Finding
    power_flow: Verdict
    limits: Excess
    may_widen: Bool[Array, ""]
    bound: Finding
    rest: Finding
    ok: Bool[Array, ""]

    def explain(self, layout: Layout) -> ValueError:
        if self.parameter.failed:
            path, slot = next(
                item
                for item in layout.values.slots.items()
                if np.any(item[1].place == self.parameter.entry)
            )
            rule = _RULES.get(slot.kind, "a number") + (
                "" if slot.kind == "limit" else " and finite"
            )
            return StartError(f"{path} is {self.parameter.value:g}, but must be {rule}.")
        if not self.power_flow.ok:
            return self.power_flow.explain(layout.topology)
        if self.limits.passed.any() and not self.may_widen:
            return StartError(
                f"{self.limits.describe(layout)} Change the dispatch, rating or limit, or build "
                'with `limits="widen"`.'
            )
        finding = self.bound if self.bound.failed else self.rest
        path = layout.unknown_names[finding.entry]
        opening = f"{path.partition('.')[0]!r} cannot start in steady state"
        if finding is self.rest:
            return StartError(
                f"{opening}: the equation of {path} gives {finding.value:.3g} rather than 0. Check "
                "its parameters; in a model of your own, that `initialize` agrees with `dynamics`."
            )
        side = "above" if finding.value > finding.bound else "below"
        return StartError(
            f"{opening}: the power flow needs {path} = {finding.value:.4g}, {side} its bound of "
            f"{finding.bound:.4g}. Widen the limit, or change the unit's dispatch or rating."
        )


def _check_parameters(layout: Layout, values: Array) -> Finding:
    kinds = layout.values.kinds
    bad = jnp.isnan(values) | (jnp.isinf(values) & (kinds != "limit"))
    bad |= ((values <= 0) & (kinds == "positive")) | ((values < 0) & (kinds == "non_negative"))
    return Finding.first(bad, values)


def _outside(value: Array, lower: Array, upper: Array) -> Finding:
    slack = by_precision(*SLACK)
    above = value > upper + slack
    return Finding.first(above | (value < lower - slack), value, jnp.where(above, upper, lower))


def diagnose(
    layout: Layout,
    given: Float[Array, " values"],
    settled: Float[Array, " values"],
    y: Float[Array, " unknowns"],
    needs: Float[Array, " limits"],
    verdict: Verdict,
    may_widen: Bool[Array, ""],
) -> Diagnosis:
    """Check the values that were `given`, and that `y` is at rest with the `settled` ones."""
    equations, t = grid_equations(layout, *layout.values.halves(settled)), jnp.zeros(())
    drifts = np.isin(np.arange(len(y)), [layout.frame_angle, *layout.tallies])
    rhs = jnp.where(drifts, 0, equations.rhs(t, y))
    parameter, limits = _check_parameters(layout, given), Excess.of(layout, given, needs)
    bound = _outside(y, *(equations.bounds(t, y) or (y, y)))
    rest = Finding.first(~(jnp.abs(rhs) < by_precision(*_AT_REST)), rhs)
    failed = parameter.failed | bound.failed | rest.failed | (limits.passed.any() & ~may_widen)
    return Diagnosis(parameter, verdict, limits, may_widen, bound, rest, verdict.ok & ~failed)
