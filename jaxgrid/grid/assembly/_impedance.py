"""The Thevenin impedance of the grid at the start, as a fault sees it in its first instant."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from ...compiling import jit
from ...dae._problem import Matrix
from ...devices._phasor import Phasor
from ._equations import grid_equations
from ._layout import Layout
from ._start import SteadyState

_REFINEMENTS = 3  # The factors are made for Newton's method, and are not exact.


def _check_phasor(layout: Layout) -> None:
    """Refuse a grid in which a current is a state where it should follow the voltage at once."""
    holding = [i for x in layout.banks if x.model.role not in (None, "following") for i in x.units]
    lagging = [i for bank in layout.banks if bank.model.zero_when_open for i in bank.units]
    for bank in layout.banks:
        for i in bank.positions("output", "injection")[:1]:
            if ("voltage", 0) not in layout.banks.needs(bank, "output", i, bank.units):
                lagging += np.intersect1d(bank.units, holding).tolist()
    if lagging:
        raise ValueError(
            f"An unbalanced fault needs phasor models, but {layout.units[lagging[0]].name!r} has "
            "electromagnetic transients. Give a three-phase fault the equivalent `r` and `x`."
        )


@partial(jit, static_argnums=0, brief=True)
def _impedance(layout: Layout, steady: SteadyState, weights: Phasor) -> Phasor:
    equations, t = grid_equations(layout, *layout.values.halves(steady.values)), jnp.zeros(())
    algebraic = equations.mass == 0
    frozen, y = lax.stop_gradient((equations, steady.y))
    factors = frozen.factor(t, y, Matrix(1.0 * ~algebraic, algebraic, jnp.ones_like(y)))

    def product(change: Array) -> Array:
        moved = jax.jvp(partial(equations.rhs, t), (steady.y,), (change,))[1]
        return jnp.where(algebraic, -moved, change)

    def refined(transposed: bool, product: Any, rhs: Array) -> Array:
        def refine(_: Any, x: Array) -> Array:
            return x + factors.solve(rhs - product(x), transposed)

        return lax.fori_loop(0, _REFINEMENTS, refine, jnp.zeros_like(rhs))

    def seen(current: Phasor) -> Array:
        rhs = jnp.pad(jnp.append(current.real, current.imag), (layout.local.size, 1))
        change = lax.custom_linear_solve(
            product, rhs, partial(refined, False), partial(refined, True)
        )
        voltage = layout.voltage(change) * current.conj()
        return jnp.stack([jnp.sum(voltage.real), jnp.sum(voltage.imag)])

    # Saliency and loads make the two axes differ. Their mean is what a negative sequence sees.
    both = jax.tree.map(lambda *x: jnp.stack(x), weights, weights.j)
    return Phasor(*jax.vmap(seen)(both).mean(axis=0))


def thevenin_impedance(layout: Layout, steady: SteadyState, weights: Phasor) -> Phasor:
    """Return the impedance, pu, at a point whose current divides among the buses by `weights`.

    All states are held, so a machine counts by its subtransient reactance and a grid-following
    converter as a current source.
    """
    _check_phasor(layout)
    return _impedance(layout, steady, weights)
