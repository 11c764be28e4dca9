"""What the solver needs to know about events that the state triggers.

A *guard* is picked up while its signal is strictly beyond its level. It *acts* once it has been so
for its delay, and is then latched. Each of its *switches* is made a lag later, and changes the
equations. All guards are rows of one table.

The state of a solve is its unknowns, followed by three parts that the guards add:

- The outputs of any filters, which follow the unknowns but do not act on them.
- For each guard, when its timer would have started had it never paused. While the guard is not
  picked up, this is minus the time on the timer.
- The time of the latest switch, which only derivatives use.
"""

import abc
from typing import Any, NamedTuple, TypeAlias, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from ..compiling import returned

Tree = TypeVar("Tree")
PerGuard: TypeAlias = Float[Array, " guards"]

# The shares of a step at which signals are evaluated, and the quartic through five such values.
NODES = (1 - np.cos(np.arange(5) * np.pi / 4)) / 2
THROUGH_NODES = np.linalg.inv(np.vander(NODES, increasing=True))


@returned
class Triggers(NamedTuple):
    """The table of guards, and that of their switches.

    Attributes:
        sense: 1 for a guard that is picked up above its level, and -1 for one that is below.
        memory: For how long a guard that has dropped out keeps the time on its timer.
        previous: The guard that must have acted before this one picks up, or -1.
        fatal: Whether its acting ends the solve, as chatter.
        owner: Each switch's guard, or -1 if `AbstractDAE.settled` makes it.
    """

    signal: Int[Array, " guards"]
    sense: PerGuard
    level: PerGuard
    delay: PerGuard
    memory: PerGuard
    previous: Int[Array, " guards"]
    fatal: Bool[Array, " guards"]
    owner: Int[Array, " switches"]
    lag: Float[Array, " switches"]


@returned
class Latches(NamedTuple):
    """The discrete state. The time of something that has not happened is infinite.

    Attributes:
        entered: When each guard last picked up, and `left` when it last dropped out.
        made: When each switch was made. The equations have all those that are finite.
        armed: A guard that is not armed never picks up.
        cache: Whatever the DAE keeps from one change of its equations to the next.
    """

    picked: Bool[Array, " guards"]
    entered: PerGuard
    left: PerGuard
    acted: PerGuard
    made: Float[Array, " switches"]
    armed: Bool[Array, " guards"]
    cache: Any = None

    @staticmethod
    def fresh(guards: int, switches: int) -> "Latches":
        no, never = jnp.zeros(guards, bool), jnp.full(guards, jnp.inf, float)
        return Latches(no, -never, -never, never, jnp.full(switches, jnp.inf, float), ~no)

    def after(self, made: Bool[Array, " switches"] | bool) -> "Latches":
        """Return them with only some of the switches made."""
        return self._replace(made=jnp.where(made, self.made, jnp.inf), cache=None)


@returned
class Marks(NamedTuple):
    """In which step, and at what share of it, each guard picked up. Step -1 is an earlier solve.

    Attributes:
        first: When its timer last started from zero.
        last: When it last picked up.
    """

    first: Int[Array, " guards"]
    first_share: PerGuard
    last: Int[Array, " guards"]
    last_share: PerGuard


class AbstractGuards(eqx.Module):
    """The guards of a DAE.

    Attributes:
        read: Positions of the unknowns that the filters and the signals need.
        filters: How many there are.
        sums: Whether any guard may have a memory.
        first_step: The step tried after a switch, if that is longer than the one after a break.
    """

    triggers: eqx.AbstractVar[Triggers]
    read: eqx.AbstractVar[tuple[int, ...]]
    filters: eqx.AbstractVar[int]
    sums: eqx.AbstractVar[bool]
    first_step: eqx.AbstractVar[float]

    @abc.abstractmethod
    def signals(
        self,
        equations: Any,
        ts: Float[Array, " 5"],
        nodes: Float[Array, "5 read"],
        filtered: Float[Array, "5 filters"],
    ) -> Float[Array, "5 signals"]:
        """Return the signals at the nodes of a step."""

    def filtered(
        self, start: Float[Array, " filters"], h: Float[Array, ""], nodes: Float[Array, "5 read"]
    ) -> Float[Array, "5 filters"]:
        """Return the filters' outputs over a step, as the coefficients of quartics."""
        return jnp.zeros((5, 0))


def added(guards: AbstractGuards | None) -> int:
    """Return how many entries the guards add to the state."""
    return 0 if guards is None else guards.filters + len(guards.triggers.level) + 1


def parts(guards: AbstractGuards, extra: Float[Array, " added"]) -> list[Array]:
    """Return the filters' outputs, the timers' starts and the time of the latest switch."""
    return jnp.split(extra, [guards.filters, len(extra) - 1])


def latched(tree: Tree, latches: Latches | None) -> Tree:
    """Return a pytree with other latches in place of those that it holds."""

    def is_latches(x: Any) -> bool:
        return isinstance(x, Latches)

    if latches is None:
        return tree
    return jax.tree.map(lambda x: latches if is_latches(x) else x, tree, is_leaf=is_latches)
