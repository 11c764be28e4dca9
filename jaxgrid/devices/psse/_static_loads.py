"""What PSS/E's loads share, and its static one. Per unit on the system base, and seconds."""

from collections.abc import Sequence
from typing import ClassVar

import jax.numpy as jnp

from .._blocks import Blocks
from .._diagram import AbstractDiagram
from .._loads import LAG, admittance_share
from .._logic import TALLIES
from .._model import Named, Signals, Start, positive, set_point, signed
from .._nonlinear import clip, nonzero
from .._phasor import Phasor, Scalar

_FAINT = 0.05  # pu; below this voltage the measurement of frequency fades out.
_MEASURING = 0.04  # s


def drawn_power(s: Signals) -> Phasor:
    return -s.voltage * s.injection.conj()


def polynomial(
    v: Scalar, v0: Scalar, terms: Sequence[tuple[Scalar, Scalar]], brake: Scalar
) -> Scalar:
    """Return the admittance of shares of a load with their exponents, relative to that at `v0`."""
    return sum(share * admittance_share(v, v0, exponent, brake) for share, exponent in terms)


class AbstractLoadModel(AbstractDiagram):
    """The model of a `Load`. Its admittance follows the voltage within 1 µs."""

    slot: ClassVar = "load"
    tallies: ClassVar = TALLIES

    def _magnitude(self, b: Blocks, voltage: Phasor) -> Scalar:
        return b.lag("v", abs(voltage), LAG)

    def _deviation(self, b: Blocks, s: Signals) -> Scalar:
        """Return the bus's frequency less 1, pu. It stays smooth on a faulted or a dead bus."""
        radians = s.base_speed * _MEASURING
        slip = radians * (s.frame_speed - 1)
        b._settle("angle", s.voltage.angle() - jnp.arcsin(clip(slip, -0.99, 0.99)))
        seen = s.voltage * Phasor.unit(b.state("angle")).conj()
        ahead = seen.imag / clip(abs(s.voltage), _FAINT, None)
        b.drive("angle", ahead - slip, _MEASURING)
        return ahead / radians


class IEELBL(AbstractLoadModel):
    r"""A static load. With $v = V / V_0$ and the frequency's deviation $\Delta f$, pu:

    $$P = p_{ref} (a_1 v^{n_1} + a_2 v^{n_2} + a_3 v^{n_3})(1 + a_7 \Delta f), \qquad
    Q = q_{ref} (a_4 v^{n_4} + a_5 v^{n_5} + a_6 v^{n_6})(1 + a_8 \Delta f).$$

    The three shares of each power are divided by their sum. If all three are zero, that power
    behaves as a constant impedance.
    PSS/E's curves for constant power and current apply at low voltage.

    Attributes:
        PQBRAK: The voltage below which constant power falls off.
    """

    a1: Scalar = signed()
    a2: Scalar = signed()
    a3: Scalar = signed()
    a4: Scalar = signed()
    a5: Scalar = signed()
    a6: Scalar = signed()
    a7: Scalar = signed()
    a8: Scalar = signed()
    n1: Scalar = signed()
    n2: Scalar = signed()
    n3: Scalar = signed()
    n4: Scalar = signed()
    n5: Scalar = signed()
    n6: Scalar = signed()
    PQBRAK: Scalar = positive(default=0.7, kw_only=True)
    v0: Scalar = set_point()
    p_ref: Scalar = set_point()
    q_ref: Scalar = set_point()

    rotating: ClassVar = ("angle",)
    example: ClassVar = "0.3 0.4 0.3 1 0 0 1.5 -1 2 1 0 2 1 0"
    evidence: ClassVar = (
        "Closed form: its active power at two voltages. Its dependence on frequency is not "
        "compared with anything."
    )

    def rest(self, s: Signals) -> Start[dict[str, Scalar]]:
        power, slip = drawn_power(s), s.frame_speed - 1
        p, q = power.real / (1 + self.a7 * slip), power.imag / (1 + self.a8 * slip)
        return Start({}, {"v0": abs(s.voltage), "p_ref": p, "q_ref": q})

    def _share(self, v: Scalar, numbers: str) -> Scalar:
        terms = [(getattr(self, f"a{k}"), getattr(self, f"n{k}")) for k in numbers]
        total = sum(share for share, _ in terms)
        return jnp.where(total == 0, 1, polynomial(v, self.v0, terms, self.PQBRAK) / nonzero(total))

    def diagram(self, b: Blocks, s: Signals) -> Named:
        v, slip = self._magnitude(b, s.voltage), self._deviation(b, s)
        p = self.p_ref * self._share(v, "123") * (1 + self.a7 * slip)
        q = self.q_ref * self._share(v, "456") * (1 + self.a8 * slip)
        return {"injection": s.voltage * Phasor(-p, q) / self.v0**2}
