"""Faults at a bus and along a line. An unbalanced fault is a shunt in the positive sequence."""

import abc
from typing import Any, ClassVar, Literal, Self, TypeAlias

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike

from ...common import is_known, numpy_for
from ...devices._phasor import Phasor
from ..assembly import Layout, SteadyState, thevenin_impedance
from ._events import AbstractTargetedEvent, Change

FaultKind: TypeAlias = Literal["3ph", "slg", "ll", "llg"]

_BOLTED = 1e-8  # pu; the reactance of a fault that is given no impedance.


class AbstractFault(AbstractTargetedEvent):
    """A fault through `r + j x`, of one of the kinds that `BusFault` describes."""

    clear: ArrayLike
    r: Any
    x: Any
    z0: Any
    kind: str = eqx.field(static=True)

    _switches: ClassVar = True

    def _describe(self, kind: str, z0: Any, r: Any, x: Any) -> None:
        name = type(self).__name__
        if kind not in ("3ph", "slg", "ll", "llg"):
            raise ValueError(f"A {name} has `kind={kind!r}`. Use '3ph', 'slg', 'll' or 'llg'.")
        if (z0 is None) == (kind in ("slg", "llg")):
            raise ValueError(
                f"A {name} of kind {kind!r} needs `z0`, the ratio Z0 / Z1 at the fault. It is "
                "about 1 near an earthed transformer, and about 3 along a line."
                if z0 is None
                else f"A {name} of kind {kind!r} has no zero sequence. Leave `z0` out."
            )
        if z0 is not None and is_known(z0) and not np.all((np.asarray(z0) > 0) & np.isfinite(z0)):
            raise ValueError(f"A {name} has `z0={z0}`, which must be positive and finite.")
        self.kind, self.z0, self.r, self.x = kind, z0, r, x

    @abc.abstractmethod
    def _thevenin(self, layout: Layout, steady: SteadyState) -> Phasor: ...

    def _check_impedance(self) -> None:
        if is_known(self.r, self.x) and not (
            np.all(np.asarray(self.r) >= 0) and np.isfinite([self.r, self.x]).all()
        ):
            raise ValueError(
                f"A {type(self).__name__} has r={self.r} and x={self.x}. Give finite values, with "
                "r zero or more."
            )

    def _balanced(self, layout: Layout, steady: SteadyState) -> Self:
        """Return the three-phase fault that has the same effect on the positive sequence."""
        self._check_impedance()
        negative, own = self._thevenin(layout, steady), Phasor(self.r, self.x)
        if self.kind == "ll":
            z = negative + own
        else:
            ground = negative * self.z0 + own * 3
            z = negative + ground if self.kind == "slg" else negative * ground / (negative + ground)
        # The value for a run that cannot start is of no account. That run reports its own cause.
        r, x = jnp.nan_to_num(jnp.maximum(z.real, 0)), jnp.nan_to_num(z.imag)
        sound = (self.r >= 0) & (self.z0 is None or self.z0 > 0)
        new = object.__new__(type(self))
        vars(new).update(vars(self), kind="3ph", z0=None, r=jnp.where(sound, r, -1), x=x)
        return new

    def _admittance(self) -> tuple[Any, Any]:
        if self.kind != "3ph":
            raise ValueError(f"This function takes three-phase faults only, not {self.kind!r}.")
        self._check_impedance()
        x = self.x + _BOLTED * ((self.r == 0) & (self.x == 0))
        square = self.r * self.r + x * x
        return self.r / square, -x / square


