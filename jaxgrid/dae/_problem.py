"""What the solver needs to know about a differential-algebraic system."""

import abc
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ..compiling import on_cpu
from ._guards import AbstractGuards, Latches
from ._inverse import invert

Scalar: TypeAlias = Float[Array, ""]
Vector: TypeAlias = Float[Array, " n"]
Flag: TypeAlias = Bool[Array, ""]
Mask: TypeAlias = Bool[Array, " n"]
Count: TypeAlias = Int[Array, ""]
Regime: TypeAlias = Int[Array, " limiters"]


def count_before(times: Float[Array, " times"], t: Any, inclusive: bool = False) -> Array:
    """Count the sorted `times` before `t`, or up to it. A few are compared, and many bisected."""
    method = "compare_all" if len(times) <= 1024 else "scan"
    return jnp.searchsorted(times, t, "right" if inclusive else "left", method=method).astype(int)


class AbstractFactors(eqx.Module):
    """A square matrix in a form that is cheap to solve with."""

    @abc.abstractmethod
    def solve(self, rhs: Vector, transposed: bool = False) -> Vector: ...


class DenseFactors(AbstractFactors):
    """An explicit inverse: its callers iterate, and a product is cheaper than a substitution."""

    inverse: Float[Array, "n n"]

    def solve(self, rhs: Vector, transposed: bool = False) -> Vector:
        inverse = self.inverse.T if transposed else self.inverse
        # On an accelerator a sum of products fuses, and is never rounded to a shorter format.
        return inverse @ rhs if on_cpu() else jnp.sum(inverse * rhs, axis=1)


class Matrix(NamedTuple):
    """`diag(diagonal) - diag(rows) J diag(columns)`, for a Jacobian `J`."""

    diagonal: Vector
    rows: Mask
    columns: Vector


class Change(NamedTuple):
    """Why factors are out of date.

    Attributes:
        factors: The old ones.
        everything: If false, the matrix is the same but for the limiters that have `switched`.
    """

    factors: AbstractFactors
    everything: Flag
    switched: Bool[Array, " limiters"]


class AbstractEquations(eqx.Module):
    """`M y' = f(t, y)` of index 1, with `M` diagonal. A zero mass makes a row algebraic."""

    mass: eqx.AbstractVar[Vector]

    @abc.abstractmethod
    def rhs(self, t: Scalar, y: Vector) -> Vector:
        """Return `f(t, y)`."""

    def rhs_and_regime(self, t: Scalar, y: Vector) -> tuple[Vector, Regime]:
        """Return `f(t, y)`, and numbers that change wherever its Jacobian jumps."""
        return self.rhs(t, y), jnp.zeros(0, jnp.int32)

    def factor(
        self, t: Scalar, y: Vector, matrix: Matrix, change: Change | None = None
    ) -> AbstractFactors:
        """Factor `matrix` with `J = df/dy`. What `change` leaves as it was may be kept."""
        jacobian = jnp.where(matrix.rows[:, None], jax.jacfwd(self.rhs, 1)(t, y), 0)
        return DenseFactors(invert(jnp.diag(matrix.diagonal) - jacobian * matrix.columns))

    def multiplier_weights(self) -> tuple[Vector, ...]:
        """Return weights of the rows, under each of which reverse mode has to converge.

        The multipliers of differential and of algebraic rows differ in size by orders of magnitude.
        """
        return self.mass, 1.0 * (self.mass == 0)

    def active(self) -> Mask:
        """Return which unknowns follow their equations. The others keep their values."""
        return jnp.ones(self.mass.shape, bool)

    def bounds(self, t: Scalar, y: Vector) -> tuple[Vector, Vector] | None:
        """Return the lower and upper non-windup bounds of the differential unknowns."""
        return None


class AbstractDAE(eqx.Module):
    """Equations that switch at the sorted times `breaks`."""

    breaks: eqx.AbstractVar[Float[Array, " breaks"]]

    @abc.abstractmethod
    def equations(self, piece: Count) -> AbstractEquations:
        """Return the equations in force once `piece` breaks have passed."""

    @property
    def guards(self) -> AbstractGuards | None:
        """Its state events, if it has any."""
        return None

    @property
    def latches(self) -> Latches | None:
        """Their discrete state, which the DAE holds as one of its parts."""
        return None

    def settled(self, latches: Latches, piece: Count, t: Scalar) -> Latches:
        """Return the latches with all that follows at once from a break or a switch at `t`."""
        return latches

    def piece(self, t: Float[Array, "*times"]) -> Int[Array, "*times"]:
        """Count the breaks before `t`. A break's own time belongs to the piece that it ends."""
        return count_before(self.breaks, t)


class DAE(AbstractDAE):
    """`diag(mass) y' = f(t, y, args, piece)`, solved with a dense Jacobian.

    Attributes:
        f: The right-hand side. `piece` counts the breaks that have passed.
        mass: The diagonal of the mass matrix.
        args: Any pytree; derivatives reach its arrays, but not values that `f` closes over.
        breaks: Sorted times at which `f` may jump.
        bounds: Lower and upper non-windup bounds on `y`, infinite where there is none.
    """

    f: Callable[[Scalar, Vector, Any, Count], Vector] = eqx.field(static=True)
    mass: Vector
    args: Any = None
    breaks: Float[Array, " breaks"] = eqx.field(default_factory=lambda: jnp.zeros(0))
    bounds: tuple[Vector, Vector] | None = None

    def equations(self, piece: Count) -> AbstractEquations:
        return _Piece(self.mass, self, piece)


class _Piece(AbstractEquations):
    mass: Vector
    dae: DAE
    piece: Count

    def rhs(self, t: Scalar, y: Vector) -> Vector:
        return self.dae.f(t, y, self.dae.args, self.piece)

    def bounds(self, t: Scalar, y: Vector) -> tuple[Vector, Vector] | None:
        return self.dae.bounds
