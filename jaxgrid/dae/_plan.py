"""What a solve is given besides its equations, and what it says of itself."""

from collections.abc import Callable
from typing import Any, NamedTuple

from jaxtyping import Array, Float

from ..compiling import returned
from ._guards import Latches
from ._problem import Count, Flag, Scalar, Vector
from ._solver import AbstractKvaerno


class Plan(NamedTuple):
    """The choices that shape the compiled program.

    Attributes:
        saved: Positions of the sampled unknowns.
        stride: Steps between checkpoints, if any are kept.
        room: For how many steps derivatives keep the stages, as far as those fit.
    """

    solver: AbstractKvaerno
    max_steps: int
    saved: tuple[int, ...]
    stride: int | None = None
    room: int = 1024


@returned
class Warm(NamedTuple):
    """What a solve leaves for the next one in a row.

    Attributes:
        arrays: Those of the factors and of the last step.
        step: The length to try.
        changed: Whether the equations have changed since, so that the first step must restart.
    """

    arrays: list[Array]
    step: Scalar
    changed: Flag


class Settings(NamedTuple):
    """What steers the steps. The first six are arguments of `integrate`.

    Attributes:
        origin: As in `Refinement`.
        pilot: A pytree that is called with the inputs and the settings. It returns whether a
            derivative needs a pilot solve, and the inputs of that.
    """

    rtol: Scalar
    atol: Scalar
    first_step: Scalar
    min_step: Scalar
    max_step: Scalar
    stop: Callable[[Scalar, Vector], Flag] | None
    origin: Vector
    pilot: Callable[[Any, "Settings"], tuple[Flag, Any]] | None
    warm: Warm | None = None


@returned
class Report(NamedTuple):
    """The outcome of a solve, and the solver's statistics.

    Attributes:
        ok: Whether it reached the last time.
        exhausted: Whether it stopped because it reached `max_steps`.
        stopped: Whether `stop` ended it.
        t: The time reached.
        worst: The unknown with the largest error or residual in the last step tried.
        step_times: The start, the end of each accepted step, then `t` repeated.
        steps: Accepted steps.
        rejected: Rejected steps.
        factorisations: Factorisations in accepted steps.
        iterations: Newton iterations in accepted steps.
        acted: The time at which each of `guards` acted, or infinity. With `repeats`, there is a row
            for each repetition. These times have derivatives.
        chatter: The index of the guard that acted too often, or -1.
    """

    ok: Flag
    exhausted: Flag
    stopped: Flag
    t: Scalar
    worst: Count
    step_times: Float[Array, " max_steps+1"]
    steps: Count
    rejected: Count
    factorisations: Count
    iterations: Count
    acted: Float[Array, "*turns guards"] | None = None
    chatter: Count | None = None


@returned
class Ending(NamedTuple):
    """The results of a solve that have no derivatives. It leaves a `Warm` if it was given one."""

    report: Report
    warm: Warm | None
    latches: Latches | None
