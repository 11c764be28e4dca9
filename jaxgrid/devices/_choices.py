"""Flags that only choose between signals, so that units which differ in them share their code."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

Result = TypeVar("Result")


def choice(*allowed: int, alike: tuple[int, ...] | None = None, **kwargs: Any) -> Any:
    """Declare a flag that the equations read through `choose`.

    Args:
        alike: The values that give a model the same states and signals; all by default.
    """
    return eqx.field(
        static=True, metadata={"allowed": allowed, "alike": alike or allowed}, **kwargs
    )


@dataclass(frozen=True, eq=False)
class Mixed:
    """A choice in which the units of one model differ: the values among them, and this unit's."""

    values: tuple[int, ...]
    own: Int[Array, ""]

    def __bool__(self) -> bool:
        raise TypeError("A choice may differ between units, so read it through `choose`.")

    def __eq__(self, other: object) -> bool:
        return bool(self)


def choose(flag: int | Mixed, signal: Callable[[int], Result]) -> Result:
    """Return `signal(flag)`. Only the values that some unit has are evaluated."""
    if not isinstance(flag, Mixed):
        return signal(flag)
    result = signal(flag.values[0])
    for value in flag.values[1:]:
        result = jax.tree.map(partial(jnp.where, flag.own == value), signal(value), result)
    return result
