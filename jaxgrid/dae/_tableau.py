"""The coefficients of a Kvaerno method, and the curve that it draws inside a step."""

from typing import Any

import diffrax
import numpy as np
from jaxtyping import Array, Float

from ._problem import Scalar, Vector


class Tableau:
    """One of diffrax's Kvaerno tableaus as square arrays, with weights for the dense output."""

    def __init__(self, source: diffrax.ButcherTableau, order: int) -> None:
        assert source.a_diagonal is not None and source.a_predictor is not None
        self.order = order
        self.stages = stages = len(source.b_sol)
        self.gamma = float(source.a_diagonal[-1])
        self.lower, self.predictor = np.zeros((2, stages, stages))
        for i in range(1, stages):
            self.lower[i, :i] = source.a_lower[i - 1]
            self.predictor[i, :i] = source.a_predictor[i - 1]
        self.full = full = self.lower + np.diag(source.a_diagonal)
        # The last two stages are both solutions at the end of the step, so one predicts the other.
        self.predictor[-1] = (full[-2] - self.lower[-1]) / self.gamma
        self.standstill = (np.roll(full, 1, axis=0) - self.lower) / self.gamma
        self.nodes = c = full.sum(axis=1)
        self.solution = full[-1]
        self.error = full[-1] - full[-2]
        # What is left of the slopes when a smooth curve through them is taken away.
        smooth = np.vander(c, min(3, stages - 2))
        self.unsmooth = np.linalg.svd(smooth)[0].T[smooth.shape[1] :]

        # The first slope of a polynomial through the stage values, to the order that they allow.
        conditions = np.array([c, c**2, full @ c**2, c**3])[: stages - 2, 1:]
        self.first_slope = _smallest(conditions, np.eye(len(conditions))[0]) @ full[1:]

        # A cubic Hermite curve lacks s^2 (1 - s)^2 h^4 y^(4) / 24, which at order 5 is more than
        # the error of the step. These weights estimate it from the stages.
        self.quartic = np.zeros(stages)
        if order == 5:
            conditions = np.array([c**0, c, c**2, c**3, full @ c**2])
            self.quartic = _smallest(conditions, np.array([0, 0, 0, 1 / 4, 1 / 12]))


def _smallest(
    conditions: Float[np.ndarray, "m n"], values: Float[np.ndarray, " m"]
) -> Float[np.ndarray, " n"]:
    return np.linalg.lstsq(conditions, values, rcond=None)[0]


class Curve(diffrax.AbstractLocalInterpolation):
    """A polynomial in `s = (t - t0) / (t1 - t0)`, with its constant term first."""

    t0: Any
    t1: Any
    coefficients: Float[Array, "5 n"]

    def evaluate(self, t0: Any, t1: Any = None, left: bool = True) -> Vector:
        if t1 is not None:
            return self.evaluate(t1) - self.evaluate(t0)
        span = self.t1 - self.t0
        return polynomial(self.coefficients, (t0 - self.t0) / (span + (span == 0)))


def polynomial(coefficients: Float[Array, "5 n"], s: Scalar) -> Vector:
    """Evaluate by Horner's rule."""
    value = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        value = value * s + coefficient
    return value