class BusFault(AbstractFault):
    """A fault at a bus, through the impedance `Zf = r + j x`, pu on the system base.

    An unbalanced fault is a shunt in the positive sequence, as in PSS/E. `Z2` is the Thevenin
    impedance of the grid as it is before any event, and `Z0` is `z0` times that.

    | `kind` | Fault | Shunt |
    |---|---|---|
    | `"3ph"` | Three-phase | `Zf` |
    | `"slg"` | Single line to ground | `Z2 + Z0 + 3 Zf` |
    | `"ll"` | Line to line | `Z2 + Zf` |
    | `"llg"` | Two lines to ground | `Z2` in parallel with `Z0 + 3 Zf` |

    Args:
        bus: Its name, or an integer from `System.index`, which may be traced.
        at: The time, s.
        clear: The time at which the fault is gone, s.
        z0: For a fault to ground, the ratio of the zero- to the positive-sequence impedance.
    """

    def __init__(
        self,
        bus: str | ArrayLike,
        at: ArrayLike,
        clear: ArrayLike = np.inf,
        *,
        r: ArrayLike = 0.0,
        x: ArrayLike = 1e-4,
        kind: FaultKind = "3ph",
        z0: ArrayLike | None = None,
    ) -> None:
        self._aim(bus, at)
        self._describe(kind, z0, r, x)
        self.clear = clear

    def _thevenin(self, layout: Layout, steady: SteadyState) -> Phasor:
        bus = self._find(layout, "bus")[0] - len(layout.units)
        weights = 1.0 * (np.arange(layout.n_buses) == bus)
        return thevenin_impedance(layout, steady, Phasor(weights, 0 * weights))

    def _changes(self, layout: Layout) -> list[Change]:
        index, valid = self._find(layout, "bus")
        clear, ordered = self._ending("clear", self.clear)
        admittance = self._admittance()
        if layout.has_capacitors and is_known(self.r) and np.any(self.r == 0):
            raise ValueError(
                "With dynamic lines, a fault without resistance would cause an undamped "
                "oscillation with the bus's capacitance. Give the fault some resistance, as in "
                "`r=1e-3, x=0`."
            )
        places = layout.values.varying.indices[layout.values.faults][:, 0] - len(layout.units)
        return [
            Change(time, first + index, sign * amount, False, valid & ordered & (self.r >= 0))
            for time, sign in ((self.at, 1), (clear, -1))
            for first, amount in zip(places, admittance, strict=True)
        ]


