r"""The critical clearing time by bisection, and its derivative.

Let $\phi(t_c, p)$ be the spread of the angles at the moment when the shortest unstable fault
passed `max_angle`. So near the boundary of stability, that boundary is a level set of $\phi$:

$$\frac{d t_c}{d p} = -\frac{\partial \phi / \partial p}{\partial \phi / \partial t_c}.$$
"""

import math
import warnings
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from ..common import (
    Patterns,
    SimulationError,
    as_floats,
    check_positive,
    converting,
    is_known,
    is_pattern,
    numpy_for,
    raise_unless,
    require_float64,
    select,
)
from ..compiling import first_order_only, zero_tangent
from ..grid.assembly import Layout, System, start
from ..grid.run import (
    TOLERANCE,
    AbstractEvent,
    BusFault,
    TripBranch,
    angles_of,
    groups,
    islands_of,
    resolve,
    simulate,
    spread,
)
from ..results import REASONS, Cause, Solution
from ..sweeps import sweep_quietly

Scalar = Float[Array, ""]


class _Bracket(NamedTuple):
    """Two durations, and when and why the run of the longer one ended."""

    stable: Scalar
    unstable: Scalar
    end: Scalar
    cause: Int[Array, ""]

    @property
    def failed(self) -> Bool[Array, ""]:
        """Whether that run shows neither stability nor its loss."""
        return self.cause > Cause.VOLTAGE_COLLAPSE


class _Fault(eqx.Module):
    """All of a search except the bus."""

    system: System
    trip: Int[Array, ""] | None
    settings: dict[str, Scalar]

    def events(self, bus: Any, clear: Any) -> list[AbstractEvent]:
        fault = BusFault(bus, 0.0, clear, r=self.settings["r"], x=self.settings["x"])
        return [fault] if self.trip is None else [fault, TripBranch(self.trip, clear)]

    def run(self, bus: Array, clear: Scalar, end: Scalar, max_angle: Scalar | None) -> Solution:
        layout = self.system._layout
        return simulate(
            self.system,
            jnp.stack([0 * end, end]),
            self.events(bus, clear),
            outputs=[layout.unknown_names[i] for i in angles_of(layout).unknowns],
            rtol=self.settings["rtol"],
            atol=self.settings["atol"],
            max_angle=max_angle,
            throw=False,
        )

    def __call__(self, bus: Int[Array, ""]) -> _Bracket:
        return _bisect(self, bus)


@jax.custom_jvp
@jax.jit
def _bisect(fault: _Fault, bus: Int[Array, ""]) -> _Bracket:
    s = fault.settings

    def unfinished(b: _Bracket) -> Array:
        return (b.unstable - b.stable > s["resolution"]) & (b.stable < s["max_duration"])

    def halve(b: _Bracket) -> _Bracket:
        clear = jnp.minimum((b.stable + b.unstable) / 2, s["max_duration"])
        sol: Any = fault.run(bus, clear, clear + s["horizon"], s["max_angle"])
        longer = b._replace(stable=clear)
        shorter = _Bracket(b.stable, clear, sol.step_times[-1], sol._cause)
        return jax.tree.map(lambda x, y: jnp.where(sol.ok, x, y), longer, shorter)

    zero = jnp.zeros(())
    return jax.lax.while_loop(
        unfinished, halve, _Bracket(zero, zero + jnp.inf, zero, jnp.int8(Cause.NONE))
    )


@jax.jit
def _slopes(fault: _Fault, bus: Int[Array, ""], b: _Bracket) -> _Fault:
    """Return the derivatives of the clearing time: zero unless a loss of step bounds it."""
    bounded = (b.cause == Cause.LOST_SYNCHRONISM) & (b.stable > 0)
    layout = fault.system._layout
    online = jnp.ones(len(layout.units), bool)
    if fault.trip is not None:
        online = online.at[jnp.asarray(layout.windings)[:, fault.trip]].set(b.end <= b.unstable)
    group = groups(layout, online, fault.trip is not None)

    def apart(varied: tuple[_Fault, Scalar]) -> Scalar:
        angles = varied[0].run(bus, varied[1], jnp.where(bounded, b.end, 0), None)["*"]
        return spread(angles[:, 1] - angles[:, 0], group)

    in_values, in_time = eqx.filter_grad(apart)((fault, jnp.where(bounded, b.unstable, 0)))
    factor = jnp.where(bounded & (in_time != 0), -1 / in_time, 0)
    return jax.tree.map(lambda slope: factor * slope, in_values)


@_bisect.defjvp
def _bisect_jvp(primals: Any, tangents: Any) -> Any:
    primals = first_order_only(primals)
    bracket = _bisect(*primals)
    slopes = _slopes(*primals, bracket)
    moved = eqx.filter(tangents[0], jax.tree.map(eqx.is_inexact_array, primals[0]))
    change = sum(map(jnp.vdot, jax.tree.leaves(slopes), jax.tree.leaves(moved)))
    return bracket, jax.tree.map(zero_tangent, bracket)._replace(stable=change)


