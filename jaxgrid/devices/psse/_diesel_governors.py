"""Diesel engines with Woodward governors."""

import math
from typing import ClassVar

import numpy as np

from .._blocks import Blocks
from .._choices import choice, choose
from .._diagram import AbstractDiagram
from .._model import Named, Signals, Start, limit, non_negative, positive, set_point
from .._nonlinear import nonzero
from .._phasor import Scalar

_ORDER = 6


def _pade_poles(n: int) -> list[complex]:
    """Return one pole of each conjugate pair of the Padé approximant of $e^{-s}$, for even `n`."""
    terms = [math.comb(n, k) * math.factorial(2 * n - k) for k in range(n, -1, -1)]
    return sorted((complex(p) for p in np.roots(terms) if p.imag > 0), key=lambda p: p.imag)


_POLES = _pade_poles(_ORDER)


def _delayed(b: Blocks, name: str, u: Scalar, T: Scalar) -> Scalar:
    """Return `u` about `T` seconds later, and `u` itself if `T` is zero.

    Each pair of poles is an all-pass section, whose states are the real and imaginary parts of a
    lag with a complex time constant.
    """
    for k, pole in enumerate(_POLES, 1):
        real, imaginary, turn = f"{name}{k}", f"{name}{k}_lead", -pole.imag / pole.real
        b._settle(imaginary, 0.0)
        lead, time = b.state(imaginary), -T / pole.real
        b.lag(imaginary, turn * (u - b.lag(real, u + turn * lead, time)), time)
        u = u - 4 / turn * lead
    return u


class AbstractDieselGovernor(AbstractDiagram):
    r"""An electric control box and an actuator turn the error $e$ into the throttle $x$, which
    gives the engine's torque after the dead time `TD`:

    $$\dot x = K \frac{1 + s T_4}{(1 + s T_5)(1 + s T_6)} \,
    \frac{1 + s T_3}{1 + s T_1 + s^2 T_1 T_2} e \, [T_{MIN}, T_{MAX}], \qquad
    P_m = (1 + w) \exp(-s T_D) x.$$

    The dead time is a Padé approximant of order 6. Torques and powers are per unit on the
    machine's rating, times are in seconds, and `K` is in 1/s.
    """

    T1: Scalar = non_negative()
    T2: Scalar = non_negative()
    T3: Scalar = non_negative()
    K: Scalar = positive()
    T4: Scalar = non_negative()
    T5: Scalar = non_negative()
    T6: Scalar = non_negative()
    TD: Scalar = non_negative()
    TMAX: Scalar = limit()
    TMIN: Scalar = limit()

    slot: ClassVar = "governor"

    def _throttle(self, b: Blocks) -> Scalar:
        return b.state("throttle", ("TMIN", "TMAX"))

    def _engine(self, b: Blocks, s: Signals, throttle: Scalar, error: Scalar) -> Named:
        order = b.second_order("box", error, (self.T3, 0.0), (self.T1, self.T1 * self.T2))
        order = b.lead_lag("lead", b.lag("actuator", order, self.T6), self.T4, self.T5)
        b.drive("throttle", self.K * order)
        return {"mechanical_power": s.speed * _delayed(b, "engine", throttle, self.TD)}


class DEGOV1(AbstractDieselGovernor):
    r"""The Woodward diesel governor with droop: $e = D_{roop} (p_{ref} - f) - w$.

    Attributes:
        Feedback: With 0, $f$ is the throttle. With 1, it is the electrical power through the lag
            `TE`.
    """

    Feedback: int = choice(0, 1)
    Droop: Scalar = non_negative()
    TE: Scalar = non_negative()
    p_ref: Scalar = set_point()

    record: ClassVar = "Feedback T1 T2 T3 K T4 T5 T6 TD TMAX TMIN Droop TE"
    evidence: ClassVar = (
        "Closed form: its transfer functions for each `Feedback`, with the exact dead time, and "
        "check values for its limits. It has also been compared with a fault in PowerWorld from "
        "InterPSS's tests, which no test here repeats. With power feedback, and a dead band added "
        "as in that run, the throttle agrees within 1.1e-5 pu of a 0.0018 pu swing. The place of "
        "the limits is unconfirmed."
    )

    def rest(self, s: Signals) -> Start[dict[str, Scalar]]:
        throttle, electrical = s.mechanical_power / s.speed, (s.voltage * s.injection.conj()).real
        fed = choose(self.Feedback, lambda by_power: electrical if by_power else throttle)
        return Start({"throttle": throttle}, {"p_ref": fed + (s.speed - 1) / nonzero(self.Droop)})

    def diagram(self, b: Blocks, s: Signals) -> Named:
        throttle = self._throttle(b)
        electrical = b.lag("electrical", (s.voltage * s.injection.conj()).real, self.TE)
        fed = choose(self.Feedback, lambda by_power: electrical if by_power else throttle)
        return self._engine(b, s, throttle, self.Droop * (self.p_ref - fed) - (s.speed - 1))


class DEGOV(AbstractDieselGovernor):
    """The isochronous Woodward diesel governor: $e = -w$. It has no droop, and so no `p_ref`."""

    evidence: ClassVar = (
        "Closed form: its transfer function, and check values for its limits. It has also been "
        "compared with two line trips from PowerSimulationsDynamics.jl's tests, which appear to be "
        "PowerWorld's and which no test here repeats. With the shaft's power divided by its speed, "
        "the speed agrees within 4.7e-5 pu of a 9.2e-4 pu swing, and within 3.0e-5 pu with a dead "
        "time of 1 s. The place of the limits is unconfirmed."
    )

    def rest(self, s: Signals) -> Start[dict[str, Scalar]]:
        return Start({"throttle": s.mechanical_power / s.speed})

    def diagram(self, b: Blocks, s: Signals) -> Named:
        return self._engine(b, s, self._throttle(b), 1 - s.speed)
