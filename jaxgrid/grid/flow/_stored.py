"""The voltages that a case's buses hold: as a start for the power flow, and as a check on it."""

import warnings

import numpy as np
from jaxtyping import Float
from scipy.sparse import coo_array, diags_array
from scipy.sparse.linalg import spsolve

from ..case import CaseRecords, InService

_FAR = 0.005  # pu between a solution and a file's own, beyond which the user is told.
_LOW = 0.7  # pu


def starting_voltages(grid: InService) -> Float[np.ndarray, "2 buses"]:
    """Return the magnitudes and the angles that the power flow starts from.

    They are the buses' own, unless those angles leave out the transformers' phase shifts. The
    angles are then those of the network with no load.
    """
    magnitude, angle = np.array([(bus.voltage, bus.angle) for bus in grid.buses], float).T
    at, branches = {bus.number: i for i, bus in enumerate(grid.buses)}, grid.branches
    near, far = np.array([(at[b.from_bus], at[b.to_bus]) for b in branches], int).reshape(-1, 2).T
    turn = np.exp(-1j * np.array([getattr(b, "shift", 0.0) for b in branches], float))
    across = np.degrees(np.abs(np.angle(turn * np.exp(1j * (angle[near] - angle[far])))))
    if np.any(across > np.where(angle[near] == angle[far], 10, 75)):
        rows, ends = np.tile(np.arange(len(branches)), 2), np.append(near, far)
        drops = coo_array((np.append(turn, -np.ones(len(far))), (rows, ends)), (len(far), len(at)))
        sizes = diags_array(np.array([1 / abs(complex(b.r, b.x)) for b in branches]))
        matrix, slack = (drops.conj().T @ sizes @ drops).tocsr(), [b.slack for b in grid.buses]
        held, free = np.flatnonzero(slack), np.flatnonzero(np.logical_not(slack))
        driven = matrix[free][:, held] @ np.exp(1j * angle[held])
        angle[free] = np.angle(np.asarray(spsolve(matrix[free][:, free], -driven)))
    return np.array([magnitude, angle])


def warn_of_odd_voltages(
    case: CaseRecords, grid: InService, magnitude: np.ndarray, q: np.ndarray, stacklevel: int
) -> None:
    """Warn of a solution that is far from the one in the case's file, or else very low."""
    stored = np.array([bus.voltage for bus in grid.buses[: sum(b.in_service for b in case.buses)]])
    apart = np.abs(magnitude[: len(stored)] - stored)
    if not (case._solved and apart.max() > _FAR):
        if magnitude.min() < _LOW:
            warnings.warn(
                f"The power flow has {grid.buses[magnitude.argmin()].name!r} at only "
                f"{magnitude.min():.3f} pu. Check the loads and the transformers' ratios near it.",
                stacklevel=stacklevel,
            )
        return
    slack = {bus.number for bus in grid.buses if bus.slack}
    past = [
        g.name
        for g, given in zip(grid.for_flow().generators, q, strict=True)
        if g.v_set is not None
        and g.bus not in slack
        and not g.q_min - 1e-4 < given < g.q_max + 1e-4
    ]
    if past:
        cause = (
            f"reactive limits, which {len(past)} generators pass here, such as {past[0]!r}. "
            "Pass `reactive_limits=True`"
        )
    elif case.unsupported:
        cause = f"the equipment that is left out: {'; '.join(case.unsupported[:3])}"
    else:
        cause = "that the file was changed after it was solved, or was solved with other set-points"
    i = apart.argmax()
    there = f"{grid.buses[i].name!r} has {magnitude[i]:.3f} pu, not {stored[i]:.3f}"
    warnings.warn(
        f"The power flow is {apart[i]:.3f} pu from the file's solved voltages: {there}. "
        f"The likely cause is {cause}.",
        stacklevel=stacklevel,
    )
