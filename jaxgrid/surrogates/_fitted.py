"""From finished runs to a surrogate: its kernel, its compression and its reservoir."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from ._boundary import Boundary
from ._extremes import Extremes, Form
from ._guide import Guide
from ._kernel import Sites
from ._kriging import Factored
from ._model import Model
from ._reproduction import checked
from ._reservoir import Reservoir, drive
from ._runs import Runs
from ._selection import cross_validated, sample_columns
from ._traces import Traces
from ._trend import Trend

_COMPRESSION = 0.1  # The share of the typical error that it may add.
_MOST_LOST = 0.003  # The share of an output's spread over the runs that it may add in any case.
_DRIVERS = 32


def boundary_of(runs: Runs) -> Boundary | None:
    if not runs.unstable:
        return None
    points, margins = zip(*runs.margins, strict=True)
    return Boundary(runs.space, np.array(points), np.array(margins))


class Fitted:
    """The kernel that suits some runs."""

    def __init__(self, runs: Runs) -> None:
        runs.check()
        self._runs, self._columns = runs, sample_columns(runs)
        space, unit, guide = runs.space, runs.space.unit(runs.points), None
        if (metrics := runs.metrics()) is not None:
            own = Trend(space.sizes).at_each(unit)
            guide = Guide.fit(unit[:, : len(space.bounds)], own, metrics)
        trend = Trend(space.sizes, guide)
        self.factored = cross_validated(space, trend, Sites(unit, runs.known), self._columns)

    def _allowance(self) -> tuple[np.ndarray, np.ndarray]:
        """Return what compression may lose of each output, and the share of that at each time."""
        store, factored = self._runs.store, self.factored
        root = np.linalg.qr(factored.standardised(store.mix), mode="r")
        errors = np.array([np.linalg.norm(root @ x, axis=0) for x in store.modes.swapaxes(0, 1)])
        errors *= factored.typical / np.sqrt(len(factored.to_errors))
        usual = np.percentile(errors[:, self._runs.default_places()], 75, axis=1)
        varies = usual > store.rounding()
        shares = np.ones(errors.shape[1])
        if varies.any():
            shares = np.percentile(errors[varies] / usual[varies, None], 10, axis=0)
        return np.minimum(_COMPRESSION * usual, _MOST_LOST * store.spread()), np.clip(
            shares, 0.03, 1
        )

    def model(self, readout: str, single: Factored | None, reservoir: Reservoir | None) -> Model:
        runs, factored = self._runs, self.factored
        mix, traces = runs.store.compressed(*self._allowance())
        data, residuals = np.hstack([mix, runs.events()[1]]), factored.standardised(mix)
        forms = [runs.forms[i] for i in sorted(runs.forms)]
        if not any(form.sign.any() for form in forms):
            interpolant = factored.through(data, single)
            return model_of(runs, "kriging", readout, interpolant, residuals, traces, reservoir)
        wanted, errors = self._extreme_values(forms)
        interpolant = factored.through(np.insert(data, [mix.shape[1]], wanted, axis=1), single)
        residuals = np.hstack([residuals, errors])
        model = model_of(runs, "kriging", readout, interpolant, residuals, traces, reservoir)
        own, level = runs.space.combination(runs.points), interpolant.double.level
        along = np.reshape(level, (1 + wanted.shape[1], len(forms), -1))[1:, :, : mix.shape[1]]
        usual = np.array([mix[own == i].mean(axis=0) for i in range(len(forms))])
        extremes = Extremes.of(forms, traces, along.swapaxes(0, 1), usual)
        return replace(model, _extremes=jax.device_put(extremes))

    def _extreme_values(self, forms: list[Form]) -> tuple[np.ndarray, np.ndarray]:
        """Return the guide's extremes at the runs, and its errors there when each is left out.

        The former are terms of the trend, so their interpolant is the guide itself.
        """
        runs, guide, metrics = self._runs, self.factored.trend.guide, self._runs.metrics()
        assert guide is not None and metrics is not None
        own, terms = runs.space.combination(runs.points), np.asarray(self.factored.sites.terms)
        fitted = terms.reshape(len(own), -1, len(forms)).sum(axis=2)[:, 1:]
        fitted = fitted * guide.units + guide.centres.T[own]
        signs = np.array([form.sign for form in forms])[own]
        offsets = np.array([form.offset for form in forms])[own]
        errors = metrics[..., 0] - fitted + guide.moved * guide.units
        return signs * (fitted - offsets), signs * errors

    def finished(self, readout: str, key: PRNGKeyArray) -> Model:
        """The reservoir ticks once for each time of the grid, so that it suits any time scale."""
        runs, origin = self._runs, self._runs.store.origin
        drivers = origin[:: -(-len(origin) // _DRIVERS)]
        reservoir = read_out(runs, drive(np.linspace(0, 10, len(runs.grid)), drivers, key), readout)
        single = self.factored.in_single_precision(self._columns)
        model = checked(self.model(readout, single, reservoir), runs)
        if (boundary := boundary_of(runs)) is None:
            return model
        unstable = np.array(runs.unstable)
        found = jax.device_put({"_boundary": boundary.finished(), "_unstable": unstable})
        return replace(model, **found)


def read_out(runs: Runs, reservoir: Reservoir, readout: str) -> Reservoir:
    """A matrix can give only a run's projection on the reservoir's states."""
    if readout == "least_squares":
        states = np.asarray(reservoir.states)
        inverse = np.linalg.pinv(states, rtol=1e-10)
        runs.store.project(lambda series: series @ inverse @ states)
    return reservoir


def model_of(
    runs: Runs,
    method: str,
    readout: str,
    interpolant: Any,
    residuals: Any,
    traces: Traces,
    reservoir: Reservoir | None,
) -> Model:
    space = runs.space
    own = slice(None) if space.choices else 0
    arrays: Any = {
        "_box": np.array(list(space.bounds.values())),
        "_centres": runs.points,
        "_failures": np.reshape(
            [p for p, _ in runs.failed] + runs.lost, (-1, runs.points.shape[1])
        ),
        "ts": runs.ts,
        "grid": runs.grid,
        "_interpolant": interpolant,
        "_residuals": residuals,
        "_traces": traces,
        "_reservoir": reservoir,
        "event_times": runs.events()[0][own],
        "online": runs.online()[own],
        "_zero_from": runs.zero_from() if space.choices else None,
        "_extremes": None,
        "_boundary": None,
        "_unstable": None,
    }
    return Model(
        method=method,
        readout=readout,
        sensitivities=method != "paper" and bool(interpolant.sites.known[:, 1:].any()),
        parameters=tuple(space.bounds),
        _choices=tuple(space.choices.items()),
        names=runs.template.names,
        machines=runs.template.machines,
        frequency=runs.template.frequency,
        **jax.device_put(arrays),
    )
