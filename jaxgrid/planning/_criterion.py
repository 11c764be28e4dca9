"""What all criteria share: a signed margin, the signal that sets it, and a panel to show it."""

import abc
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..common import check_positive, is_known
from ..results import Panel, Solution, least, panel_of

Signals: TypeAlias = Float[Array, "signals times"]
Limits: TypeAlias = list[tuple[float, str, float, float]]

FAR = 1e6  # The margin of a signal that does not count.
_FAILED = -1.0  # That of a run which is not `ok`.


class Margin(eqx.Module):
    """How far a run is from failing a criterion.

    Attributes:
        value: In the criterion's unit, and negative for a failure. It has derivatives. A run that
            is not `ok` has -1, with derivatives of zero.
        time: When the worst signal comes nearest to the limit or is furthest past it, s.
        decided: False if the run ended too early to tell.
    """

    value: Float[Array, "*batch"]
    time: Float[Array, "*batch"]
    decided: Bool[Array, "*batch"]
    _index: Int[Array, "*batch"]
    _names: tuple[str, ...] = eqx.field(static=True)

    @property
    def passed(self) -> Bool[Array, "*batch"]:
        """Whether the criterion is met. An undecided one is not."""
        return self.decided & (self.value >= 0)

    @property
    def worst(self) -> Any:
        """The name of the bus or unit with the least margin. A batch has an array of them."""
        if not is_known(self._index):
            raise ValueError("Read a margin's `worst` outside `jit` and `vmap`.")
        return np.array(self._names, object)[np.asarray(self._index)]

    def __repr__(self) -> str:
        if not eqx.is_array(self.value) or not is_known(self) or np.ndim(self.value):
            return "Margin()"
        where = f", {self.worst} at {self.time:g} s" if self.worst else ""
        return f"Margin({verdicts(self.value, self.decided)}, {self.value:+.4g}{where})"


def verdicts(value: Any, decided: Any) -> np.ndarray:
    return np.where(decided, np.where(np.asarray(value) >= 0, "pass", "fail"), "undecided")


class Judged(NamedTuple):
    """A criterion's findings on one run.

    Attributes:
        rank: For each signal, a number that is least for the worst.
        curves: What the criterion's panel shows of each signal; NaN where it shows nothing.
    """

    value: Float[Array, ""]
    time: Float[Array, ""]
    rank: Float[Array, " signals"]
    curves: Signals
    decided: Any = True


def least_room(
    sol: Solution, room: Signals, counted: Any, curves: Signals, smooth: Any, decided: Any = True
) -> Judged:
    """Return the findings from each signal's room at each time, where that is `counted`."""
    counted = jnp.broadcast_to(counted, room.shape)
    room = jnp.where(counted, room, FAR)
    each, worst = room.min(axis=1), room.min(axis=1).argmin()
    value = least(room.ravel(), counted.ravel() | ~counted.any(), smooth)
    shown = jnp.where(counted.any(axis=1, keepdims=True), curves, jnp.nan)
    return Judged(value, sol.ts[room[worst].argmin()], each, shown, decided)


def disturbance(sol: Solution) -> Float[Array, " 3"]:
    """Return the times of the first event, of the last fault's end and of the last event."""
    if sol._history is not None:
        return sol._history.disturbance()
    due = sol.event_times < sol.ts[-1]
    first = jnp.where(due.any(), jnp.min(sol.event_times, initial=jnp.inf), sol.ts[0])
    return jnp.stack([first, first, jnp.max(jnp.where(due, sol.event_times, first), initial=0)])


def check_numbers(criterion: Any, **values: Any) -> None:
    """Refuse a setting that is known not to be one number, zero or more."""
    for name, x in values.items():
        if x is None:
            continue
        if isinstance(x, str) or np.ndim(x) or (is_known(x) and not np.asarray(x) >= 0):
            raise ValueError(
                f"{type(criterion).__name__} has `{name}={x!r}`, but needs a number, zero or more."
            )


