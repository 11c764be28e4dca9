"""The linear model about the steady state, with the algebraic unknowns eliminated."""

from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, ArrayLike, Complex, Float

from ..common import Patterns, as_patterns, is_known, require_float64
from ..compiling import jit
from ..grid.assembly import Layout, SteadyState, System, grid_equations, start
from ..grid.run import GridDAE, Selection, choose, varying_position

_MAX_UNKNOWNS = 12_000  # The dense Jacobian then takes 1.2 GB.
_INSTANT = -1e12  # 1/s; the eigenvalue that an algebraic unknown is given inside a trace.


class StateSpace(eqx.Module):
    """`dx/dt = A x + B u` and `y = C x + D u`, in deviations from the steady state.

    Parameter values decide which unknowns are algebraic, but JAX must fix the sizes of arrays
    before it sees the values. Under `jit`, `vmap` or `grad`, each algebraic unknown therefore
    appears as an extra, decoupled state with the eigenvalue -1e12.

    Attributes:
        states: The names of `x`. `inputs` and `outputs` are those of `u` and `y`.
    """

    A: Float[Array, "states states"]
    B: Float[Array, "states inputs"]
    C: Float[Array, "outputs states"]
    D: Float[Array, "outputs inputs"]
    states: tuple[str, ...] = eqx.field(static=True)
    inputs: tuple[str, ...] = eqx.field(static=True)
    outputs: tuple[str, ...] = eqx.field(static=True)

    def response(self, frequency: ArrayLike) -> Complex[Array, "outputs inputs *frequencies"]:
        """Return `C (j 2 pi f - A)^-1 B + D` at frequencies in Hz."""

        def at(f: Array) -> Array:
            shifted = 2j * jnp.pi * f * jnp.eye(len(self.A)) - self.A
            return self.C @ jnp.linalg.solve(shifted, self.B + 0j) + self.D

        gains = jax.lax.map(at, jnp.ravel(jnp.asarray(frequency, float)))
        return jnp.moveaxis(gains, 0, -1).reshape(*self.D.shape, *np.shape(frequency))

    def __repr__(self) -> str:
        sizes = (f"{len(getattr(self, name))} {name}" for name in ("states", "inputs", "outputs"))
        return f"StateSpace({', '.join(sizes)})"


