"""State events for a `DAE` of your own."""

from collections.abc import Callable
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from ..common import is_known
from ._guards import AbstractGuards, Latches, Triggers
from ._problem import DAE, AbstractDAE, AbstractEquations, Count, Scalar, Vector


class Guards(eqx.Module):
    """Conditions on the state that switch the equations of a `DAE`.

    A guard is picked up while its entry of `g` is positive, and acts once it has been so for
    `delay`. With guards, `f` takes a fifth argument: how often each of them has switched.

    Attributes:
        g: A function of `t`, `y` and the DAE's `args` that gives a vector.
        delay: The pick-up time. Like `lag` and `memory`, it is one time for all guards, or one for
            each.
        lag: The time from when a guard acts until the equations switch. Nothing can cancel the
            switch during this time.
        memory: How long a guard that has dropped out keeps its timer's value before it resets.
        repeats: With 0, a guard is latched once it has acted. Otherwise it may act this many more
            times, each after dropping out. Acting again after that counts as chatter, and ends the
            solve.
    """

    g: Callable[[Scalar, Vector, Any], Array] = eqx.field(static=True)
    delay: ArrayLike = 0.0
    lag: ArrayLike = 0.0
    memory: ArrayLike | None = None
    repeats: int = eqx.field(static=True, default=0)

    def __check_init__(self) -> None:
        for name in ("delay", "lag", "memory", "repeats"):
            value = getattr(self, name)
            if value is not None and is_known(value) and not np.all(np.asarray(value) >= 0):
                raise ValueError(f"The guards' `{name}` is {value}, but must be zero or more.")


class _OfFunction(AbstractGuards):
    triggers: Triggers
    g: Callable[[Scalar, Vector, Any], Array] = eqx.field(static=True)
    read: tuple[int, ...] = eqx.field(static=True)
    sums: bool = eqx.field(static=True)
    filters: ClassVar = 0
    first_step: ClassVar = 0.0

    def signals(self, equations: Any, ts: Array, nodes: Array, filtered: Array) -> Array:
        return jax.vmap(lambda t, y: jnp.ravel(self.g(t, y, equations.dae.args)))(ts, nodes)


class _Switched(AbstractEquations):
    mass: Vector
    dae: DAE
    piece: Count
    counts: Int[Array, " guards"]

    def rhs(self, t: Scalar, y: Vector) -> Vector:
        f: Any = self.dae.f
        return f(t, y, self.dae.args, self.piece, self.counts)

    def bounds(self, t: Scalar, y: Vector) -> tuple[Vector, Vector] | None:
        return self.dae.bounds


class Triggered(AbstractDAE):
    """A `DAE` with its guards. Each time that one may act is a row of the table."""

    dae: DAE
    table: _OfFunction
    state: Latches
    count: int = eqx.field(static=True)

    def __init__(self, dae: DAE, guards: Guards, t0: Scalar, y0: Vector) -> None:
        self.dae, turns = dae, guards.repeats + 1 + (guards.repeats > 0)
        self.count = count = jax.eval_shape(guards.g, t0, y0, dae.args).size
        rows = np.arange(count * turns)

        def column(x: Any) -> Float[Array, " rows"]:
            return jnp.tile(jnp.broadcast_to(jnp.asarray(x, float), count), turns)

        triggers = Triggers(
            signal=jnp.asarray(rows % count),
            sense=column(1),
            level=column(0),
            delay=column(guards.delay),
            memory=column(0 if guards.memory is None else guards.memory) * (rows < count),
            previous=jnp.asarray(np.maximum(rows - count, -1)),
            fatal=jnp.asarray(rows >= count * (guards.repeats + 1)),
            owner=jnp.asarray(rows),
            lag=column(guards.lag),
        )
        sums = guards.memory is not None
        table: Any = _OfFunction  # Type checkers take its abstract attributes for fields.
        self.table = table(triggers, guards.g, tuple(range(len(y0))), sums)
        self.state = Latches.fresh(len(rows), len(rows))

    @property
    def breaks(self) -> Float[Array, " breaks"]:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self.dae.breaks

    @property
    def guards(self) -> AbstractGuards:
        return self.table

    @property
    def latches(self) -> Latches:
        return self.state

    def equations(self, piece: Count) -> AbstractEquations:
        counts = jnp.isfinite(self.state.made).reshape(-1, self.count).sum(axis=0)
        return _Switched(self.dae.mass, self.dae, piece, counts)
