r"""Levenberg-Marquardt steps on the weights and the segments' starts.

They minimise $\sum (e_j / \sigma_j)^2 + \sum \alpha (w - w_0)^2$. Each output's $\sigma_j$ is its
RMS error times the root of its errors' correlation time, so a slow misfit counts as few data. A
physical parameter may be off by a factor of e, or by 1 if it starts at zero. The $\alpha$ of a
network's layer is that of the greatest evidence (MacKay, 1992), so a layer that the data do not
call for shrinks to nothing.
"""

from collections.abc import Iterator
from dataclasses import fields
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
import scipy
from jaxtyping import Float

from ._equations import Equations
from ._shooting import Segments

_PATIENCE, _MOST_DAMPING = 3, 1e6
_Weights = Float[np.ndarray, " weights"]


class Progress(NamedTuple):
    """All that a fit needs to go on.

    Attributes:
        stiffness: Each weight's learned $\\alpha$, or zero until it has one.
        noise: Each output's $\\sigma$.
    """

    equations: Equations
    states: Float[np.ndarray, "rows states"]
    stiffness: _Weights
    noise: Float[np.ndarray, " outputs"]


def flat(equations: Equations) -> _Weights:
    return np.concatenate([np.zeros(0), *map(np.ravel, jax.tree.leaves(equations.parted()[0]))])


def with_weights(equations: Equations, weights: _Weights) -> Equations:
    fitted, rest = equations.parted()
    leaves, tree = jax.tree.flatten(fitted)
    pieces = np.split(weights, np.cumsum([x.size for x in leaves])[:-1])
    leaves = [piece.reshape(x.shape) for piece, x in zip(pieces, leaves, strict=True)]
    return eqx.combine(tree.unflatten(leaves), rest)


class Prior(NamedTuple):
    """The weights' start, and the positions of some of them.

    Attributes:
        stiffness: That which is not learned.
        shrunk: Groups that share a learned one.
        levels: 1 for a network's quadratic term, 2 for its hidden units, and otherwise 0.
        scaled: Whether each is a physical parameter that changes by factors, and keeps its sign.
    """

    start: _Weights
    stiffness: _Weights
    shrunk: list[np.ndarray]
    levels: np.ndarray
    scaled: np.ndarray

    @staticmethod
    def of(equations: Equations) -> "Prior":
        start = flat(equations)
        places = with_weights(equations, np.arange(len(start)))
        known, stiffness = places.known, 1 / np.where(start == 0, 1, start) ** 2
        scaled, levels = np.zeros(len(start), bool), np.zeros(len(start), int)
        shrunk = [getattr(known, f.name).ravel() for f in fields(known) if f.metadata.get("shrunk")]
        for own, value in zip(*map(jax.tree.leaves, (known, equations.known)), strict=True):
            if eqx.is_inexact_array(value):
                scaled[own] = (value != 0) & (value.ndim < 2)
        for group in shrunk:
            stiffness[group], scaled[group] = 0.01, False
        network: Any
        for network in places.unknowns:
            stiffness[network.linear] = stiffness[network.bias] = 1e-12
            stiffness[network.hidden] = 1
            layers = network.linear, network.quadratic, network.outer
            shrunk += [column for layer in layers for column in layer.T if column.size]
            levels[network.quadratic], levels[network.hidden], levels[network.outer] = 1, 2, 2
        return Prior(start, stiffness, shrunk, levels, scaled)

    def moved(self, weights: _Weights) -> tuple[_Weights, _Weights]:
        """Return how far the weights are from their start, and the slope of that."""
        ratio = np.divide(weights, self.start, np.ones(len(weights)), where=self.scaled)
        return np.where(self.scaled, self.start * np.log(ratio), weights - self.start), 1 / ratio

    def stepped(self, weights: _Weights, step: _Weights) -> _Weights:
        share = np.divide(step, weights, np.zeros(len(weights)), where=self.scaled)
        return np.where(self.scaled, weights * np.exp(share.clip(-1, 1)), weights + step)


def noise_of(errors: Float[np.ndarray, "rows outputs"], floor: np.ndarray) -> np.ndarray:
    """Return each output's RMS error, times the root of the rows over which it is correlated."""
    power = np.abs(np.fft.rfft(errors, 2 * len(errors), axis=0)) ** 2
    lagged = np.fft.irfft(power, axis=0)[: len(errors)] / len(errors)
    before_zero = np.cumprod(lagged > 0, axis=0)
    return np.sqrt(2 * np.sum(lagged * before_zero, axis=0) - lagged[0] + floor**2)


