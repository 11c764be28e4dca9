"""Fit named parameters to measurements, by least squares with exact derivatives."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import scipy
from jaxtyping import Array, ArrayLike, Float

from ..common import Patterns, keeping, progress, require_float64, select, unknown
from ..results import Solution
from ..studies import check_parameters, takes
from ._measured import measured_series
from ._playback import Playback
from ._uncertainty import standard_errors

if TYPE_CHECKING:
    import pandas as pd

_ROUNDS, _REPLICAS = 3, 24
_PRIOR = 3.0  # The spread about the start, in sizes of a parameter, of a pull that data overrules.
_UNDETERMINED = 0.5  # An interval's half width, in sizes of the parameter.


@dataclass(frozen=True, repr=False)
class Calibration:
    """The result of `calibrate`.

    Attributes:
        params: The fitted values, ready for `System.set` or `write_dyr`.
        intervals: The 95% confidence interval of each, from the model linearised at the fitted
            values.
        undetermined: The parameters whose interval is wider than +-50% of their magnitude.
        at_bound: The parameters that ended on a bound. Their intervals are unreliable.
        rms: The root mean square of each output's residual, in its own unit.
        converged: False if the fit ran out of evaluations.
    """

    params: dict[str, float]
    intervals: dict[str, tuple[float, float]]
    undetermined: tuple[str, ...]
    at_bound: tuple[str, ...]
    rms: dict[str, float]
    converged: bool

    def to_dataframe(self) -> "pd.DataFrame":
        """Return a DataFrame with a row for each parameter."""
        import pandas as pd

        rows = [
            (value, *self.intervals[name], name in self.undetermined, name in self.at_bound)
            for name, value in self.params.items()
        ]
        columns = pd.Index(["value", "low", "high", "undetermined", "at_bound"])
        return pd.DataFrame(rows, pd.Index(self.params, name="parameter"), columns)

    def __repr__(self) -> str:
        shown = [
            f"{name} undetermined"
            if name in self.undetermined
            else f"{name} = {value:.5g} +- {self.intervals[name][1] - value:.2g}"
            for name, value in self.params.items()
        ]
        return f"Calibration({', '.join(shown)}{'' if self.converged else '; NOT converged'})"


def _box(first: dict[str, float], bounds: Mapping[str, Any]) -> Float[np.ndarray, "2 params"]:
    box: Any = {k: (0 if x > 0 else -np.inf, 0 if x < 0 else np.inf) for k, x in first.items()}
    for pattern, pair in bounds.items():
        box |= dict.fromkeys(select(pattern, first, "parameter in `guess`"), pair)
    for name, pair in box.items():
        if np.shape(pair) != (2,) or not (pair[0] <= first[name] <= pair[1] > pair[0]):
            raise ValueError(
                f"{name!r} starts at {first[name]:g} with the bounds {pair}. Give (low, high) "
                "with low < high and a finite start between them."
            )
    return np.array(list(box.values()), float).T


class _Misfit:
    """The model less the measurements, and its Jacobian, in parameters over their sizes."""

    def __init__(
        self,
        fn: Callable[..., Solution],
        sizes: dict[str, float],
        measured: Solution,
        names: Any,
    ) -> None:
        self._ts, self.series = measured_series(measured, names)
        self.accepted: np.ndarray | None = None  # The latest point that the optimiser has taken.
        self._last: tuple[bytes, Any] = (b"", None)
        options = {"throw": False} if takes(fn, "throw") else {}

        def run(x: Float[Array, " params"]) -> Any:
            sol = fn({k: size * x[i] for i, (k, size) in enumerate(sizes.items())}, **options)
            for name in [name for name in names if name not in sol][:1]:
                error = unknown(name, sol.names, "output of the model")
                raise ValueError(f"{error} Choose what to compare with `outputs=`.")
            return sol[names], (sol[names], sol.ts, sol.ok)

        self._run = jax.jit(jax.jacfwd(run, has_aux=True))

    def __call__(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self._last[0] != x.tobytes():
            jacobian, (values, ts, ok) = jax.device_get(self._run(x))
            if ts.shape != self._ts.shape or not np.allclose(ts, self._ts, rtol=0, atol=1e-9):
                raise ValueError("The model must give its outputs at the times `measured.ts`.")
            sound = ok and np.isfinite(jacobian).all()
            self._last = x.tobytes(), (np.where(sound, values - self.series, np.inf), jacobian)
        return self._last[1]


def _minimise(
    misfit: _Misfit, noise: np.ndarray, x: np.ndarray, first: np.ndarray, bar: Any, **options: Any
) -> Any:
    def residuals(x: np.ndarray) -> np.ndarray:
        bar.update()
        return np.append(misfit(x)[0] / noise, (x - first) / _PRIOR)

    def jacobian(x: np.ndarray) -> np.ndarray:
        misfit.accepted = x.copy()
        weighted = (misfit(x)[1] / noise[..., None]).reshape(-1, len(x))
        return np.vstack([weighted, np.eye(len(x)) / _PRIOR])

    solve: Any = scipy.optimize.least_squares
    return solve(residuals, x, jacobian, ftol=1e-6, xtol=1e-6, **options)


def _replayed(fn: Any, params: dict[str, float], names: list[str]) -> list[np.ndarray]:
    """Return a playback's outputs for other errors in the voltage that it plays."""
    if not isinstance(fn, Playback):
        return []
    with warnings.catch_warnings(action="ignore"):  # The playback itself has given them.
        replicas = list(fn._replicas(_REPLICAS))
    runs = [replica(params, outputs=names, throw=False) for replica in replicas]
    return [np.asarray(sol[names]) for sol in runs if sol.ok]