@partial(jit, static_argnums=(0, 1, 2), brief=True)
def _jacobian(
    layout: Layout, driven: tuple[int, ...], selection: Selection | None, steady: SteadyState
) -> tuple[Array, Array]:
    """Return the masses, and the derivative of `[rhs, outputs]` in `[unknowns, inputs]`."""
    fixed, varying = layout.values.halves(steady.values)
    n, zero, none = len(steady.y), jnp.zeros(1), jnp.zeros(0)

    def evaluate(change: Array) -> Array:
        y, moved = steady.y + change[:n], varying.at[np.array(driven, int)].add(change[n:])
        rhs = grid_equations(layout, fixed, moved).rhs(zero[0], y)
        if selection is None:
            return rhs
        dae = GridDAE(none, fixed, moved, none.astype(int), none, layout=layout, switches=False)
        blocks = selection.blocks(y[None, np.array(selection.saved)], zero, dae, steady)
        rows = [blocks[block][row] for block, row in selection.directory.places.values()]
        return jnp.concatenate([rhs, *rows])

    count = n + len(driven)

    def column(i: Array) -> Array:
        return jax.jvp(evaluate, (jnp.zeros(count),), (jax.nn.one_hot(i, count, dtype=float),))[1]

    size = min(count, 256)
    columns = jnp.arange(-(-count // size) * size).reshape(-1, size)
    transposed = jnp.concatenate(jax.lax.map(jax.vmap(column), columns))[:count]
    return grid_equations(layout, fixed, varying).mass, transposed.T


def _eliminated(layout: Layout, jacobian: np.ndarray, algebraic: np.ndarray) -> np.ndarray:
    """Return the Schur complement of the algebraic rows and columns."""
    rows, columns = (np.setdiff1d(np.arange(size), algebraic) for size in jacobian.shape)
    own = jacobian[np.ix_(algebraic, algebraic)]
    try:
        response = np.linalg.solve(own, jacobian[np.ix_(algebraic, columns)])
    except np.linalg.LinAlgError:
        name = layout.unknown_names[algebraic[np.abs(scipy.linalg.svd(own)[2][-1]).argmax()]]
        raise ValueError(
            f"No equation fixes {name}. A bus needs a load, a machine, a static branch or some "
            "line charging."
        ) from None
    return jacobian[np.ix_(rows, columns)] - jacobian[np.ix_(rows, algebraic)] @ response


@jax.jit
def _masked(jacobian: Array, algebraic: Array) -> Array:
    """Return the same at full size, with each algebraic unknown as a state apart."""
    n = len(algebraic)
    own = jnp.where(algebraic[:, None] & algebraic, jacobian[:n, :n], jnp.eye(n))
    response = jnp.linalg.solve(own, jnp.where(algebraic[:, None], jacobian[:n], 0))
    rows, columns = (jnp.pad(algebraic, (0, size - n)) for size in jacobian.shape)
    reduced = jacobian - jacobian[:, :n] @ response
    instant = _INSTANT * jnp.eye(len(rows), len(columns))
    return jnp.where(rows[:, None] | columns, instant, reduced)


def linearise(
    system: System, inputs: tuple[str, ...], outputs: tuple[str, ...], with_frame: bool
) -> StateSpace:
    """Return the model. The frame's angle and the tallies drive no state, only outputs."""
    require_float64("A linear model")
    layout, names = system._layout, np.array(system._layout.unknown_names)
    if len(names) > _MAX_UNKNOWNS:
        raise ValueError(
            f"A linear model handles {_MAX_UNKNOWNS} unknowns at most, and this system has "
            f"{len(names)}."
        )
    driven = tuple(varying_position(layout, path) for path in inputs)
    selection = choose(layout, outputs, None) if outputs else None
    if selection is not None and selection.measures:
        raise ValueError(
            "A linear model has no frequency of a bus. Use the bus's `voltage_angle` as the "
            "output instead."
        )
    idle = [] if with_frame else names[layout.tallies].tolist()
    mass, jacobian = _jacobian(layout, driven, selection, start(system))
    if is_known(jacobian):
        mass, jacobian = np.asarray(mass), np.asarray(jacobian)
        with_frame &= bool(np.any(np.abs(jacobian[len(names) :, layout.frame_angle]) > 1e-9))
        matrix: Any = _eliminated(layout, jacobian, np.flatnonzero(mass == 0))
        names, mass = names[mass != 0], mass[mass != 0]
    else:
        matrix, mass = _masked(jacobian, mass == 0), jnp.where(mass == 0, 1, mass)
    idle += ["frame.angle"] * (not with_frame)
    kept, n = np.flatnonzero(~np.isin(names, idle)), len(names)
    rates, measured = matrix[kept] / mass[kept, None], matrix[n:]
    blocks = rates[:, kept], rates[:, n:], measured[:, kept], measured[:, n:]
    shown = () if selection is None else tuple(selection.directory.places)
    return StateSpace(*blocks, tuple(names[kept].tolist()), inputs, shown)


def state_space(system: System, inputs: Patterns, outputs: Patterns) -> StateSpace:
    """Return the linear model between named inputs and outputs, for up to 12,000 unknowns.

    Args:
        system: From `Case.build`.
        inputs: Paths or patterns of what a `Step` could move, such as `"gen_*.v_ref"`.
        outputs: Names or patterns of outputs, as in `simulate`.
    """
    paths = [path for pattern in as_patterns(inputs) for path in system._paths(pattern)]
    return linearise(system, tuple(dict.fromkeys(paths)), as_patterns(outputs), with_frame=True)
