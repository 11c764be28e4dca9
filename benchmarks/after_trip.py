"""The frequency study from its trip on, as plain equations for other solvers."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxgrid.grid.assembly._equations import grid_equations
from jaxgrid.grid.assembly._system import start


class AfterTrip:
    """`mass * y' = f(y)`, where the tripped unit's states stay as they are.

    Attributes:
        y0: The state just before the trip.
        ts: The study's sample times from the trip on.
        speeds: The positions of the surviving machines' speeds.
    """

    def __init__(self, study: Any, params: dict[str, float]) -> None:
        system = study.system(params)
        layout, steady = system._layout, start(system)
        (trip,) = study.events
        fixed, varying = layout.values.halves(steady.values)
        tripped = layout.values.first_online + layout.position[trip.name]
        self.equations = equations = grid_equations(layout, fixed, varying.at[tripped].set(0))
        self.y0, self.ts = steady.y, study.ts[study.ts >= trip.at]
        self.mass = jnp.where(equations.active(), equations.mass, 1)
        units = [name.partition(".")[0] for name in study.outputs if name.endswith(".speed")]
        self.speeds = np.array([layout.unknown_names.index(f"{u}.shaft.omega") for u in units])

        # With stator-flux machines the algebraic equations are linear, with a constant matrix.
        self._algebraic = algebraic = np.flatnonzero(self.mass == 0)

        def mismatch(z: jax.Array) -> jax.Array:
            return equations.rhs(0.0, self.y0.at[algebraic].set(z))[algebraic]

        self._inverse = jnp.linalg.inv(jax.jit(jax.jacfwd(mismatch))(self.y0[algebraic]))
        self.consistent = jax.jit(self._consistent)

    def _consistent(self, y: jax.Array) -> jax.Array:
        """Return `y` with its algebraic unknowns solved for."""
        mismatch = self.equations.rhs(0.0, y)[self._algebraic]
        return y.at[self._algebraic].add(-self._inverse @ mismatch)
