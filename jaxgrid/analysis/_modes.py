"""Small-signal modes about the steady state."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Complex, Float

from .._errors import is_known
from ..grid._equations import grid_equations
from ..grid._layout import Layout
from ..grid._system import System, start

_MAX_UNKNOWNS = 12_000  # The dense Jacobian then takes 1.2 GB.


@dataclass(frozen=True, repr=False)
class Modes:
    """The eigenvalues of a linearised system, 1/s, with the rightmost first.

    There is one for each differential state. Without an ideal source one of them is zero, since
    turning every angle alike changes nothing.
    """

    eigenvalues: Complex[np.ndarray, " states"]

    @property
    def frequency(self) -> Float[np.ndarray, " states"]:
        """Of each mode's oscillation, Hz."""
        return np.abs(np.imag(self.eigenvalues)) / (2 * np.pi)

    @property
    def damping(self) -> Float[np.ndarray, " states"]:
        """Each mode's damping ratio. That of a zero eigenvalue is given as 1."""
        size = np.abs(self.eigenvalues)
        return np.divide(
            -np.real(self.eigenvalues), size, out=np.ones_like(size), where=size > 1e-7
        )

    def __repr__(self) -> str:
        text = f"{len(self.eigenvalues)} eigenvalues"
        if len(self.eigenvalues):
            i = np.argmin(self.damping)
            text += f", least damped {self.damping[i]:.1%} at {self.frequency[i]:.4g} Hz"
        return f"Modes({text})"


@partial(jax.jit, static_argnums=0)
def _linearise(layout: Layout, values: Array, y: Array) -> tuple[Array, Array]:
    equations = grid_equations(layout, *jnp.split(values, [layout.fixed.size]))

    def column(i: Array) -> Array:
        direction = jax.nn.one_hot(i, len(y), dtype=y.dtype)
        return jax.jvp(lambda y: equations.rhs(jnp.zeros(()), y), (y,), (direction,))[1]

    size = min(len(y), 256)
    columns = jnp.arange(-(-len(y) // size) * size).reshape(-1, size)
    transposed = jax.lax.map(jax.vmap(column), columns).reshape(-1, len(y))[: len(y)]
    return equations.mass, transposed.T


def modes(system: System) -> Modes:
    """Linearise at the steady state, eliminate the algebraic unknowns, and find the eigenvalues.

    This runs on the host, with dense matrices, so it cannot be traced.
    """
    layout = system._layout
    if not is_known(system):
        raise ValueError("`modes` runs on the host. Call it outside `jit`, `vmap` and `grad`.")
    if len(layout.unknown_names) > _MAX_UNKNOWNS:
        raise ValueError(
            f"`modes` handles {_MAX_UNKNOWNS} unknowns at most, and this system has "
            f"{len(layout.unknown_names)}."
        )
    steady = start(system)
    mass, jacobian = map(np.asarray, _linearise(layout, steady.values, steady.y))
    states, algebraic = mass != 0, mass == 0
    states[layout.frame_angle] = False

    def block(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return jacobian[np.ix_(rows, columns)]

    try:
        response = np.linalg.solve(block(algebraic, algebraic), block(algebraic, states))
    except np.linalg.LinAlgError:
        loose = np.abs(scipy.linalg.svd(block(algebraic, algebraic))[2][-1]).argmax()
        name = layout.unknown_names[np.flatnonzero(algebraic)[loose]]
        raise ValueError(
            f"No equation fixes {name}. A bus needs a load, a machine, a static branch or some "
            "line charging."
        ) from None
    matrix = (block(states, states) - block(states, algebraic) @ response) / mass[states, None]
    eigenvalues = np.linalg.eigvals(matrix).astype(complex)
    return Modes(eigenvalues[np.lexsort((-np.imag(eigenvalues), -np.real(eigenvalues)))])
