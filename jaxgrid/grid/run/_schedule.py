"""The grid's equations through time, as its events and inputs change its varying values."""

import dataclasses
from dataclasses import replace
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ...common import by_precision
from ...dae._guards import Latches, latched
from ...dae._indexing import add_at, take
from ...dae._problem import AbstractDAE, count_before
from ..assembly import NONE_LEFT, GridEquations, Layout, grid_equations
from ._changes import Changes
from ._guarding import GridGuards, Guarded
from ._inputs import Series
from ._islands import following_units, may_go_dark, without_source
from ._protection import Watching

_TABULATED = 32  # More changes than this get no tables, which could take gigabytes.


class GridDAE(AbstractDAE):
    """A system whose varying values, and so its masses and gains, change at `breaks`.

    Attributes:
        varying: The varying values at the start. In time order, each of `targets` then `moves`.
        tables: The varying values, masses and gains after each number of changes, if those are few.
        passed: For each piece, how many changes have passed, and the row of the inputs or -1.
        dark: Some units' flags among the varying values, and after how many changes each is offline
            for lack of a source.
        guarded: With `watching`, its relays. Those leave it no `tables` and no `dark`.
    """

    layout: Layout = eqx.field(static=True, kw_only=True)
    switches: bool = eqx.field(static=True, kw_only=True)
    watching: Watching | None = eqx.field(static=True, kw_only=True, default=None)
    breaks: Float[Array, " breaks"]
    fixed: Float[Array, " fixed"]
    varying: Float[Array, " varying"]
    targets: Int[Array, " changes"]
    moves: Float[Array, " changes"]
    tables: tuple[Float[Array, "changes+1 _"], ...] | None = None
    inputs: Series | None = None
    passed: Int[Array, "breaks+1 2"] | None = None
    dark: tuple[Int[Array, " following"], Int[Array, " following"]] | None = None
    guarded: Guarded | None = None

    @property
    def guards(self) -> GridGuards | None:
        own = self.guarded
        if own is None or self.watching is None:
            return None
        guards: Any = GridGuards  # Type checkers take its abstract attributes for fields.
        return guards(own.relays.triggers, own.angles, own.lag, self.watching)

    @property
    def latches(self) -> Latches | None:
        return self.guarded and self.guarded.latches

    @property
    def has_relays(self) -> bool:
        return self.guarded is not None and len(self.guarded.latches.acted) > 0

    def settled(self, latches: Latches, piece: Array, t: Array) -> Latches:
        """Trip what has lost its last source, and disarm the relays of what is out of service."""
        if self.guarded is None or self.watching is None or not self.has_relays:
            return latches
        layout, units = self.layout, following_units(self.layout)
        varying = latched(self, latches).varying_values(piece)
        if len(units):
            online = layout.values.is_online(varying)
            dark = without_source(layout, units, self.watching.opens, online) & take(online, units)
            made = jnp.where(dark, t, latches.made[: len(units)])
            latches = latches._replace(made=jnp.append(made, latches.made[len(units) :]))
            varying = add_at(
                varying, layout.values.first_online + units, -dark.astype(varying.dtype)
            )
        armed = take(jnp.append(True, varying > NONE_LEFT), self.guarded.relays.needs + 1).all(
            axis=1
        )
        found = grid_equations(layout, self.fixed, varying, self.switches)
        return latches._replace(armed=armed, cache=(varying, found.mass, found.gain))

    def arrays(self) -> tuple[Any, ...]:
        """Return the positional arguments of its constructor."""
        return tuple(getattr(self, f.name) for f in dataclasses.fields(self) if not f.kw_only)

    def changes_made(self, piece: Int[Array, ""]) -> Int[Array, ""]:
        return piece if self.passed is None else self.passed[piece, 0]

    def _after(self, count: Int[Array, ""]) -> Float[Array, " varying"]:
        if self.guarded is not None and self.has_relays:
            return self.guarded.applied(self.varying, self.targets, self.moves, count)
        made = jnp.arange(len(self.moves)) < count
        varying = self.varying.at[self.targets].add(jnp.where(made, self.moves, 0))
        if self.dark is None:
            return varying
        flags, first = self.dark
        return varying.at[flags].multiply(count < first, unique_indices=True)

    def online(self) -> Bool[Array, "changes+1 units"]:
        """Return which units are online after each number of changes."""
        varying = jax.vmap(self._after)(jnp.arange(len(self.moves) + 1))
        return self.layout.values.is_online(varying)

    def varying_values(self, piece: Int[Array, ""]) -> Float[Array, " varying"]:
        count, row = (piece, -1) if self.passed is None else self.passed[piece]
        varying = self._after(count)
        if self.inputs is None:
            return varying
        driven = jnp.where(row >= 0, self.inputs.values[row], varying[self.inputs.targets])
        return varying.at[self.inputs.targets].set(driven, unique_indices=True)

    def varying_at(self, t: Float[Array, ""]) -> Float[Array, " varying"]:
        """Return the varying values just before `t`."""
        latches = self.latches and self.latches.after(self.latches.made < t)
        return latched(self, latches).varying_values(self.piece(t))

    def equations(self, piece: Int[Array, ""]) -> GridEquations:
        if self.latches is not None and self.latches.cache is not None:
            varying, mass, gain = self.latches.cache
            return GridEquations(mass, self.layout, self.fixed, varying, gain, self.switches)
        if self.tables is None:
            return grid_equations(
                self.layout, self.fixed, self.varying_values(piece), self.switches
            )
        varying, mass, gain = (table[piece] for table in self.tables)
        return GridEquations(mass, self.layout, self.fixed, varying, gain, self.switches)


