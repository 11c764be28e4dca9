"""How near relays came to firing, from samples of the room that their signals had left."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

_Series = Float[Array, "relays times"]
_FAR = 1e15  # The margin of a relay that could not have fired at any threshold.


def _held(ts: Array, room: _Series, delay: Array, smooth: Any) -> _Series:
    """Return the most room in the `delay` up to each sample, with that window's start interpolated.

    With `smooth` it is a soft mean that favours the most. A window is covered by blocks of 1, 2, 4
    and more samples, so the cost does not grow with its length.
    """
    scale, join = (1.0, jnp.maximum) if smooth is None else (smooth, jnp.logaddexp)
    starts, last = ts - delay[:, None], jnp.arange(len(ts))
    count = last + 1 - jnp.minimum(jnp.searchsorted(ts, starts, "right"), last + 1)
    first = jax.vmap(jnp.interp, (0, None, 0))(starts.clip(ts[0]), ts, room / scale)

    def double(both: tuple[Array, Array], size: Array) -> tuple[Any, None]:
        total, blocks = both
        block = jnp.take_along_axis(blocks, last - count % size, axis=1, mode="clip")
        total = jnp.where(count & size > 0, join(total, block), total)
        return (total, join(blocks, blocks[:, jnp.maximum(last - size, 0)])), None

    sizes = 2 ** jnp.arange(len(ts).bit_length())
    (total, _), _ = jax.lax.scan(double, (first, room / scale), sizes)
    return scale * (total if smooth is None else total - jnp.log(count + 1))


def _summed(ts: Array, room: _Series, delay: Array) -> Float[Array, " relays"]:
    """Return the room that the signals are below for `delay` in all."""
    order, edges = (
        jnp.argsort(room, axis=1),
        jnp.concatenate([ts[:1], (ts[1:] + ts[:-1]) / 2, ts[-1:]]),
    )
    spans = jnp.diff(edges)[order]
    times = jnp.cumsum(spans, axis=1) - spans / 2
    return jax.vmap(jnp.interp)(delay, times, jnp.take_along_axis(room, order, axis=1))


def _filled(room: _Series, seen: Bool[Array, "relays times"]) -> _Series:
    widest = jnp.max(room, axis=1, where=seen, initial=-_FAR, keepdims=True)
    return jnp.where(seen, room, jnp.where(seen.any(axis=1, keepdims=True), widest, _FAR))


def held_room(
    ts: Float[Array, " times"],
    room: _Series,
    seen: Bool[Array, "relays times"],
    delay: Float[Array, " relays"],
    smooth: Any = None,
) -> tuple[_Series, Bool[Array, "relays times"]]:
    """Return the most room in the `delay` up to each sample, and which such windows are whole."""
    delay = jnp.minimum(delay, ts[-1] - ts[0])
    whole = (ts - delay[:, None] >= ts[0]).at[:, -1].set(True)
    return _held(ts, _filled(room, seen), delay, smooth), whole


def margins(
    ts: Float[Array, " times"],
    room: _Series,
    seen: Bool[Array, "relays times"],
    delay: Float[Array, " relays"],
    sums: Bool[Array, " relays"] | None,
    smooth: Any,
) -> Float[Array, " relays"]:
    """Return the least room that lasted for each relay's delay, or else for the whole run.

    `sums` says which relays add up their excursions.
    """
    held, whole = held_room(ts, room, seen, delay, smooth)
    if smooth is None:
        least = jnp.min(held, axis=1, where=whole, initial=jnp.inf)
    else:
        least = -smooth * jax.nn.logsumexp(-held / smooth, axis=1, where=whole)
    if sums is None:
        return least
    return jnp.where(
        sums, _summed(ts, _filled(room, seen), jnp.minimum(delay, ts[-1] - ts[0])), least
    )
