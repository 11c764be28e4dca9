"""A test of any device for equilibrium and finite derivatives."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..common import require_float64
from ..compiling import jit
from ..devices._model import Device
from ..devices._units import IdealSource
from ..grid import Case
from ..grid.assembly import Given, Layout, System, grid_equations, steady_state
from ..grid.case import Bus, Generator, Line

_UNIT = "gen_2_1"
_DISTURBANCES = {  # A factor on the voltages, and the size of a random change in every unknown.
    "at rest": (1.0, 0.0),
    "near rest": (1.0, 1e-3),
    "at half its voltage": (0.5, 0.0),
    "at zero voltage": (0.0, 0.0),
}


@partial(jit, static_argnums=0, brief=True)
def _slopes(
    layout: Layout, parameters: Float[Array, " parameters"], given: Given, factor: Any, change: Any
) -> tuple[Array, tuple[Array, Array]]:
    """Return the sum of all equations and outputs, and its gradient in parameters and unknowns."""

    def total(parameters: Array, change: Array) -> Array:
        steady = steady_state.inline(layout, parameters, given)[0]
        equations = grid_equations(layout, *layout.values.halves(steady.values))
        y = steady.y * jnp.where(jnp.arange(len(change)) < layout.local.size, 1, factor) + change
        models = equations.at(y)
        outputs = [models.results(bank, "output") for bank in layout.banks]
        terms = jax.tree.leaves((equations.rhs(jnp.zeros(()), y), equations.mass, outputs))
        return sum(map(jnp.sum, terms), jnp.zeros(()))

    return jax.value_and_grad(total, (0, 1))(parameters, change)


def _check_slopes(system: System) -> None:
    layout = system._layout
    direction = np.random.default_rng(0).standard_normal(len(layout.unknown_names))
    for where, (factor, size) in _DISTURBANCES.items():
        found = _slopes(
            layout, system._parameters, system._setup.given, np.float64(factor), size * direction
        )
        total, (in_parameters, in_unknowns) = jax.device_get(found)
        if not np.isfinite(total):
            raise ValueError(
                f"Its equations or outputs are not finite {where}. Look for a division by zero."
            )
        bad = [layout.unknown_names[i] for i in np.flatnonzero(~np.isfinite(in_unknowns))]
        slopes = System(in_parameters, system._setup).get()
        bad += [path for path, slope in slopes.items() if not np.isfinite(slope).all()]
        if bad:
            own = [name for name in bad if name.startswith(_UNIT)] or bad
            raise ValueError(
                f"Its derivative in {', '.join(own[:3])} is not finite {where}. Look for a root or "
                "a division at zero, also in a branch of `jnp.where` that is not taken."
            )


def check_device(
    device: Device,
    points: Sequence[tuple[float, float, float]] = ((0.5, 0.0, 1.0), (0.7, 0.1, 1.03)),
) -> None:
    """Raise a `ValueError` unless a device starts in steady state and has finite derivatives.

    The device is connected as `gen_2_1` through a line to an infinite bus. The check takes
    reverse-mode derivatives with respect to every parameter and state: in steady state, near it,
    and at half and at zero voltage.

    Args:
        device: A whole unit. Put a part into a `SynchronousGenerator` or the like first.
        points: The operating points to test. Each is the device's active and reactive power, in pu
            of its rating, and the voltage of the infinite bus.
    """
    require_float64("Checking a device")
    if np.ndim(points) != 2 or np.shape(points)[1] != 3:
        raise ValueError(f"`points` is {points}, but must be a list of (p, q, voltage).")
    for p, q, voltage in points:
        generators = [
            Generator(1, IdealSource(r=0.0, x=0.01), v_set=voltage),
            Generator(2, device, p=p, q=q, v_set=None, remote_bus=1),
        ]
        buses = [Bus(1, slack=True, angle=0.3), Bus(2, angle=0.3)]
        try:
            system = Case(buses, generators=generators, branches=[Line(1, 2, x=0.1)]).build()
            _check_slopes(system)
        except ValueError as error:
            raise ValueError(
                f"{type(device).__name__} fails at p = {p:g} and q = {q:g}. {error}"
            ) from None
