"""Small-signal modes about the steady state."""

from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Complex, Float

from ..common import check_positive, is_known, numpy_for
from ..grid.assembly import System
from ..grid.run import frequency_signals
from ..results import least
from ._eigen import traced_eig
from ._linear import linearise
from ._mode_views import mode_figure, mode_table

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

Band = tuple[float, float]
ELECTROMECHANICAL = (0.1, 2.5)  # Hz


class Modes(eqx.Module):
    """The modes of a linearised system, sorted with the largest real part first.

    There is one mode for each state of the system's `StateSpace`. Without an ideal source, one
    eigenvalue is zero, because adding the same amount to every angle changes nothing. Only the
    eigenvalues have derivatives.

    Attributes:
        eigenvalues: In 1/s.
        participation: The participation factor of each of `states` in each mode: the magnitude of
            the product of the left and right eigenvectors, scaled to sum to 1.
        shapes: The complex amplitude of each of `signals` in each mode, scaled so that the largest
            is 1.
        signals: The frequencies of the machines and of the grid-forming units.
    """

    eigenvalues: Complex[Array, " modes"]
    participation: Float[Array, "states modes"]
    shapes: Complex[Array, "signals modes"]
    states: tuple[str, ...] = eqx.field(static=True)
    signals: tuple[str, ...] = eqx.field(static=True)

    @property
    def frequency(self) -> Float[Array, " modes"]:
        """The frequency of each mode's oscillation, Hz."""
        return abs(self.eigenvalues.imag) / (2 * np.pi)

    @property
    def damping(self) -> Float[Array, " modes"]:
        """Each mode's damping ratio: negative if it grows, and 1 for a zero eigenvalue."""
        values = self.eigenvalues
        safe = numpy_for(values).where(abs(values) > 1e-7, values, -1)
        return -safe.real / abs(safe)

    def within(self, band: Band) -> Any:
        """Return which modes have a frequency in a band, Hz. A conjugate pair counts once."""
        if np.shape(band) != (2,) or (is_known(band) and not band[0] <= band[1]):
            raise ValueError(f"`band` is {band}, but must be (lowest, highest) in Hz.")
        f = self.frequency
        return (self.eigenvalues.imag >= 0) & (f >= band[0]) & (f <= band[1])

    def least_damping(
        self, band: Band = ELECTROMECHANICAL, *, smooth: float | None = None
    ) -> Float[Array, ""]:
        """Return the least damping ratio in a band of frequencies, Hz, or 1 if no mode is in it.

        With `smooth`, the result is a smooth minimum, as in `nadir`: modes whose damping ratio is
        within about `smooth` of the lowest contribute too.
        """
        check_positive(smooth=smooth)
        inside = self.within(band)
        return jnp.where(inside.any(-1), least(jnp.asarray(self.damping), inside, smooth), 1)

    def to_dataframe(self, band: Band = (0.0, np.inf)) -> "pd.DataFrame":
        """Return a row for each mode in a band, Hz, with the least damped first.

        The index is the position in `eigenvalues`. `states` and `participation` are those of the
        three states with the largest participation factors, and `shape` names the units that swing
        against each other.
        """
        return mode_table(self, band)

    def plot(self, mode: int | None = None, band: Band = ELECTROMECHANICAL) -> "Figure":
        """Plot the modes in a frequency band, with the shape and participation of one of them.

        `mode` is a position in `eigenvalues`; by default, the least damped in the band.
        """
        return mode_figure(self, mode, band)

    def __repr__(self) -> str:
        text = f"{self.eigenvalues.shape[-1]} eigenvalues"
        if is_known(self) and self.eigenvalues.ndim == 1 and len(self.eigenvalues):
            i = np.argmin(self.damping)
            text += f", least damped {self.damping[i]:.1%} at {self.frequency[i]:.4g} Hz"
        return f"Modes({text})"


def modes(system: System) -> Modes:
    """Linearise at the steady state and find all modes, for up to 12,000 unknowns.

    It works under `jit`, `vmap`, `grad` and `jvp`, and the result then has an extra eigenvalue of
    -1e12 for each algebraic unknown.
    """
    layout = system._layout
    signals = (*frequency_signals(layout, "machine"), *frequency_signals(layout, "forming"))
    model = linearise(system, (), signals, with_frame=False)
    xp = numpy_for(model.A)
    found: Any = scipy.linalg.eig(model.A, left=True) if xp is np else traced_eig(model.A)
    order = xp.lexsort((-found[0].imag, -found[0].real))
    eigenvalues, left, right = (x[..., order] + 0j for x in found)

    def scaled(x: Any, by: Any) -> Any:
        return x / xp.where(abs(by) > 1e-300, by, 1)

    shares = abs(left * right)
    shapes = (model.C if xp is np else jax.lax.stop_gradient(model.C)) @ right
    if signals:
        shapes = scaled(shapes, xp.take_along_axis(shapes, abs(shapes).argmax(0)[None], 0))
    return Modes(eigenvalues, scaled(shares, shares.sum(0)), shapes, model.states, signals)
