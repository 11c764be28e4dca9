"""Modes as a table and as a figure. pandas and Matplotlib load on use."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ..common import is_known, new_figure

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_TABULATED, _DRAWN = 3, 10
_SWINGS = 0.2  # The least swing that a table names, as a share of the largest.


def _ranked(modes: Any, band: tuple[float, float]) -> np.ndarray:
    if not is_known(modes) or modes.eigenvalues.ndim != 1:
        raise ValueError("Show the modes of one system, outside `jit`, `vmap` and `grad`.")
    inside = np.flatnonzero(modes.within(band))
    return inside[np.argsort(np.asarray(modes.damping)[inside], kind="stable")]


def _largest(values: Any, count: int) -> np.ndarray:
    return np.argsort(-np.abs(values), kind="stable")[:count]


def _sides(modes: Any, shape: np.ndarray) -> str:
    sides = []
    for side in (np.real(shape), -np.real(shape)):
        units = [modes.signals[i].partition(".")[0] for i in np.argsort(-side) if side[i] > _SWINGS]
        more = f" and {len(units) - _TABULATED} more" * (len(units) > _TABULATED)
        sides.append(", ".join(units[:_TABULATED]) + more)
    return " against ".join(filter(None, sides))


def mode_table(modes: Any, band: tuple[float, float]) -> "pd.DataFrame":
    import pandas as pd

    rows = _ranked(modes, band)
    shares, shapes = (np.asarray(x).T[rows] for x in (modes.participation, modes.shapes))
    columns = {
        "frequency": np.asarray(modes.frequency)[rows],
        "damping": np.asarray(modes.damping)[rows],
        "eigenvalue": np.asarray(modes.eigenvalues)[rows],
        "states": [tuple(modes.states[i] for i in _largest(x, _TABULATED)) for x in shares],
        "participation": [tuple(x[_largest(x, _TABULATED)].round(3).tolist()) for x in shares],
        "shape": [_sides(modes, shape) for shape in shapes],
    }
    return pd.DataFrame(columns, pd.Index(rows, name="mode"))


def mode_figure(modes: Any, mode: int | None, band: tuple[float, float]) -> "Figure":
    rows = _ranked(modes, band)
    if mode is None and not len(rows):
        raise ValueError(f"No mode lies from {band[0]} to {band[1]} Hz. Widen `band`.")
    mode = rows[0] if mode is None else mode
    frequency, damping = np.asarray(modes.frequency), 100 * np.asarray(modes.damping)
    figure = new_figure(13, 4)
    figure.suptitle(f"Mode {mode}: {frequency[mode]:.3g} Hz, damping {damping[mode]:.1f}%")

    ax: Any = figure.add_subplot(131, xlabel="Damping, %", ylabel="Frequency, Hz")
    ax.axvline(0, color="0.6", lw=1)
    ax.plot(damping[rows], frequency[rows], "x")
    ax.plot(damping[mode], frequency[mode], "o", ms=12, fillstyle="none")

    ax = figure.add_subplot(132, projection="polar", title="Shape", yticklabels=[])
    shape = np.asarray(modes.shapes)[:, mode]
    for i in _largest(shape, _DRAWN):
        unit = modes.signals[i].partition(".")[0]
        ax.plot([np.angle(shape[i])] * 2, [0, abs(shape[i])], "-o", markevery=[1], label=unit)
    if len(shape):
        for text in ax.legend(loc="upper left", bbox_to_anchor=(1.1, 1), fontsize=8).get_texts():
            text.set_parse_math(False)

    ax = figure.add_subplot(133, title="Participation")
    shares = np.asarray(modes.participation)[:, mode]
    top = _largest(shares, _DRAWN)[::-1]
    ax.barh(range(len(top)), shares[top])
    ax.set_yticks(range(len(top)), [modes.states[i] for i in top], parse_math=False, fontsize=8)
    return figure