class AbstractCriterion(eqx.Module):
    """A requirement on a run. Call it with a `Solution`, or a batch of them, to get a `Margin`."""

    unit: ClassVar[str] = ""
    _scale: ClassVar[float] = 1.0  # A margin that counts as large, to rank unlike criteria.

    @property
    @abc.abstractmethod
    def name(self) -> str:
        """The heading of its columns in a screen."""

    @abc.abstractmethod
    def _signals(self, sol: Solution) -> tuple[str, ...]:
        """Return the outputs that it judges."""

    @abc.abstractmethod
    def _judge(self, sol: Solution, signals: tuple[str, ...], smooth: Any) -> Judged: ...

    @abc.abstractmethod
    def _axis(self, start: float, cleared: float) -> tuple[str, Limits]:
        """Return the label of its panel and the lines in it, given the times of the fault."""

    def _outputs(self) -> tuple[str, ...]:
        """Return the outputs that it needs besides voltages, speeds and rotor angles."""
        return ()

    def _settings(self) -> str:
        """Return its numbers and patterns, for a report."""
        given = {k: x for k, x in vars(self).items() if x is not None and not callable(x)}
        shown = (f"{k} = {np.asarray(x).tolist()}" for k, x in given.items() if np.ndim(x) < 2)
        return ", ".join(shown)

    def _owners(self, sol: Solution) -> tuple[str, ...]:
        """Return the bus or the unit that each signal stands for."""
        return tuple(name.partition(".")[0] for name in self._signals(sol))

    def __call__(self, sol: Solution, *, smooth: float | None = None) -> Margin:
        """Return the margin.

        Args:
            smooth: In the criterion's unit. Signals and times within about that much of the worst
                then count too, so the gradient does not jump when another becomes the worst.
        """
        check_positive(smooth=smooth)
        found = self._findings(sol, smooth)
        index = found.rank.argmin(axis=-1)
        return Margin(found.value, found.time, found.decided, index, self._owners(sol))

    def _findings(self, sol: Solution, smooth: Any = None) -> Judged:
        if not isinstance(sol, Solution):
            raise ValueError(f"A criterion takes a Solution, not a {type(sol).__name__}.")
        return _findings(self, sol, self._signals(sol), smooth)

    def _panel(self, sol: Solution, worst: int) -> Panel:
        if sol.ok.ndim:
            raise ValueError("A criterion is drawn for one run, not for a batch.")
        found, times = jax.device_get((self._findings(sol), disturbance(sol)))
        (label, limits), ts = self._axis(*times[:2].tolist()), np.asarray(sol.ts)
        curves, order = np.asarray(found.curves), np.argsort(found.rank, kind="stable")
        panel = panel_of(label, ts[None], self._owners(sol), curves[:, None], worst, order)
        point = float(found.time), float(np.interp(found.time, ts, curves[order[0]]))
        return panel._replace(limits=limits, point=point if sol.ok and limits else None)


@jax.jit(static_argnums=2)
def _findings(
    criterion: AbstractCriterion, sol: Solution, signals: tuple[str, ...], smooth: Any
) -> Judged:
    def single(sol: Solution) -> Judged:
        found, whole = criterion._judge(sol, signals, smooth), sol.ok | sol._predicted
        value = jnp.where(whole, found.value, _FAILED)
        return found._replace(value=value, decided=jnp.asarray(found.decided) | ~whole)

    for _ in range(sol.ok.ndim):
        single = jax.vmap(single)
    return single(sol)


class OwnCriterion(AbstractCriterion):
    """A user's function, from a `Solution` to a margin that is negative for a failure."""

    function: Callable[[Solution], Any] = eqx.field(static=True)

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", "").strip("<>") or "own criterion"

    def _outputs(self) -> tuple[str, ...]:
        return ("*",)

    def _signals(self, sol: Solution) -> tuple[str, ...]:
        return tuple(name for name in sol.names if name.endswith(".voltage_magnitude"))

    def _judge(self, sol: Solution, signals: tuple[str, ...], smooth: Any) -> Judged:
        found, voltages = self.function(sol), sol[signals]
        value = found.value if isinstance(found, Margin) else found
        if np.ndim(value) or not jnp.issubdtype(jnp.result_type(value), jnp.floating):
            raise ValueError(
                f"The criterion {self.name!r} must return one real number, a margin that is "
                f"negative for a failure. It returned {jnp.result_type(value)}{np.shape(value)}."
            )
        moved = -jnp.abs(voltages - voltages[:, :1]).max(axis=1)
        return Judged(value, sol.ts[-1], moved, voltages, getattr(found, "decided", True))

    def _axis(self, start: float, cleared: float) -> tuple[str, Limits]:
        return "Voltage, pu", []
