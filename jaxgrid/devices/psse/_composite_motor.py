"""The three-phase motors A, B and C of WECC's composite load. Per unit on each one's base."""

from typing import Any, NamedTuple

import jax.numpy as jnp

from .._blocks import Blocks
from .._logic import below, latched
from .._nonlinear import clip
from .._phasor import Phasor, Scalar
from ._motors import phasor_state, powered, steady_slip


class Motor(NamedTuple):
    """One motor's parameters, which the load holds with the motor's letter, as in `Ra_A`.

    Attributes:
        size: Its base over the system's.
    """

    LF: Any
    Ra: Any
    X: Any
    X1: Any
    X2: Any
    T1: Any
    T2: Any
    H: Any
    etrq: Any
    Vtr1: Any
    Ttr1: Any
    Ftr1: Any
    Vrc1: Any
    Trc1: Any
    Vtr2: Any
    Ttr2: Any
    Ftr2: Any
    Vrc2: Any
    Trc2: Any
    size: Any
    torque: Any

    @staticmethod
    def of(load: Any, letter: str) -> "Motor":
        return Motor(*(getattr(load, f"{name}_{letter}") for name in Motor._fields))

    @property
    def admittance(self) -> Phasor:
        return 1 / Phasor(self.Ra, self.X2)

    def _steady(self, voltage: Phasor, w: Scalar) -> tuple[Phasor, Phasor, Phasor]:
        """Return the current, $E'$ and $E''$ at a constant slip of `w` rad/s."""
        e1 = Phasor(0.0, self.X - self.X1) / Phasor(1.0, w * self.T1)
        e2 = e1 + Phasor(0.0, self.X1 - self.X2) / Phasor(1.0, w * self.T2)
        i = voltage / (e2 + Phasor(self.Ra, self.X2))
        return i, e1 * i, e2 * i

    def start(
        self, voltage: Phasor, speed: Scalar, base_speed: float
    ) -> tuple[dict, Scalar, Scalar]:
        """Return its states, its torque at nominal speed, and its ratio of Q to P."""

        def drawn(slip: Scalar, none: Scalar) -> tuple[Scalar, Scalar]:
            return (voltage * self._steady(voltage, base_speed * slip)[0].conj()).real, none

        slip = steady_slip(drawn, self.LF)[0]
        i, e1, e2 = self._steady(voltage, base_speed * slip)
        torque = (self.LF - self.Ra * abs(i) ** 2) / powered(speed - slip, self.etrq)
        return (
            {"e1": e1, "e2": e2, "speed": speed - slip},
            torque,
            (voltage * i.conj()).imag / self.LF,
        )

    def connected(self, b: Blocks, letter: str, v: Scalar) -> Scalar:
        """Return the share that its two stages of protection leave connected."""
        out = 0.0
        for k in "12":
            low, delay, share, high, wait = (
                getattr(self, name + k) for name in ("Vtr", "Ttr", "Ftr", "Vrc", "Trc")
            )
            tripped = latched(b, f"trip{k}_{letter}", below(b, v, low), delay)
            back = latched(b, f"reclose{k}_{letter}", tripped * below(b, high, v), wait)
            out = out + share * (tripped - back)
        return clip(1 - jnp.asarray(out), 0, None)

    def run(
        self, b: Blocks, letter: str, voltage: Phasor, frame_speed: Scalar, base_speed: float
    ) -> None:
        e1, e2 = (phasor_state(b, f"{name}_{letter}") for name in ("e1", "e2"))
        speed, i = b.state(f"speed_{letter}", (0.0, None)), (voltage - e2) * self.admittance
        w = base_speed * (frame_speed - speed)
        first: Any = i.j * (self.X - self.X1) - e1 * Phasor(1.0, w * self.T1)
        second: Any = (e1 - e2) * Phasor(1.0, w * self.T2) + i.j * (self.X1 - self.X2)
        b.drive(f"e1_{letter}", first, self.T1)
        b.drive(f"e2_{letter}", second + first * (self.T2 / self.T1), self.T2)
        load = self.torque * powered(speed, self.etrq)
        b.drive(f"speed_{letter}", (e2 * i.conj()).real - load, 2 * self.H)