def calibrate(
    fn: Callable[..., Solution],
    measured: Solution,
    guess: Mapping[str, ArrayLike],
    bounds: Mapping[str, tuple[float, float]] | None = None,
    *,
    outputs: Patterns = "*",
    max_evaluations: int = 200,
) -> Calibration:
    """Return the parameters with which a model best matches measurements, and their uncertainty.

    The fit estimates each output's noise from its residuals, and gives noisier outputs less weight.
    A very weak penalty keeps any parameter that the data cannot determine near its guess.

    Args:
        fn: A JAX function from a dict of numbers to a `Solution` at the times `measured.ts`, such
            as a `playback` or a `Study`. If it has an argument `throw`, it is called with
            `throw=False`. The fit avoids parameter values for which the solution is not `ok`.
        measured: The recording, as a `Solution(ts, {name: values})`.
        guess: The parameters to fit, and their initial values.
        bounds: `(low, high)` by name or pattern. By default a parameter keeps its sign.
        outputs: The outputs of `measured` to compare with the model.
        max_evaluations: The maximum number of runs of the model, each with its derivatives.
    """
    require_float64("A calibration")
    if not guess or not isinstance(guess, Mapping):
        raise ValueError("`guess` needs the parameters to fit, as from `system.get('gen_1_1.H')`.")
    given = {name: float(x) for name, x in check_parameters(guess, guess).items()}
    box = _box(given, bounds or {})
    sizes = np.array([abs(x) or 1.0 for x in given.values()])
    known: Any = getattr(measured, "names", outputs)  # `_Misfit` refuses what is no solution.
    names = list(select(outputs, known, "measured output"))
    misfit = _Misfit(fn, dict(zip(given, sizes, strict=True)), measured, names)
    x = first = np.array(list(given.values())) / sizes
    if not np.isfinite(misfit(x)[0]).all():
        raise ValueError(
            "The model fails at `guess`, or has no finite derivatives there. Call it with those "
            "values to see why."
        )
    spread = misfit.series.std(axis=1, keepdims=True)
    spread = np.where(spread > 1e-9, spread, 1.0)
    noise, left, found = 0.01 * spread, max_evaluations, None

    def latest() -> dict[str, float]:
        best = first if misfit.accepted is None else misfit.accepted
        return dict(zip(given, (best * sizes).tolist(), strict=True))

    with keeping("the best parameters so far", latest), progress("Calibration", None, "run") as bar:
        for _ in range(_ROUNDS):
            found = _minimise(
                misfit, noise, x, first, bar, bounds=box / sizes, max_nfev=max(left, 1)
            )
            x, left = found.x, left - found.nfev
            noise = np.sqrt(
                np.mean(misfit(x)[0] ** 2, axis=1, keepdims=True) + (1e-6 * spread) ** 2
            )
    assert found is not None
    if not found.success:
        warnings.warn("The calibration has not converged. Raise `max_evaluations`.", stacklevel=2)

    residuals, jacobian = misfit(x)
    values, paths = x * sizes, np.array(list(given))
    params = dict(zip(given, values.tolist(), strict=True))
    shifts = [(y - misfit.series - residuals) / noise for y in _replayed(fn, params, names)]
    reach = 1.96 * standard_errors(residuals / noise, jacobian / noise[..., None], shifts) * sizes
    ends = zip((values - reach).tolist(), (values + reach).tolist(), strict=True)
    return Calibration(
        params,
        dict(zip(given, ends, strict=True)),
        tuple(paths[reach > _UNDETERMINED * np.maximum(sizes, np.abs(values))].tolist()),
        tuple(paths[(np.abs(box - values) < 1e-4 * sizes).any(axis=0)].tolist()),
        dict(zip(names, np.sqrt(np.mean(residuals**2, axis=1)).tolist(), strict=True)),
        bool(found.success),
    )
