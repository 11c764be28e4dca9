"""The plants of the identification study: droop units on a Kron-reduced IEEE network."""

import math
from itertools import combinations
from typing import NamedTuple

import numpy as np
import scipy
from jaxtyping import Complex

from ..devices import DroopGenerator, DroopInverter
from ..grid import Case
from ..grid.case import Bus, Generator, Line, Shunt
from ._ieee import ieee

FREQUENCY = 50.0
BASE_SPEED = 2 * math.pi * FREQUENCY


class Unit(NamedTuple):
    """A unit in the study's terms, on 100 MVA."""

    kp: float  # rad/s per pu
    kq: float
    T: float  # s
    M: float | None = None  # pu s^2 / rad; an inverter has none

    def model(self, q_ref: float) -> DroopGenerator | DroopInverter:
        R = self.kp / BASE_SPEED
        if self.M is None:
            return DroopInverter(R=R, kq=self.kq, T=self.T, q_ref=q_ref)
        return DroopGenerator(R=R, kq=self.kq, T=self.T, q_ref=q_ref, H=self.M * BASE_SPEED / 2)


# fmt: off
UNITS = {  # In the order of their buses.
    9: (Unit(5.0, 0.05, 0.50, 0.15), Unit(4.0, 0.04, 0.60, 0.13), Unit(2.0, 0.06, 0.45)),
    30: (
        Unit(8.0, 0.05, 0.60, 0.08), Unit(1.2, 0.05, 0.50), Unit(2.0, 0.09, 0.60),
        Unit(1.6, 0.08, 0.45), Unit(2.2, 0.10, 0.55), Unit(1.8, 0.07, 0.65),
    ),
    39: (
        Unit(1.6, 0.010, 0.50, 0.42), Unit(2.2, 0.014, 0.60, 0.30), Unit(2.0, 0.012, 0.45, 0.34),
        Unit(2.3, 0.015, 0.55, 0.28), Unit(2.8, 0.018, 0.65, 0.24), Unit(2.1, 0.013, 0.50, 0.33),
        Unit(2.5, 0.016, 0.40, 0.26), Unit(2.6, 0.017, 0.70, 0.23), Unit(1.8, 0.011, 0.55, 0.35),
        Unit(1.0, 0.008, 0.60, 0.90),
    ),
}
# fmt: on


def reduced_admittance(case: Case) -> Complex[np.ndarray, "units units"]:
    """Return the admittance between the generators' buses, with each load as an impedance."""
    Y = np.zeros((len(case.buses),) * 2, complex)
    for branch in case._in_service().branches:
        ends, a = [branch.from_bus - 1, branch.to_bus - 1], getattr(branch, "ratio", 1.0)
        y = 1 / complex(branch.r, branch.x)
        own = y + 0.5j * branch.b
        Y[np.ix_(ends, ends)] += np.array([[own / a**2, -y / a], [-y / a, own]])
    for shunt in case.shunts:
        Y[shunt.bus - 1, shunt.bus - 1] += complex(shunt.g, shunt.b)
    for load in case.loads:
        Y[load.bus - 1, load.bus - 1] += (
            complex(load.p, -load.q) / case.buses[load.bus - 1].voltage ** 2
        )
    kept = [generator.bus - 1 for generator in case.generators]
    return np.linalg.inv(np.linalg.inv(Y)[np.ix_(kept, kept)])


def droop_grid(buses: int) -> Case:
    """Return a plant at the equilibrium of its nominal set-points, which are the IEEE dispatch.

    With no secondary control, that equilibrium lies off nominal frequency.
    """
    full = ieee(buses)
    Y, units, numbers = reduced_admittance(full), UNITS[buses], [g.bus for g in full.generators]
    p_ref, q_ref, v_ref = np.array([(g.p, g.q, g.v_set) for g in full.generators]).T
    kp, kq = np.array([(unit.kp, unit.kq) for unit in units]).T
    slack = np.array([full.buses[number - 1].slack for number in numbers])

    def mismatch(x: np.ndarray) -> np.ndarray:
        """The unknowns are the magnitudes and the angles, with the speed as the slack's angle."""
        v, angles = x.reshape(2, -1)
        voltage = v * np.exp(1j * angles * ~slack)
        s = voltage * (Y @ voltage).conj()
        p, q = np.real(s), np.imag(s)
        return np.append(p_ref - p - angles[slack] / kp, v_ref - v - kq * (q - q_ref))

    solved = scipy.optimize.fsolve(mismatch, np.append(v_ref, 0 * v_ref), xtol=1e-12)
    v, angles = np.asarray(solved).reshape(2, -1)
    w, ground = angles[slack].item(), Y.sum(axis=1)
    pairs = [(i, k) for i, k in combinations(range(len(Y)), 2) if abs(Y[i, k]) > 1e-9]
    return Case(
        [Bus(n, slack=bool(slack[i]), angle=angles[i] * ~slack[i]) for i, n in enumerate(numbers)],
        generators=[
            Generator(n, units[i].model(q_ref[i]), p=p_ref[i] - w / kp[i], v_set=v[i])
            for i, n in enumerate(numbers)
        ],
        shunts=[Shunt(n, g=y.real, b=y.imag) for n, y in zip(numbers, ground, strict=True)],
        branches=[
            Line(numbers[i], numbers[k], r=(-1 / Y[i, k]).real, x=(-1 / Y[i, k]).imag)
            for i, k in pairs
        ],
        frequency=FREQUENCY,
        initial_frequency=FREQUENCY * (1 + w / BASE_SPEED),
    )
