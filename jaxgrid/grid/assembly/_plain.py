"""A system's equations for other solvers and for physics-informed losses."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, ArrayLike, Float
from scipy.sparse import csc_array

from ...common import is_known
from ...compiling import jit
from ...dae._indexing import add_at, take
from ...dae._kernel import in_kernel
from ...dae._structure import BlockStructure
from ...results import Memory, State
from ._equations import GridEquations, grid_equations
from ._layout import Layout
from ._start import SteadyState
from ._states import memory_of, parameters_among_varying


@lru_cache(maxsize=64)
def _pattern(structure: BlockStructure) -> tuple[Any, np.ndarray, list[np.ndarray]]:
    """Return the Jacobian's pattern with its diagonal, and each derivative's place and source."""
    n = structure.n_local + structure.n_shared
    entries = [kind.entries() for kind in (structure.active, structure.passive)]
    _, rows, columns = np.hstack([*entries, np.tile(np.arange(n), (3, 1))])
    keys, places = np.unique(columns.astype(np.int64) * n + rows, return_inverse=True)
    indices = (x.astype(np.int32) for x in (keys % n, keys // n))
    pattern = csc_array((np.ones(len(keys)), tuple(indices)), (n, n))
    return pattern, places[:-n], [sources for sources, _, _ in entries]


def _rates(equations: GridEquations, y: Array) -> Array:
    return jnp.where(equations.active(), equations.rhs(jnp.zeros(()), y), 0)


def _entries(equations: GridEquations, y: Array) -> Array:
    pattern, places, sources = _pattern(equations.layout.structure)
    terms = [take(x, own) for x, own in zip(equations.derivatives(y), sources, strict=True)]
    entries = add_at(jnp.zeros(pattern.nnz), places, jnp.concatenate(terms))
    return jnp.where(take(equations.active(), pattern.indices), entries, 0)


def _compiled(function: Callable[[GridEquations, Array], Array]) -> Callable[..., Array]:
    """Return a function as one kernel, with the derivatives of its plain form."""
    quick = jax.custom_jvp(lambda equations, y: in_kernel(function, equations, y))
    quick.defjvp(partial(jax.jvp, function))
    return jit(quick)


_compiled_rates, _compiled_entries = _compiled(_rates), _compiled(_entries)


def _checked(equations: GridEquations, y: Any) -> Any:
    if np.shape(y) != equations.mass.shape or equations.mass.ndim != 1:
        raise ValueError(
            f"`y` has shape {np.shape(y)}, but there are {equations.mass.shape[-1]} unknowns. Use "
            "`jax.vmap` for a batch."
        )
    return y if eqx.is_inexact_array(y) else jnp.asarray(y, float)


def _f(equations: GridEquations, t: Any, y: ArrayLike, args: Any = None) -> Array:
    return _compiled_rates(equations, _checked(equations, y))


def _jacobian(equations: GridEquations, t: Any, y: ArrayLike) -> Array:
    return _compiled_entries(equations, _checked(equations, y))


class Equations(eqx.Module):
    """`mass * dy/dt = f(t, y)`, of index 1, from `System.equations`.

    Angles and phasors are in a frame that turns with the system, at `1 + y[-1]` pu. Add the unknown
    `frame.angle` to an angle to get the value that `simulate` reports.

    Attributes:
        mass: The coefficient of each `dy/dt`. A zero makes that row algebraic.
        y0: The steady state, or the unknowns of the given `State`.
        lower: The lower non-windup bounds that the models declare, evaluated at `y0`; `upper` has
            the upper ones. `f` does not apply them, so your solver must hold a state on its bound
            while `f` pushes it outwards.
        names: The path of each unknown.
    """

    mass: Float[Array, " unknowns"]
    y0: Float[Array, " unknowns"]
    lower: Float[Array, " unknowns"]
    upper: Float[Array, " unknowns"]
    _equations: GridEquations

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self._equations.layout.unknown_names)

    @property
    def sparsity(self) -> csc_array:
        """Ones wherever `df/dy` can differ from zero, and on the diagonal."""
        return _pattern(self._equations.layout.structure)[0].copy()

    @property
    def f(self) -> Callable[..., Float[Array, " unknowns"]]:
        """The right-hand side `f(t, y)`. It ignores `t`, and any `args` that a solver passes."""
        return Partial(_f, self._equations)

    @property
    def jacobian(self) -> Callable[..., Float[Array, " entries"]]:
        """The function of `t` and `y` that gives `df/dy`, in the order of `sparsity.data`."""
        return Partial(_jacobian, self._equations)

    def __repr__(self) -> str:
        return f"Equations({len(self.names)} unknowns)"


def _switched(layout: Layout, varying: Any) -> bool:
    """Return whether a fault may be on, or a unit other than a generator out of service."""
    if not is_known(varying):
        return True
    values, varying = layout.values, np.asarray(varying)
    faulted = varying[values.fault_places].any()
    return bool(faulted or not values.is_online(varying)[layout.n_generators :].all())


@partial(jit, static_argnums=(0, 1), brief=True)
def _plain(layout: Layout, switches: bool, steady: SteadyState, memory: Memory | None) -> Equations:
    (fixed, varying), y0 = layout.values.halves(steady.values), steady.y
    if memory is not None:
        varying, y0 = memory.varying + parameters_among_varying(layout, steady.values), memory.y
    equations, far = grid_equations(layout, fixed, varying, switches), jnp.full(len(y0), jnp.inf)
    lower, upper = equations.bounds(jnp.zeros(()), y0) or (-far, far)
    return Equations(jnp.where(equations.active(), equations.mass, 1), y0, lower, upper, equations)


def plain_equations(layout: Layout, steady: SteadyState, state: State | None) -> Equations:
    """Return the equations at the start, or as a run has left them."""
    if state is None:
        return _plain(layout, False, steady, None)
    if not isinstance(state, State):
        raise ValueError(f"`equations` takes a run's `sol.final`, not a {type(state).__name__}.")
    memory = memory_of(layout, state)
    return _plain(layout, _switched(layout, memory.varying), steady, memory)
