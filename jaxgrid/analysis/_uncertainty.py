"""How well least squares determines each parameter, from the residuals and their Jacobian."""

from collections.abc import Sequence

import numpy as np
import scipy
from jaxtyping import Float

_RANK = 1e-6  # A direction this much weaker than the strongest is lost in the Jacobian's error.


def standard_errors(
    residuals: Float[np.ndarray, "outputs times"],
    jacobian: Float[np.ndarray, "outputs times params"],
    shifts: Sequence[Float[np.ndarray, "outputs times"]],
) -> Float[np.ndarray, " params"]:
    """Return the larger of two estimates, or infinity for a parameter that others can make up for.

    One takes the residuals as independent. The other is Newey and West's, which allows for
    residuals that are correlated in time and between outputs, as a model's own error is.
    `shifts` are random changes of the residuals that a fit could absorb unseen, and add to both.
    """
    flat = jacobian.reshape(residuals.size, -1)
    _, strengths, directions = np.linalg.svd(flat, full_matrices=False)
    seen = strengths > _RANK * strengths[0]
    inverse = (directions[seen].T / strengths[seen] ** 2) @ directions[seen]
    independent = np.diag(inverse) * np.sum(residuals**2) / max(residuals.size - seen.sum(), 1)

    # Bartlett's weights are the overlaps of moving sums. Their length follows Andrews's rule.
    rho = np.sum(residuals[:, 1:] * residuals[:, :-1]) / max(np.sum(residuals**2), 1e-300)
    times, rho = residuals.shape[1], np.clip(rho, 0, 0.999)
    length = int(1 + min(1.1447 * (4 * rho**2 / (1 - rho**2) ** 2 * times) ** (1 / 3), times / 4))
    pulls = np.einsum("ot,otp->tp", residuals, jacobian) @ inverse
    sums = scipy.signal.fftconvolve(pulls, np.ones((length, 1)), axes=0)
    correlated = np.sum(sums**2, axis=0) / length
    absorbed = sum((shift.ravel() @ flat @ inverse) ** 2 for shift in shifts) / max(len(shifts), 1)
    unseen = np.sum(directions[seen] ** 2, axis=0) < 1 - 1e-6
    return np.where(unseen, np.inf, np.sqrt(np.maximum(independent, correlated) + absorbed))
