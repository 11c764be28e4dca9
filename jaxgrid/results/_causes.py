"""Why a run ended early, as a number that a compiled program can return, and in words."""

from collections.abc import Mapping
from enum import IntEnum

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Int


class Cause(IntEnum):
    NONE = 0
    LOST_SYNCHRONISM = 1
    VOLTAGE_COLLAPSE = 2
    EXTRAPOLATED = 3
    UNKNOWN = 4
    NO_CONVERGENCE = 5
    OUT_OF_STEPS = 6
    EVENTS = 7
    NO_STEADY_STATE = 8
    NO_POWER_FLOW = 9
    PARAMETER = 10
    TOLERANCE = 11
    EARLIER_RUN = 12
    CHATTER = 13
    UNSTABLE = 14


REASONS: dict[int, str] = {
    Cause.NONE: "",
    Cause.LOST_SYNCHRONISM: "synchronism was lost",
    Cause.VOLTAGE_COLLAPSE: "the voltage collapsed",
    Cause.EXTRAPOLATED: "the surrogate was asked outside what it was fitted on",
    Cause.UNKNOWN: "the run failed",
    Cause.NO_CONVERGENCE: "the solver did not converge, even at the smallest step size",
    Cause.OUT_OF_STEPS: "the solver used all of `max_steps`",
    Cause.EVENTS: "the run cannot start, because an event or an input is not valid",
    Cause.NO_STEADY_STATE: "the run cannot start, because a unit is outside a limit or not at rest",
    Cause.NO_POWER_FLOW: "the run cannot start, because no power flow solution was found",
    Cause.PARAMETER: "the run cannot start, because a parameter is out of range",
    Cause.TOLERANCE: "the run cannot start, because single precision cannot reach its tolerance",
    Cause.EARLIER_RUN: "the run cannot start, because it cannot go on from its initial state",
    Cause.CHATTER: "a relay chattered",
    Cause.UNSTABLE: "the surrogate finds this point unstable, and was not fitted there",
}


def first_cause(found: Mapping[Cause, ArrayLike]) -> Int[Array, "*batch"]:
    """Return the first cause whose condition holds, or `Cause.NONE`."""
    code = jnp.zeros((), jnp.int8)
    for cause, holds in reversed([*found.items()]):
        code = jnp.where(holds, jnp.int8(cause), code)
    return code
