"""The grid's equations through time, as its events and inputs change its live values."""

from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ..dae import AbstractDAE
from ._equations import GridEquations, grid_equations
from ._events import Changes
from ._inputs import Inputs
from ._layout import Layout


class GridDAE(AbstractDAE):
    """A system whose live values, and so its masses and gains, change at `breaks`.

    Attributes:
        live: The live values after each number of events; likewise `mass` and `gain`.
        passed: For each piece, how many events have passed, and the row of the inputs or -1.
    """

    breaks: Float[Array, " breaks"]
    layout: Layout = eqx.field(static=True)
    fixed: Float[Array, " fixed"]
    live: Float[Array, "events+1 live"]
    mass: Float[Array, "events+1 unknowns"]
    gain: Float[Array, "events+1 ports"]
    inputs: Inputs | None = None
    passed: Int[Array, "breaks+1 2"] | None = None

    def live_values(self, piece: Int[Array, ""]) -> Float[Array, " live"]:
        if self.inputs is None or self.passed is None:
            return self.live[piece]
        events, row = self.passed[piece]
        live, targets = self.live[events], self.inputs.targets
        driven = jnp.where(row >= 0, self.inputs.values[row], live[targets])
        return live.at[targets].set(driven, unique_indices=True)

    def equations(self, piece: Int[Array, ""]) -> GridEquations:
        live = self.live_values(piece)
        if self.inputs is not None:  # A table of masses for every row could take gigabytes.
            return grid_equations(self.layout, self.fixed, live)
        return GridEquations(self.mass[piece], self.layout, self.fixed, live, self.gain[piece])


def _snapped(at: Float[Array, " n"], ts: Float[Array, " times"]) -> Float[Array, " n"]:
    """A sample that only rounding puts after a change is still meant to be from before it."""
    due, samples = jax.lax.stop_gradient((at, ts))
    near = samples[jnp.searchsorted(samples, due + 1e-12 * (1 + jnp.abs(due)), side="right") - 1]
    return jnp.where(near > due, near + (at - due), at)


def schedule(
    layout: Layout,
    values: Float[Array, " values"],
    changes: Changes,
    inputs: Inputs | None,
    ts: Float[Array, " times"],
) -> tuple[GridDAE, Bool[Array, " events+1"]]:
    """Return the system's DAE, and whether each event and then the inputs are sound."""
    sound = changes.valid & (changes.at >= ts[0]) & jnp.isfinite(changes.amount)
    at = _snapped(jnp.where(sound, changes.at, jnp.inf), ts)
    order = jnp.argsort(at)
    fixed, live = jnp.split(values, [layout.fixed.size])

    def apply(live: Array, event: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        target, amount, replaces = event
        live = live.at[target].set(amount + jnp.where(replaces, 0, live[target]))
        return live, live

    targets, amounts = jnp.where(sound, changes.target, 0), jnp.where(sound, changes.amount, 0)
    _, after = jax.lax.scan(apply, live, (targets[order], amounts[order], changes.replaces[order]))
    live = jnp.vstack([live, after])
    pieces = jax.vmap(partial(grid_equations, layout, fixed))(live)
    tables = (layout, fixed, live, pieces.mass, pieces.gain)
    if inputs is None:
        return GridDAE(at[order], *tables), jnp.append(sound, True)

    fit = jnp.isfinite(inputs.values).all() & (jnp.diff(inputs.ts, prepend=ts[0]) >= 0).all()
    inputs = inputs._replace(values=jnp.where(fit, inputs.values, 0))
    switches = _snapped(jnp.where(fit & inputs.changes, inputs.ts, jnp.inf), ts)
    breaks = jnp.concatenate([at[order], switches])
    merged = jnp.argsort(breaks)
    events = jnp.cumsum(jnp.append(False, merged < len(at)))
    rows = jax.lax.cummax(jnp.append(-1, merged - len(at)))
    passed = jnp.stack([events, rows], axis=1)
    return GridDAE(breaks[merged], *tables, inputs, passed), jnp.append(sound, fit)
