"""Events. Their kinds and number shape the compiled program; times, sizes and targets do not."""

import abc
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from .._errors import is_known
from .._names import is_pattern, unknown
from ._layout import Layout, Slot


class Changes(NamedTuple):
    """Events as changes of live values: by `amount`, or to it where `replaces`."""

    at: Float[Array, " events"]
    target: Int[Array, " events"]
    amount: Float[Array, " events"]
    replaces: Bool[Array, " events"]
    valid: Bool[Array, " events"]


class AbstractEvent(eqx.Module):
    """Something that happens at the time `at`, s. With `at=inf` it never does."""

    at: eqx.AbstractVar[ArrayLike]

    @abc.abstractmethod
    def _change(self, layout: Layout) -> tuple[Any, Any, bool, Any]:
        """Return the target, the amount, whether it replaces, and whether the target exists."""


class TripGenerator(AbstractEvent):
    """Disconnect a generating unit for good. From then on its outputs and states read zero.

    Args:
        unit: Its name, or an integer from `System.index`, which may be traced.
        at: The time, s.
    """

    name: str | None = eqx.field(static=True)
    index: ArrayLike | None
    at: ArrayLike

    def __init__(self, unit: str | ArrayLike, at: ArrayLike) -> None:
        self.name, self.index = (unit, None) if isinstance(unit, str) else (None, unit)
        self.at = at

    def _change(self, layout: Layout) -> tuple[Any, Any, bool, Any]:
        index: Any = self.index
        if self.name is not None:
            generators = dict(layout.topology.generators)
            if self.name not in generators:
                raise _not_one(self.name, list(generators), "generator in service")
            index = layout.position[self.name]
        if not jnp.issubdtype(jnp.result_type(index), jnp.integer):
            raise ValueError(f"Name the unit to trip, or use `system.index`; {index} is neither.")
        first = layout.live.indices[layout.online_field][0]
        return first + index, 0.0, True, (index >= 0) & (index < layout.n_generators)


class Step(AbstractEvent):
    """Move a set-point, or a load's `p` or `q`.

    Args:
        path: Such as `"gen_1_1.v_ref"`; `p_ref` and `q_ref` are on the unit's base, and a load's
            `p` and `q` on the system's.
        at: The time, s.
        by: The change.
        to: The new value, in place of `by`.
    """

    path: str = eqx.field(static=True)
    at: ArrayLike = eqx.field(kw_only=True)
    by: ArrayLike | None = eqx.field(kw_only=True, default=None)
    to: ArrayLike | None = eqx.field(kw_only=True, default=None)

    def __check_init__(self) -> None:
        if (self.by is None) == (self.to is None):
            raise ValueError(f"The step in {self.path!r} needs exactly one of `by=` and `to=`.")

    def _change(self, layout: Layout) -> tuple[Any, Any, bool, Any]:
        amount = self.by if self.to is None else self.to
        return live_position(layout, self.path), amount, self.to is not None, True


def live_position(layout: Layout, path: str) -> int:
    """Return where a value that may change during a run lies among the live ones."""

    def is_live(slot: Slot) -> bool:
        return not slot.place.ndim and bool(slot.place >= layout.fixed.size)

    slots = layout.parameters
    if path not in slots or not is_live(slots[path]):
        live = [name for name, slot in slots.items() if is_live(slot)]
        raise _not_one(path, live, "set-point or load that an event can step")
    return int(slots[path].place) - layout.fixed.size


def _not_one(name: str, names: Sequence[str], what: str) -> ValueError:
    if is_pattern(name):
        return ValueError(
            f"An event has one target, but {name!r} is a pattern. Give one event each."
        )
    return unknown(name, names, what)


def resolve(layout: Layout, events: Sequence[AbstractEvent], t0: ArrayLike) -> Changes:
    """Look the events' targets up, and refuse on the host whatever is known to be wrong."""
    rows = []
    for event in events:
        if not isinstance(event, AbstractEvent):
            raise ValueError(f"{event!r} is no event. Use `jg.TripGenerator` or `jg.Step`.")
        row = (event.at, *event._change(layout))
        at, _, amount, _, exists = row
        kind = type(event).__name__
        if any(np.ndim(x) for x in row):
            raise ValueError(f"A {kind} takes single numbers. Use `jax.vmap` for a batch.")
        if is_known(at, t0) and not np.asarray(at) >= np.asarray(t0):
            raise ValueError(
                f"A {kind} is due at {at} s, but the run starts at {t0} s. Start `ts` no later "
                "than the first event, or disable the event with `at=inf`."
            )
        if is_known(amount) and not math.isfinite(amount):
            raise ValueError(f"A {kind} has the size {amount}, which must be finite.")
        if is_known(exists) and not exists:
            raise ValueError(f"A {kind} has an index that is no generator's. Use `system.index`.")
        rows.append(row)
    columns = list(zip(*rows, strict=True)) or [()] * 5
    kinds = (float, int, float, bool, bool)
    pairs = zip(columns, kinds, strict=True)
    return Changes(*((np if is_known(c) else jnp).array(c, kind) for c, kind in pairs))  # pyright: ignore[reportArgumentType]