def rounding(t: Array) -> Array:
    """Return how far apart two times may be that are meant to be the same, s."""
    return by_precision(1e-12, 2e-7) * (1 + jnp.abs(t))


def snapped(at: Float[Array, " n"], ts: Float[Array, " times"]) -> Float[Array, " n"]:
    """A sample that only rounding puts after a change is still meant to be from before it."""
    due, samples = jax.lax.stop_gradient((at, ts))
    near = samples[count_before(samples, due + rounding(due), inclusive=True) - 1]
    return jnp.where(near > due, near + (at - due), at)


def _with_blackouts(dae: GridDAE, changes: Changes) -> GridDAE:
    """Trip each grid-following unit when its island first has no source."""
    units = may_go_dark(dae.layout, changes.opens, changes.trips)
    if not len(units) or dae.has_relays:
        return dae
    dark = jax.vmap(partial(without_source, dae.layout, units, changes.opens))(dae.online())
    # Changes that are due together count as one.
    dark &= jnp.append(False, dae.breaks < jnp.append(dae.breaks[1:], jnp.inf))[:, None]
    first = jnp.where(dark.any(axis=0), dark.argmax(axis=0), len(dark))
    return replace(dae, dark=(jnp.asarray(dae.layout.values.first_online + units), first))


def tabulated(dae: GridDAE) -> GridDAE:
    """Return the DAE with the tables of its pieces."""
    pieces = jax.vmap(replace(dae, tables=None).equations)(jnp.arange(len(dae.moves) + 1))
    return replace(dae, tables=(pieces.varying, pieces.mass, pieces.gain))


def schedule(
    layout: Layout,
    fixed: Float[Array, " fixed"],
    varying: Float[Array, " varying"],
    changes: Changes,
    inputs: Series | None,
    ts: Float[Array, " times"],
    timers: tuple[Latches, Float[Array, " buses"]] | None,
) -> tuple[GridDAE, Bool[Array, " changes+1"]]:
    """Return the system's DAE, and whether each change and then the inputs are sound.

    With relays, `timers` are their latches and the buses' first angles.
    """
    sound = changes.valid & (changes.at >= ts[0]) & jnp.isfinite(changes.amount)
    at = snapped(jnp.where(sound, changes.at, jnp.inf), ts)
    order = jnp.argsort(at)

    def apply(varying: Array, change: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        target, amount, replaces = change
        move = amount - jnp.where(replaces, varying[target], 0)
        return varying.at[target].add(move), move

    targets, amounts = (jnp.where(sound, x, 0)[order] for x in (changes.target, changes.amount))
    _, moves = jax.lax.scan(apply, varying, (targets, amounts, changes.replaces[order]))
    dae = GridDAE(
        at[order], fixed, varying, targets, moves, layout=layout, switches=changes.switches
    )
    if timers is not None:
        own, clock = changes.protection, (at[order], amounts, changes.replaces[order])
        guarded = Guarded(own.relays, timers[0], ts[0], *clock, timers[1], own.lag)
        dae = replace(dae, guarded=guarded, watching=own.watching)
    dae = _with_blackouts(dae, changes)
    if inputs is None:
        few = len(at) <= _TABULATED and not dae.has_relays
        return tabulated(dae) if few else dae, jnp.append(sound, True)

    fit = jnp.isfinite(inputs.values).all() & (jnp.diff(inputs.ts, prepend=ts[0]) >= 0).all()
    switches = snapped(jnp.where(fit & inputs.changes, inputs.ts, jnp.inf), ts)
    inputs = inputs._replace(values=jnp.where(fit, inputs.values, 0))
    breaks = jnp.concatenate([at[order], switches])
    merged = jnp.argsort(breaks)
    events = jnp.cumsum(jnp.append(False, merged < len(at)))
    rows = jax.lax.cummax(jnp.append(-1, merged - len(at)))
    passed = jnp.stack([events, rows], axis=1)
    return replace(dae, breaks=breaks[merged], inputs=inputs, passed=passed), jnp.append(sound, fit)
