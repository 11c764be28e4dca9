"""What PSS/E's exciters share.

In an exciter's equations $V$ is the terminal voltage, and the error is
$e = V_{ref} - V / (1 + s T_R) + V_s$ with the stabiliser's output $V_s$. $[a, b]$ after a block
marks non-windup limits. Values are per unit on the machine's rating, and times are in seconds.
"""

from typing import Any, ClassVar

from .._blocks import Blocks
from .._diagram import AbstractDiagram
from .._model import Named, Signals, non_negative, set_point, signed
from .._nonlinear import excess_field
from .._phasor import Phasor, Scalar


class AbstractRegulator(AbstractDiagram):
    """Any exciter.

    Attributes:
        RC: With `XC`, the compensation of an IEEEVC record: the exciter then measures
            $|V + (R_C + j X_C) I|$. Give both or neither.
    """

    v_ref: Scalar = set_point()
    RC: Any = signed(default=None, kw_only=True)
    XC: Any = signed(default=None, kw_only=True)

    slot: ClassVar = "exciter"

    def __check_init__(self) -> None:
        if (self.RC is None) != (self.XC is None):
            raise ValueError(f"Give the {type(self).__name__} both `RC` and `XC`, or neither.")

    def _sensed(self, s: Signals) -> Scalar:
        return abs(
            s.voltage if self.RC is None else s.voltage + Phasor(self.RC, self.XC) * s.injection
        )

    def _reference(self, s: Signals, error: Scalar) -> Named:
        """Return the set-point that gives a steady `error`."""
        return {"v_ref": self._sensed(s) + error - s.stabiliser_voltage}


class AbstractExciter(AbstractRegulator):
    """An exciter that measures the terminal voltage through the lag `TR`."""

    TR: Scalar = non_negative()

    def _error(self, b: Blocks, s: Signals, stabilised: bool = True) -> Scalar:
        error = self.v_ref - b.lag("measured", self._sensed(s), self.TR)
        return error + s.stabiliser_voltage if stabilised else error


class AbstractRotatingExciter(AbstractExciter):
    """An exciter with a field of its own: $(K_E + S(x)) x$ drives the voltage $x$.

    The saturation $S$ is quadratic, through $S(E_1) = S_1$ and $S(E_2) = S_2$.
    """

    KE: Scalar = signed()
    TE: Scalar = non_negative()
    E1: Scalar = non_negative()
    S1: Scalar = non_negative()
    E2: Scalar = non_negative()
    S2: Scalar = non_negative()

    def _saturated(self, x: Scalar) -> Scalar:
        return excess_field(x, self.E1, self.S1, self.E2, self.S2)