class LineFault(AbstractFault):
    """A fault part-way along a static branch, which is cleared by opening both of its ends.

    The position and all times may be traced, and have derivatives.

    Args:
        branch: Its name, with either bus first, or an integer from `System.index`, which may be
            traced. The near end is the first bus in the name that you give.
        at: The time, s.
        clear: The time at which the near end opens, s.
        where: The distance from the near end, as a fraction of the length.
        remote_clear: The time at which the far end opens, s, if that is not `clear`.
        reclose: The time at which both ends close again, s.
        permanent: Whether the fault is still there at `reclose`. Each end then opens again after
            the same delay as before, and stays open.
        kind: As in `BusFault`, and so are `z0`, `r` and `x`.
    """

    where: Any
    remote_clear: Any
    reclose: Any
    permanent: bool = eqx.field(static=True)

    _opens: ClassVar = True

    def __init__(
        self,
        branch: str | ArrayLike,
        at: ArrayLike,
        clear: ArrayLike = np.inf,
        *,
        where: ArrayLike = 0.5,
        remote_clear: ArrayLike | None = None,
        reclose: ArrayLike | None = None,
        permanent: bool = False,
        r: ArrayLike = 0.0,
        x: ArrayLike = 1e-4,
        kind: FaultKind = "3ph",
        z0: ArrayLike | None = None,
    ) -> None:
        self._aim(branch, at)
        self._describe(kind, z0, r, x)
        self.clear, self.where, self.remote_clear = clear, where, remote_clear
        self.reclose, self.permanent = reclose, bool(permanent)

    def _located(self, layout: Layout) -> tuple[Any, Any, Any, bool]:
        """Return the branch, the distance from its own first bus, if both are sound, and whether
        the near end is its second bus.
        """
        index, valid = self._find(layout, "branch")
        static = layout.values.on_lines.get("fault_g", np.full(len(layout.units), -1)) >= 0
        if not static.any() or (is_known(index) and not static[index]):
            name = layout.units[index].name if is_known(index) else "every branch"
            raise ValueError(
                f"A LineFault needs a static branch, but {name!r} is dynamic or has a model of "
                "its own. Give the line `static=True`, or use a BusFault and a TripBranch."
            )
        within = (self.where >= 0) & (self.where <= 1)
        if is_known(within) and not within:
            raise ValueError(f"A LineFault has `where={self.where}`, which must be from 0 to 1.")
        xp, flipped = numpy_for(index), self.name not in (None, *layout.targets["branch"])
        valid = valid & within & xp.asarray(static)[index]
        index = xp.where(xp.asarray(static)[index], index, static.argmax())
        return index, 1 - self.where if flipped else self.where, valid, flipped

    def _thevenin(self, layout: Layout, steady: SteadyState) -> Phasor:
        """The fault's current divides between the two ends. The line's charging is left out."""
        index, m, _, _ = self._located(layout)
        slots, values = layout.values.slots, jnp.append(steady.values, jnp.arange(2.0))

        def own(name: str, default: int) -> Any:
            paths = (f"{unit.name}.{name}" for unit in layout.units)
            places = [slots[x].place if x in slots else len(steady.values) + default for x in paths]
            return values[jnp.asarray(np.array(places))[index]]

        ends = np.array([(unit.terminals[0][1], unit.terminals[-1][1]) for unit in layout.units])
        near, far = (1.0 * (np.arange(layout.n_buses) == i) for i in jnp.asarray(ends)[index])
        tap = Phasor.unit(own("shift", 0)) / own("ratio", 1)
        weights = tap * ((1 - m) * near) + Phasor(m * far, 0 * far)
        inside = Phasor(own("r", 0), own("x", 0)) * (m * (1 - m))
        return thevenin_impedance(layout, steady, weights) + inside

    def _changes(self, layout: Layout) -> list[Change]:
        index, m, valid, flipped = self._located(layout)
        values, fault = layout.values, (m, *self._admittance())
        xp = numpy_for(index)
        *faulted, first, second = (xp.asarray(x)[index] for x in values.on_lines.values())
        flags = [values.first_online + leg for leg in xp.asarray(layout.windings)[:, index]]
        near, ordered = self._ending("clear", self.clear)
        far, last, valid = near, near, valid & ordered & (self.r >= 0)
        if self.remote_clear is not None:
            far, ordered = self._ending("remote_clear", self.remote_clear)
            last, valid = numpy_for(near, far).maximum(near, far), valid & ordered

        def shot(at: Any, near: Any, far: Any, last: Any) -> list[tuple[Any, Any, Any]]:
            rows = [(at, place, x) for place, x in zip(faulted, fault, strict=True)]
            if self.remote_clear is not None:
                ends = zip(
                    (near, far), (second, first) if flipped else (first, second), strict=True
                )
                rows += [x for t, place in ends for x in ((t, place, 1.0), (last, place, 0.0))]
            return rows + [(last, place, 0.0) for place in (*faulted, *flags)]

        rows = shot(self.at, near, far, last)
        if self.reclose is not None:
            reclose, _ = self._ending("reclose", self.reclose)
            if is_known(reclose, last) and not (reclose > last or reclose == np.inf):
                raise ValueError(f"A LineFault recloses at {reclose} s, before it is cleared.")
            valid &= (reclose > last) | (reclose == np.inf)
            rows += [(reclose, flag, 1.0) for flag in flags]
            if self.permanent:
                xp = numpy_for(reclose, self.at)
                later = reclose - xp.where(self.at == np.inf, 0, self.at)
                rows += shot(reclose, near + later, far + later, last + later)
        return [Change(time, place, amount, True, valid) for time, place, amount in rows]