def _size(errors: np.ndarray, floor: np.ndarray) -> float:
    return float(np.mean(np.log(np.mean(errors**2, axis=0) + floor**2)))


def _inverse(matrix: np.ndarray) -> np.ndarray:
    scale = 1 / np.sqrt(np.abs(np.diag(matrix)))
    return scale[:, None] * scipy.linalg.pinvh(scale[:, None] * matrix * scale) * scale


def improve(
    now: Progress, prior: Prior, segments: Segments, level: int, enough: float, pinned: bool
) -> Iterator[Progress]:
    """Yield after each step, until several change the squared errors by under the share `enough`.

    Args:
        level: The highest of `Prior.levels` that takes part.
        pinned: Whether the segments' starts stay as they are.
    """
    equations, starts = now.equations, now.states[: len(segments.first)][segments.first]
    states, errors = segments.simulate(equations, starts)
    if not np.isfinite(errors).all():
        row = np.argmin(np.isfinite(errors).all(axis=1))
        raise FloatingPointError(
            f"The equations give values that are not finite in row {row}. Check the starting "
            "values of their parameters and their `guess`, or raise `substeps`."
        )
    floor, damping = 1e-7 * segments.outputs.std(axis=0) + 1e-12, 1e-4
    stiffness = np.where(now.stiffness > 0, now.stiffness, prior.stiffness)
    free = np.flatnonzero(prior.levels <= level)
    # A layer is judged only once the model runs by itself.
    groups = [x for x in prior.shrunk if np.isin(x, free).all() and not segments.gain]
    fresh, small = [group for group in groups if not now.stiffness[group].all()], 0
    while small < _PATIENCE and damping < _MOST_DAMPING:
        noise, weights = noise_of(errors, floor), flat(equations)
        normal = segments.normal(equations, states, errors, 1 / noise)
        normal = normal._replace(segments=0 * normal.segments) if pinned else normal
        curvature, (moved, pace) = np.diag(normal.weights), prior.moved(weights)
        for group in fresh:
            size = np.mean(moved[group] ** 2)
            stiffness[group] = 0.1 / size if size else 1e-3 * curvature[group].mean() + 1e-12
        fresh, variances = [], np.zeros(len(weights))
        reduced = normal.reduced(0)[0][np.ix_(free, free)]
        variances[free] = np.abs(np.diag(_inverse(reduced + np.diag((stiffness * pace**2)[free]))))
        for group in groups:
            if moved[group].any():
                alpha = stiffness[group[0]]
                best = np.sum(1 - alpha * variances[group]) / np.sum(moved[group] ** 2)
                stiffness[group] = min(max(best, alpha / 10), 3 * alpha, 1e30)

        before, size = np.sum((errors / noise) ** 2) + stiffness @ moved**2, _size(errors, floor)
        while damping < _MOST_DAMPING:
            matrix, solved = normal.reduced(damping)
            ridge = damping * curvature + (1 + damping) * stiffness * pace**2
            scale, step = 1 / np.sqrt(curvature + ridge)[free], np.zeros(len(weights))
            scaled = scale[:, None] * (matrix[:, :-1] + np.diag(ridge))[np.ix_(free, free)] * scale
            slope = (matrix[:, -1] + stiffness * moved * pace)[free]
            step[free] = -scale * np.linalg.solve(scaled, scale * slope)
            new = prior.stepped(weights, step)
            trial = with_weights(equations, new), starts - solved @ np.append(step, 1)
            with np.errstate(all="ignore"):
                found = segments.simulate(*trial)
                cost = np.sum((found[1] / noise) ** 2) + stiffness @ prior.moved(new)[0] ** 2
            if cost < before:
                (equations, starts), (states, errors) = trial, found
                damping = max(damping / 10, 1e-12)
                break
            damping *= 4
        small = small + 1 if abs(size - _size(errors, floor)) < enough else 0
        kept = np.where(
            np.isin(np.arange(len(weights)), np.concatenate([[], *groups])), stiffness, 0
        )
        yield Progress(equations, states, kept, noise_of(errors, floor))
