"""The two sides of a cut as small linear models, balanced in the loop that they close together.

Balancing one side by itself would keep the modes that it has with its terminals' voltages held,
which the grid does not have. The Gramians here are those of the whole grid, summed over
frequencies.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy
from jaxtyping import Float
from scipy.sparse import csc_array, csr_array, diags_array, hstack, vstack
from scipy.sparse.linalg import splu

from ..grid.assembly import System, start
from ..grid.run import angles_of
from ._cut import Cut

Matrix = Float[np.ndarray, "rows columns"]

_FORGETTING = 0.25  # 1/s; the rate at which the Gramians discount the later part of a response.
_FREQUENCIES = np.append(np.arange(0.1, 12, 0.3), np.geomspace(12.5, 200, 16))  # rad/s
_INSTANT = 1e-4  # s; a state with less mass is taken for algebraic.
_SPEED_TO_VOLTAGE = 20.0  # A typical run moves voltages this many times as far as speeds, pu.


class Side(NamedTuple):
    """Sparse equations of one side. The columns are its unknowns, and then its inputs.

    Attributes:
        unknowns: Their positions in the whole system.
        rows: Its own equations, and then its outputs.
    """

    unknowns: np.ndarray
    rows: csr_array


def _real(matrix: Any) -> Matrix:
    return np.block([[matrix.real, -matrix.imag], [matrix.imag, matrix.real]])


class Linearised:
    """A system at rest, in a frame at nominal speed.

    Attributes:
        voltage: Of each bus.
        inside: For each machine, grid-forming unit or source, whether it is kept.
        leading: The share of each in the angle of the equivalent's frame.
        inertia: The stored energy of each that is replaced, over the system base, s.
    """

    def __init__(self, system: System, cut: Cut) -> None:
        self.cut, layout, equations = cut, system._layout, system.equations()
        y, jacobian = np.asarray(equations.y0), equations.sparsity
        jacobian.data = np.array(equations.jacobian(0.0, y))
        n, first, buses = len(y), layout.local.size, layout.n_buses
        self.base_speed, self.angles = layout.base_speed, angles_of(layout)
        self._jacobian, mass = csr_array(jacobian), np.asarray(equations.mass)
        self._mass = np.where(mass < _INSTANT, 0, mass)
        self.voltage = y[first : first + buses] + 1j * y[first + buses : -1]

        kept_units = np.array([all(cut.kept[bus] for _, bus in u.terminals) for u in layout.units])
        side = np.concatenate([kept_units[layout.owner], [0], cut.kept, cut.kept, [0]])
        used = ~np.isin(np.arange(n), [layout.frame_angle, n - 1, *layout.tallies])
        self._used, self.inside = np.flatnonzero(used), kept_units[self.angles.units]
        self._ports = first + np.append(cut.terminals, buses + cut.terminals)
        self._kept_buses = first + np.flatnonzero(np.tile(cut.kept, 2))
        inflow = np.pad(_real(cut.inflow), ((0, 0), (first, 1)))

        # How every unknown moves when all angles turn alike.
        self._turn = np.zeros(n)
        for bank in layout.banks:
            for fields in map(bank.fields_of, bank.model.rotating):
                places = [layout.local.indices[field] for field in fields]
                self._turn[places[0]] = -y[places[1]] if places[1:] else 1
                self._turn[places[-1]] = y[places[0]] if places[1:] else 1

        roles = {i: bank.model.role for bank in layout.banks for i in bank.units.tolist()}
        beyond = [roles[i] for i in self.angles.units[~self.inside].tolist()]
        if not beyond:
            raise ValueError(
                "The rest of the grid has no machine, grid-forming unit or source, so it has no "
                "frequency of its own. Replace it by loads, or by a `NeuralDevice`."
            )
        self.holds_frame = "source" in beyond
        names = [layout.units[i].name for i in self.angles.units]
        self.speeds = [
            f"{name}.{'frequency' if roles[i] == 'forming' else 'speed'}"
            for name, i in zip(names, self.angles.units.tolist(), strict=True)
        ]
        self.inertia = self._inertias(system, [roles[i] for i in self.angles.units.tolist()])

        moving = csr_array(diags_array(1.0 * (self._mass[self.angles.unknowns] > 0)))
        speeds = moving @ self._jacobian[self.angles.unknowns] / self.base_speed
        rest, own = np.flatnonzero(used & (side == 0)), np.flatnonzero(used & (side == 1))
        columns, self.leading = np.append(rest, self._ports), np.zeros(len(self.inside))
        self.rest = Side(rest, csr_array(vstack([self._jacobian[rest], inflow]))[:, columns])
        if not self.holds_frame:
            picked = 1.0 * (self._differential(self.rest)[:, None] == self.angles.unknowns)
            pull = self.project(self.rest, picked, picked)[picked.shape[1] :, : picked.shape[1]]
            self.leading = np.linalg.norm(pull, axis=0) / np.linalg.norm(pull, axis=0).sum()
        means = np.array([self.leading, self.inertia / self.inertia.sum()]) @ speeds
        self.rest = Side(rest, csr_array(vstack([self.rest.rows, csr_array(means[:, columns])])))

        along = self.voltage[cut.kept] / np.abs(self.voltage[cut.kept])
        select = csr_array(scipy.sparse.eye_array(n))
        sizes = (
            hstack([diags_array(along.real), diags_array(along.imag)]) @ select[self._kept_buses]
        )
        self._watched = csr_array(vstack([speeds[np.flatnonzero(self.inside)], sizes]))
        feeds = select[:, self._ports]
        alone = csr_array(self._jacobian - feeds @ csr_array(inflow))
        outputs = vstack([select[self._ports], self._watched]).tocsr()[:, own]
        inputs = hstack([feeds, -(self.base_speed * self._mass * self._turn)[:, None]]).tocsr()
        self.own = Side(
            own,
            scipy.sparse.block_array([[alone[own][:, own], inputs[own]], [outputs, None]]).tocsr(),
        )

    def _inertias(self, system: System, roles: list[str | None]) -> np.ndarray:
        """A grid-forming unit counts as a machine of 1 ms, which matters only if there are none."""
        layout, values = system._layout, np.asarray(start(system).values)
        ratings = values[layout.values.fixed.indices[layout.values.rating]][self.angles.units]
        paths = [f"{layout.units[i].name}.H" for i in self.angles.units]
        seconds = [
            values[layout.values.slots[path].place] if role == "machine" else 1e-3
            for path, role in zip(paths, roles, strict=True)
        ]
        return ratings * seconds * ~self.inside / layout.blueprint.base_power

    def _differential(self, side: Side) -> np.ndarray:
        return side.unknowns[self._mass[side.unknowns] > 0]

    def project(self, side: Side, right: Matrix, left: Matrix) -> Matrix:
        """Return `[[A, B], [C, D]]` for the states `right @ z`, and rates projected by `left.T`."""
        mass, k = self._mass[side.unknowns], len(side.unknowns)
        inputs = side.rows.shape[1] - k  # pyright: ignore[reportOptionalSubscript]
        algebraic = np.flatnonzero(mass == 0)
        columns = np.zeros((k + inputs, right.shape[1] + inputs))
        columns[np.flatnonzero(mass), : right.shape[1]] = right
        columns[k:, right.shape[1] :] = np.eye(inputs)
        balance = side.rows[algebraic]
        columns[algebraic] = -splu(csc_array(balance[:, algebraic])).solve(balance @ columns)
        rows = side.rows @ columns
        return np.vstack([left.T @ (rows[np.flatnonzero(mass)] / mass[mass > 0, None]), rows[k:]])

    def _responses(self) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Yield the responses to kept and to terminal currents, and the outputs' sensitivities."""
        used, n = self._used, len(self._mass)
        jacobian, mass = self._jacobian[used][:, used], diags_array(self._mass[used])
        scale = np.ones(self._watched.shape[0])  # pyright: ignore[reportOptionalSubscript]
        scale[: self.inside.sum()] = _SPEED_TO_VOLTAGE * np.sqrt(
            len(scale) / (1 + self.inside.sum())
        )
        watched: Any = diags_array(scale) @ self._watched
        watched = watched[:, used].toarray().T + 0j
        feeds = (used[:, None] == self._kept_buses) + 0j
        at_ports = np.isin(self._kept_buses, self._ports)
        for omega, band in zip(_FREQUENCIES, np.gradient(_FREQUENCIES), strict=True):
            s = _FORGETTING + 1j * omega
            factors = splu(csc_array(s * mass - jacobian))
            moved, felt = np.zeros((n, feeds.shape[1]), complex), np.zeros((n, len(scale)), complex)
            # Disturbances are both brief, as faults are, and lasting, as trips are.
            moved[used] = factors.solve(feeds) * np.sqrt(band) * np.hypot(1, 3 / abs(s))
            felt[used] = factors.solve(watched, "T") * np.sqrt(band)
            moved -= self._turn[:, None] * (self.leading @ moved[self.angles.unknowns])
            yield moved, moved[:, at_ports], self._mass[:, None] * felt

    def bases(self, states: int, kept_states: int) -> list[tuple[Matrix, Matrix]]:
        """Return the right and the left basis of the rest, and of the kept side."""
        places = self._differential(self.rest), self._differential(self.own)
        factors: list[list[Matrix]] = [[], [], [], []]
        for moved, at_ports, felt in self._responses():
            blocks = moved[places[0]], felt[places[0]], at_ports[places[1]], felt[places[1]]
            for columns, x in zip(factors, blocks, strict=True):
                # All that passes between the sides goes through the ports, which bounds the rank.
                x = x @ np.linalg.eigh(x.conj().T @ x)[1][:, -len(self._ports) - 1 :]
                columns += [np.real(x), np.imag(x)]
        moved, felt, kept_moved, kept_felt = map(np.hstack, factors)
        return [balanced(moved, felt, states), balanced(kept_moved, kept_felt, kept_states)]

    def rest_model(self, right: Matrix, left: Matrix) -> Matrix:
        """Return the matrix from the states and the voltages to the results of `Weights`."""
        places, weights = self._differential(self.rest), np.zeros(len(self._mass))
        weights[self.angles.unknowns] = self.leading
        left = left - np.outer(weights[places], self._turn[places] @ left)
        return self.project(self.rest, right, left)


def balanced(moved: Matrix, felt: Matrix, states: int) -> tuple[Matrix, Matrix]:
    """Return the bases of a balanced truncation, from factors of the two Gramians."""
    if not len(moved):
        return np.zeros((0, 0)), np.zeros((0, 0))
    moved, felt = (scipy.linalg.qr(x.T, mode="r")[0][: len(x)].T for x in (moved, felt))
    u, sizes, vt = scipy.linalg.svd(felt.T @ moved)
    count = min(states, int(np.sum(sizes > 1e-7 * sizes[0])))
    roots = np.sqrt(sizes[:count])
    return moved @ vt[:count].T / roots, felt @ u[:, :count] / roots
