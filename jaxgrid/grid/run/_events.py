"""Events. Their kinds and number shape the compiled program; times, sizes and targets do not."""

import abc
from collections.abc import Collection
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike

from ...common import is_known, is_pattern, numpy_for, unknown
from ..assembly import Layout, Slot
from ._relay_rows import Rows


class Change(NamedTuple):
    """A varying value moves by `amount`, or to it if `replaces`. Each entry may be traced."""

    at: Any
    target: Any
    amount: Any
    replaces: bool = False
    valid: Any = True


class AbstractEvent(eqx.Module):
    """Something that happens at the time `at`, s. With `at=inf` it never does."""

    at: eqx.AbstractVar[ArrayLike]

    _switches: ClassVar[bool] = False  # Whether it changes the network itself.
    _opens: ClassVar[bool] = False  # Whether it opens a branch.

    @abc.abstractmethod
    def _changes(self, layout: Layout) -> list[Change]: ...


class AbstractRelay(eqx.Module):
    """Events that the state triggers. It goes in the list of events."""

    @abc.abstractmethod
    def _rows(self, layout: Layout) -> Rows: ...


class AbstractTargetedEvent(AbstractEvent):
    """An event whose target is a name, or an integer from `System.index`."""

    name: str | None = eqx.field(static=True)
    index: Any
    at: ArrayLike

    def _aim(self, target: str | ArrayLike, at: ArrayLike) -> None:
        self.name, self.index = (target, None) if isinstance(target, str) else (None, target)
        self.at = at

    def _find(self, layout: Layout, kind: str) -> tuple[Any, Any]:
        """Return the target's index, made safe to look up, and whether it is of that kind."""
        indices, index = layout.loads if kind == "load" else layout.targets[kind], self.index
        if self.name is not None:
            name = self.name
            if kind == "branch" and name not in indices:
                name = from_other_end(name)
            if name not in indices:
                raise _not_one(self.name, indices, f"{kind} in service")
            return indices[name], True
        if not jnp.issubdtype(jnp.result_type(index), jnp.integer):
            raise ValueError(f"Name the {kind}, or use `system.index`; {index} is neither.")
        xp, known = numpy_for(index), np.array(list(indices.values()), int)
        valid = xp.isin(index, known)
        if is_known(index) and not np.all(valid):
            raise ValueError(
                f"A {type(self).__name__} has an index that is no {kind}'s. Use `system.index`."
            )
        return xp.where(valid, index, known[0] if len(known) else 0), valid

    def _ending(self, name: str, time: Any) -> tuple[Any, Any]:
        """Return when the event ends, which is never if it never begins, and if that is sound."""
        xp = numpy_for(self.at, time)
        time = xp.where(self.at == np.inf, np.inf, time)
        if is_known(self.at, time) and np.any(~(time >= self.at) & ~np.isnan(self.at)):
            raise ValueError(
                f"A {type(self).__name__} at {self.at} s has `{name}={time}`. Give the time at "
                "which the event ends, not its duration."
            )
        return time, time >= self.at


class TripGenerator(AbstractTargetedEvent):
    """Disconnect a generating unit permanently. Its outputs and states then read zero.

    If that leaves only grid-following units in its island, they trip too.

    Args:
        unit: Its name, or an integer from `System.index`, which may be traced.
        at: The time, s.
    """

    def __init__(self, unit: str | ArrayLike, at: ArrayLike) -> None:
        self._aim(unit, at)

    def _changes(self, layout: Layout) -> list[Change]:
        index, valid = self._find(layout, "generator")
        return [Change(self.at, layout.values.first_online + index, 0.0, True, valid)]


class TripLoad(AbstractTargetedEvent):
    """Permanently disconnect a fraction of a load, in both active and reactive power.

    Args:
        load: Its name, or an integer from `System.index`, which may be traced.
        at: The time, s.
        share: The fraction of the initial load to disconnect. The fractions of several trips add
            up, until no load is left.
    """

    share: Any

    _switches: ClassVar = True

    def __init__(self, load: str | ArrayLike, at: ArrayLike, share: ArrayLike = 1.0) -> None:
        self._aim(load, at)
        self.share = share

    def _changes(self, layout: Layout) -> list[Change]:
        index, valid = self._find(layout, "load")
        within = (self.share >= 0) & (self.share <= 1)
        if is_known(within) and not within:
            raise ValueError(f"A TripLoad has `share={self.share}`, which must be from 0 to 1.")
        return [
            Change(self.at, layout.values.first_online + index, -self.share, False, valid & within)
        ]


class TripBranch(AbstractTargetedEvent):
    """Open a line, a transformer or a `Unit` at all its ends. While open, its outputs read zero.

    If that leaves an island with only grid-following units, they trip permanently.

    Args:
        branch: Its name, with either bus first, or an integer from `System.index`, which may be
            traced.
        at: The time, s.
        reclose: The time at which it closes again, s.
    """

    reclose: ArrayLike

    _switches: ClassVar = True
    _opens: ClassVar = True

    def __init__(self, branch: str | ArrayLike, at: ArrayLike, reclose: ArrayLike = np.inf) -> None:
        self._aim(branch, at)
        self.reclose = reclose

    def _changes(self, layout: Layout) -> list[Change]:
        index, valid = self._find(layout, "branch")
        reclose, ordered = self._ending("reclose", self.reclose)
        return [
            Change(time, layout.values.first_online + leg, online, True, valid & ordered)
            for time, online in ((self.at, 0.0), (reclose, 1.0))
            for leg in numpy_for(index).asarray(layout.windings)[:, index]
        ]


class Step(AbstractEvent):
    """Move a set-point, or a load's `p` or `q`.

    Attributes:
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

    def _changes(self, layout: Layout) -> list[Change]:
        amount = self.by if self.to is None else self.to
        return [Change(self.at, varying_position(layout, self.path), amount, self.to is not None)]


def from_other_end(branch: str) -> str:
    """Return a branch's name with its two buses exchanged."""
    if branch.count("_") < 3:
        return branch
    _, first, second, circuit = branch.split("_", 3)
    return f"branch_{second}_{first}_{circuit}"


def varying_position(layout: Layout, path: str) -> int:
    """Return where a value that may change during a run lies among the varying ones."""

    def is_varying(slot: Slot) -> bool:
        return not slot.place.ndim and bool(slot.place >= layout.values.fixed.size)

    slots = layout.values.slots
    if path not in slots or not is_varying(slots[path]):
        varying = [name for name, slot in slots.items() if is_varying(slot)]
        raise _not_one(path, varying, "set-point or load that an event can step")
    return int(slots[path].place) - layout.values.fixed.size


def _not_one(name: str, names: Collection[str], what: str) -> ValueError:
    if is_pattern(name):
        return ValueError(
            f"An event has one target, but {name!r} is a pattern. Give one event each."
        )
    return unknown(name, names, what)
