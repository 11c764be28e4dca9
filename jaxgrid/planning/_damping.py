r"""Damping measured from a ring-down, by Prony's method on all signals together.

The changes $x_k$ of every signal from sample to sample are fitted by one recurrence,
$x_{k+L} = \sum_j a_j x_{k+j}$, with the least norm of $a$ among the good fits. The roots of its
polynomial are the modes. Every step is smooth, so the result has exact derivatives.
"""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from ..analysis._eigen import traced_eig
from ..analysis._modes import ELECTROMECHANICAL
from ..common import by_precision, check_positive, is_known
from ..results import Solution, least
from ._criterion import Judged, Limits, check_numbers, disturbance
from ._system_criteria import AbstractFrequencyCriterion, in_hertz

_ORDER, _FEWEST, _SAMPLES = 40, 60, 300
_RIDGE = 1e-9, 1e-5  # by precision, as a share of the signals' energy
_VISIBLE = 0.05  # A mode counts if it has this share of the energy of the band's strongest.


class _Modes(NamedTuple):
    damping: Float[Array, " modes"]
    frequency: Float[Array, " modes"]
    visible: Bool[Array, " modes"]
    swing: Float[Array, "signals modes"]
    start: Float[Array, ""]
    decided: Bool[Array, ""]


def _order(valid: Bool[Array, " samples"]) -> Array:
    return jnp.clip(valid.sum() // 4, 1, _ORDER)


def _roots(x: Float[Array, "signals samples"], valid: Bool[Array, " samples"]) -> Array:
    """A short record gets a shorter recurrence, and the spare roots lie near zero."""
    lags, order = jnp.arange(_ORDER, -1, -1), _order(valid)
    products, ends = x.T @ x, jnp.arange(x.shape[1])

    def add(gram: Array, end: Array) -> tuple[Array, None]:
        window = jax.lax.dynamic_slice(padded, (end, end), gram.shape)
        return gram + jnp.where(valid[end] & (end >= order), window, 0), None

    padded = jnp.pad(products, (_ORDER, 0))
    gram = jax.lax.scan(add, jnp.zeros((_ORDER + 1, _ORDER + 1), x.dtype), ends)[0]
    gram = gram * (lags <= order) * (lags <= order)[:, None]
    gram = gram / jnp.maximum(jnp.trace(gram), 1e-30)
    a = jnp.linalg.solve(gram[:-1, :-1] + by_precision(*_RIDGE) * jnp.eye(_ORDER), gram[:-1, -1])
    # The added term keeps the spare roots apart, so that each has a derivative.
    return traced_eig(jnp.eye(_ORDER, k=1).at[-1].set(a.at[0].add(1e-12)))[0]


def _shares(x: Array, valid: Array, roots: Array) -> tuple[Array, Array]:
    """Return the energy of each mode in the changes, and each signal's largest swing in it."""
    k = jnp.arange(x.shape[1])[:, None] - jnp.where(abs(roots) > 1, valid.sum() - 1, 0)
    shapes = jnp.where(valid[:, None], jnp.exp(jnp.where(valid[:, None], k, 0) * jnp.log(roots)), 0)
    norms = jnp.linalg.norm(shapes, axis=0)
    shapes = shapes / norms * (jnp.argsort(jnp.argsort(-abs(roots))) < _order(valid))
    overlap = shapes.conj().T @ shapes + by_precision(1e-6, 1e-4) * jnp.eye(_ORDER)
    sizes = jnp.abs(jnp.linalg.solve(overlap, shapes.conj().T @ x.T)).T
    return jnp.sum(sizes**2, axis=0), 2 * sizes / (norms * abs(roots - 1) + 1e-30)


class Damping(AbstractFrequencyCriterion):
    """Every oscillation that the run shows has a damping ratio of at least `ratio`.

    The modes are fitted to the frequencies, from `after` seconds past the last event and for up
    to 30 s. A mode counts if it has a twentieth of the energy of the strongest one. With no such
    mode the ratio is taken as 1. A run with less than 6 s to fit is undecided. It needs
    eigenvalues, so it does not run on a TPU.

    Attributes:
        band: The frequencies of the modes that count, Hz. The times above are for a band that ends
            at 2.5 Hz, and shrink as that end rises.
        floor: A mode that swings no signal by this much does not count, Hz.
    """

    ratio: ArrayLike = 0.03
    band: tuple[float, float] = ELECTROMECHANICAL
    after: ArrayLike = 1.0
    floor: ArrayLike = 1e-4

    _scale: ClassVar = 0.05

    def __check_init__(self) -> None:
        check_numbers(self, ratio=self.ratio, after=self.after, floor=self.floor)
        if is_known(self.ratio) and np.asarray(self.ratio) >= 1:
            raise ValueError(f"Damping has `ratio={self.ratio}`. Give 3% as 0.03.")
        if np.shape(self.band) != (2,) or (is_known(self.band) and self.band[0] >= self.band[1]):
            raise ValueError(f"`band` is {self.band}, but must be (lowest, highest) in Hz.")
        check_positive(band=self.band[1])

    @property
    def name(self) -> str:
        return "damping"

    def _modes(self, sol: Solution, signals: tuple[str, ...]) -> _Modes:
        (f, used), ts = in_hertz(sol, signals), jax.lax.stop_gradient(sol.ts)
        first = jnp.searchsorted(ts, disturbance(sol)[2] + self.after - 1e-9).clip(0, len(ts) - 2)
        # The fit uses the run's own samples if they are evenly spaced, and four to a period.
        spacing, wanted = (ts[-1] - ts[first]) / (len(ts) - 1 - first), 0.25 / self.band[1]
        step = spacing * jnp.maximum(jnp.floor(wanted / spacing + 1e-6), 1)
        grid = ts[first] + step * jnp.arange(_SAMPLES + 1)
        valid = grid[1:] <= ts[-1] + 1e-6 * step
        x = jnp.diff(jax.vmap(lambda y: jnp.interp(grid, ts, y))(f), axis=1) * (used & valid)
        with jax.default_matmul_precision("highest"):
            roots = _roots(x, valid)
            energy, swing = _shares(*jax.lax.stop_gradient((x, valid, roots)))
        rates = jnp.log(roots) / step
        frequency, damping = rates.imag / (2 * np.pi), -rates.real / abs(rates + 1e-15)
        inside = (frequency >= self.band[0]) & (frequency <= self.band[1])
        # Two modes that all but cancel can each have more energy than the signals.
        strongest = jnp.minimum(jnp.max(energy, where=inside, initial=0), jnp.sum(x * x))
        visible = inside & (energy >= _VISIBLE * strongest) & (swing.max(axis=0) >= self.floor)
        decided = (valid.sum() >= _FEWEST) & (spacing < 1.9 * wanted)
        return _Modes(damping, frequency, visible, swing, ts[first], decided)

    def _judge(self, sol: Solution, signals: tuple[str, ...], smooth: Any) -> Judged:
        modes, (f, used) = self._modes(sol, signals), in_hertz(sol, signals)
        ratios = jnp.where(modes.visible, modes.damping, 1)
        value = least(ratios, modes.visible | ~modes.visible.any(), smooth) - self.ratio
        rank, shown = -modes.swing[:, ratios.argmin()], jnp.where(used, f, jnp.nan)
        return Judged(value, modes.start, rank, shown, modes.decided)

    def _axis(self, start: float, cleared: float) -> tuple[str, Limits]:
        return "Frequency, Hz", []