def _bus_indices(layout: Layout, bus: Any) -> Any:
    if eqx.is_array_like(bus):
        return bus
    indices = layout.targets["bus"]
    found = np.array([indices[name] for name in select(bus, indices, "bus in service")])
    return found[0] if isinstance(bus, str) and not is_pattern(bus) else found


def critical_clearing_time(
    system: System,
    bus: Patterns | ArrayLike,
    *,
    trip: str | ArrayLike | None = None,
    r: ArrayLike = 0.0,
    x: ArrayLike = 1e-4,
    max_duration: float = 1.0,
    horizon: float = 5.0,
    resolution: float = 1e-4,
    max_angle: float = 2 * math.pi,
    rtol: float = TOLERANCE,
    atol: float = TOLERANCE,
    throw: bool = True,
) -> Float[Array, "*buses"]:
    """Return the longest fault duration after which the system stays in synchronism, s.

    It works under `jit`, `vmap`, `grad` and `jvp`. The result is infinite if the system survives a
    fault of `max_duration`, and zero if it survives no fault; in both cases its derivatives are
    zero. Synchronism is judged within each island. A run that ends in voltage collapse counts as
    unstable. If such a collapse sets the clearing time, the derivatives are zero too.

    Args:
        system: From `Case.build`.
        bus: The name of the faulted bus. For an array of results, give a pattern, a list or
            integers from `System.index`.
        trip: A branch that opens as the fault clears.
        r: The fault's resistance, and `x` its reactance, as in `BusFault`.
        max_duration: The longest fault to try, s.
        horizon: How long the system must stay in synchronism after clearing, s.
        resolution: The precision to which the bisection finds the clearing time, s.
        max_angle: As in `simulate`, and so are `rtol` and `atol`.
        throw: If false, a failure gives NaN, with derivatives of zero, instead of an error. Outside
            `jit` and `vmap` a warning says so.

    Raises:
        SimulationError: If the result is set by a failure of the solver rather than by a loss of
            stability.
    """
    require_float64("A clearing time")
    system._check_single("A clearing time")
    if throw:
        start(system)
    layout = system._layout
    settings = {
        "max_duration": max_duration,
        "horizon": horizon,
        "resolution": resolution,
        "atol": atol,
    }
    check_positive(**settings, max_angle=max_angle)
    if is_known(settings) and not (
        max_duration + horizon < math.inf and resolution > 1e-12 * max_duration
    ):
        raise ValueError(
            "`max_duration` and `horizon` must be finite, and `resolution` over 1e-12 s."
        )
    if np.bincount(islands_of(layout)[layout.bus[angles_of(layout).units]]).max(initial=0) < 2:
        raise ValueError(
            "Losing synchronism takes two machines, grid-forming units or ideal sources in one "
            "island, but no island of this system has two."
        )
    indices = _bus_indices(layout, bus)
    xp = numpy_for(indices)
    flat = xp.ravel(indices)
    branch = None if trip is None else TripBranch(trip, 0.0)._find(layout, "branch")[0]
    BusFault(flat, 0.0)._find(layout, "bus")
    resolve(layout, [BusFault(flat[0], 0.0, r=r, x=x)], 0.0)
    settings |= {"r": r, "x": x, "max_angle": max_angle, "rtol": rtol}
    branch = None if branch is None else jnp.asarray(branch)
    fault = _Fault(system, branch, {name: as_floats(value) for name, value in settings.items()})

    def times(b: _Bracket) -> Array:
        found = jnp.where(b.unstable == jnp.inf, jnp.inf, b.stable)
        return jnp.where(b.failed, jnp.nan, found).reshape(xp.shape(indices))

    if is_known(fault, flat):
        with converting("the times so far, and NaN for the other buses", lambda x: times(x.values)):
            b = sweep_quietly(fault, flat, None, None, None, "Clearing times").values
    else:
        b = jax.lax.map(lambda index: fault(index), flat)

    def explain(evidence: tuple[_Bracket, np.ndarray]) -> SimulationError:
        b, buses = evidence
        i = np.argmax(b.failed)
        bus = layout.topology.buses[buses[i] - len(layout.units)]
        return SimulationError(
            f"The run of a fault of {b.unstable[i]:.4g} s at {bus} failed at t = {b.end[i]:.4g} s, "
            f"before any loss of step: {REASONS[int(b.cause[i])]}. `simulate` that fault to see "
            "more. With `throw=False` such a clearing time is NaN."
        )

    if throw:
        return raise_unless(~b.failed.any(), (b, flat), explain, times(b))
    if is_known(b, flat) and b.failed.any():
        warnings.warn(str(explain((b, np.asarray(flat)))), stacklevel=2)
    return times(b)
