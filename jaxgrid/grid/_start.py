"""The steady state that a run starts from, and the reasons why there may be none."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from .._compile import jit
from .._errors import StartError, by_precision, constant_unless
from .._rules import zero_tangent
from ..dae._indexing import take
from ..devices._phasor import Phasor
from ._equations import at_buses, give_ratings, grid_equations, unit_scale
from ._layout import Layout
from ._limits import SLACK, Excess, widen
from ._power_flow import Network, Verdict, solve_power_flow

_AT_REST = 1e-6, 0.05  # By precision, the largest right-hand side that counts as a steady state.
_RULES = {"positive": "positive", "non_negative": "zero or more", "limit": "a number"}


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
                for item in layout.parameters.items()
                if np.any(item[1].place == self.parameter.entry)
            )
            rule = _RULES.get(slot.kind, "a number") + (
                "" if slot.kind == "limit" else " and finite"
            )
            return StartError(f"{path} is {self.parameter.value:g}, but must be {rule}.")
        if not (self.power_flow.converged and self.power_flow.agreed):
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


class SteadyState(NamedTuple):
    """The values with set-points found and limits widened, the unknowns, and unwrapped angles."""

    values: Float[Array, " values"]
    y: Float[Array, " unknowns"]
    angles: Float[Array, " buses"]


def network_of(layout: Layout, values: Float[Array, " values"]) -> Network:
    """Return the inputs of the power flow among a system's values."""

    def lookup(names: Sequence[str], key: str, default: float) -> Array:
        slots = [layout.parameters.get(f"{name}.{key}") for name in names]
        found = take(values, np.array([0 if slot is None else slot.place for slot in slots], int))
        return jnp.where(np.array([slot is None for slot in slots], bool), default, found)

    return Network.gather(layout.topology, take(values, layout.guess), lookup)


def _check_parameters(layout: Layout, values: Array) -> Finding:
    kinds = np.full(layout.n_values, "free", object)
    for slot in layout.parameters.values():
        kinds[slot.place] = slot.kind
    bad = jnp.isnan(values) | (jnp.isinf(values) & (kinds != "limit"))
    bad |= ((values <= 0) & (kinds == "positive")) | ((values < 0) & (kinds == "non_negative"))
    return Finding.first(bad, values)


def _outside(value: Array, lower: Array, upper: Array) -> Finding:
    slack = by_precision(*SLACK)
    above = value > upper + slack
    return Finding.first(above | (value < lower - slack), value, jnp.where(above, upper, lower))


def _settle(layout: Layout, values: Array) -> tuple[SteadyState, Diagnosis]:
    flow, verdict = solve_power_flow(layout.topology, network_of(layout, values))
    fixed_values, live_values = jnp.split(values, [layout.fixed.size])
    fixed, live = layout.fixed.split(fixed_values), layout.live.split(live_values)
    voltage = Phasor.unit(flow.angle) * flow.magnitude
    speed = values[layout.initial_speed]
    router, generators = at_buses(layout, voltage, speed), np.arange(layout.n_generators)
    order = np.argsort([layout.position[name] for name in flow.generators])
    power = Phasor(take(flow.p, order), take(flow.q, order)) / unit_scale(layout, fixed)[generators]
    router.give(generators, {"injection": (power / router.fetch("voltage", generators)).conj()})
    give_ratings(layout, fixed, router)

    states, needs = [jnp.zeros(1)] * len(layout.local.indices), []
    for bank in layout.starting_banks:
        state, set_points, signals, limits = bank.call("initialize", fixed, live, None, router)
        needs += widen(bank, limits, fixed)
        router.give(bank.units, signals)
        for field, leaf in zip(bank.state_fields, jax.tree.leaves(state), strict=True):
            states[field] = leaf
        for parameter, field in zip(bank.part.parameters, bank.fields, strict=True):
            if parameter.kind == "set_point":
                live[field] = set_points[parameter.name]
    fixed_values, live_values = layout.fixed.join(fixed), layout.live.join(live)
    y = jnp.concatenate([layout.local.join(states), voltage.real, voltage.imag, speed[None] - 1])
    steady = SteadyState(jnp.concatenate([fixed_values, live_values]), y, flow.angle)

    values, fixed_values, live_values, y = jax.lax.stop_gradient(
        (values, fixed_values, live_values, y)
    )
    equations, t = grid_equations(layout, fixed_values, live_values), jnp.zeros(())
    rhs = equations.rhs(t, y).at[layout.frame_angle].set(0)
    parameter = _check_parameters(layout, values)
    limits, may_widen = (
        Excess.of(layout, jax.lax.stop_gradient(needs)),
        values[layout.may_widen] > 0.5,
    )
    bound = _outside(y, *(equations.bounds(t, y) or (y, y)))
    rest = Finding.first(~(jnp.abs(rhs) < by_precision(*_AT_REST)), rhs)
    failed = parameter.failed | bound.failed | rest.failed | (limits.passed.any() & ~may_widen)
    ok = verdict.converged & verdict.agreed & ~failed
    return steady, Diagnosis(parameter, verdict, limits, may_widen, bound, rest, ok)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _guarded(layout: Layout, values: Array) -> tuple[SteadyState, Diagnosis]:
    return _settle(layout, values)


@_guarded.defjvp
def _guarded_jvp(layout: Layout, primals: Any, tangents: Any) -> Any:
    """Keep the NaN of a failed start out of the derivatives, which other scenarios may share."""
    steady, linear, diagnosis = jax.linearize(partial(_settle, layout), *primals, has_aux=True)
    d_steady = linear(jnp.where(diagnosis.ok, tangents[0], 0))
    return (steady, diagnosis), (d_steady, jax.tree.map(zero_tangent, diagnosis))


@partial(jit, static_argnums=0, brief=True)
def steady_state(layout: Layout, values: Float[Array, " values"]) -> tuple[SteadyState, Diagnosis]:
    """Solve the power flow, initialise every unit, and check the result."""
    steady, diagnosis = _guarded(layout, values)
    return constant_unless(diagnosis.ok, steady), diagnosis
