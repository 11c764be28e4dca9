"""The IEEE stabilisers on the integral of accelerating power. Per unit, and seconds."""

from typing import ClassVar

from .._blocks import Blocks
from .._diagram import flag
from .._logic import TALLIES, below, held
from .._model import Named, Signals, limit, non_negative, signed
from .._nonlinear import clip
from .._phasor import Scalar
from ._stabilisers import AbstractDualStabiliser


class AbstractPSS2(AbstractDualStabiliser):
    r"""With the washouts $W_i = s T_{wi} / (1 + s T_{wi})$, which a time of zero bypasses:

    $$a = \frac{W_1 W_2}{1 + s T_6} u_1, \qquad b = \frac{K_{s2} W_3 W_4}{1 + s T_7} u_2,$$
    $$y = K_{s1} \frac{(1 + s T_1)(1 + s T_3)}{(1 + s T_2)(1 + s T_4)}
    \left(\left(\frac{1 + s T_8}{(1 + s T_9)^M}\right)^N (a + K_{s3} b) - b\right).$$
    """

    M: int = flag(*range(9))
    N: int = flag(*range(5))
    Tw1: Scalar = non_negative()
    Tw2: Scalar = non_negative()
    T6: Scalar = non_negative()
    Tw3: Scalar = non_negative()
    Tw4: Scalar = non_negative()
    T7: Scalar = non_negative()
    Ks2: Scalar = signed()
    Ks3: Scalar = signed()
    T8: Scalar = non_negative()
    T9: Scalar = non_negative()
    Ks1: Scalar = signed()
    T1: Scalar = signed()
    T2: Scalar = non_negative()
    T3: Scalar = signed()
    T4: Scalar = non_negative()
    VSTMAX: Scalar = limit()
    VSTMIN: Scalar = limit()

    def _shaped(self, b: Blocks, u1: Scalar, u2: Scalar) -> Scalar:
        u1 = b.washout("washout2", b.washout("washout1", u1, self.Tw1), self.Tw2)
        u2 = b.washout("washout4", b.washout("washout3", u2, self.Tw3), self.Tw4)
        second = self.Ks2 * b.lag("lag2", u2, self.T7)
        y = b.lag("lag1", u1, self.T6) + self.Ks3 * second
        for i in range(self.M * self.N):
            y = b.lead_lag(f"ramp{i + 1}", y, 0.0 if i % self.M else self.T8, self.T9)
        y = b.lead_lag("lead1", self.Ks1 * (y - second), self.T1, self.T2)
        return b.lead_lag("lead2", y, self.T3, self.T4)


_PSS2 = "code1 bus1 code2 bus2 M N Tw1 Tw2 T6 Tw3 Tw4 T7 Ks2 Ks3 T8 T9 Ks1 T1 T2 T3 T4"


class PSS2A(AbstractPSS2):
    """IEEE 421.5 type PSS2A: $V_s$ is the $y$ of `AbstractPSS2`, clipped."""

    record: ClassVar = f"{_PSS2} VSTMAX VSTMIN"
    locks: ClassVar = ("VSTMAX VSTMIN",)
    evidence: ClassVar = "PSS/E trace: with speed and power as the inputs."

    def diagram(self, b: Blocks, s: Signals) -> Named:
        y = self._shaped(b, self._input(b, s, "1"), self._input(b, s, "2"))
        return {"stabiliser_voltage": clip(y, self.VSTMIN, self.VSTMAX)}


class PSS2B(AbstractPSS2):
    """`PSS2A` with clipped inputs, and $(1 + s T_{10}) / (1 + s T_{11})$ before its limit."""

    T10: Scalar = signed()
    T11: Scalar = non_negative()
    VS1MAX: Scalar = limit()
    VS1MIN: Scalar = limit()
    VS2MAX: Scalar = limit()
    VS2MIN: Scalar = limit()

    record: ClassVar = f"{_PSS2} T10 T11 VS1MAX VS1MIN VS2MAX VS2MIN VSTMAX VSTMIN"
    locks: ClassVar = ("VSTMAX VSTMIN", "VS1MAX VS1MIN", "VS2MAX VS2MIN")
    evidence: ClassVar = "PSS/E trace: with speed and power as the inputs."

    def _led(self, b: Blocks, s: Signals) -> Scalar:
        u1 = clip(self._input(b, s, "1"), self.VS1MIN, self.VS1MAX)
        u2 = clip(self._input(b, s, "2"), self.VS2MIN, self.VS2MAX)
        return b.lead_lag("lead3", self._shaped(b, u1, u2), self.T10, self.T11)

    def diagram(self, b: Blocks, s: Signals) -> Named:
        return {"stabiliser_voltage": clip(self._led(b, s), self.VSTMIN, self.VSTMAX)}


class PSS2C(PSS2B):
    """`PSS2B` with $(1 + s T_{12}) / (1 + s T_{13})$ too, and an output that is off at low power.

    It is on from when the power reaches `PSSON` until it falls to `PSSOFF`, and always if `PSSON`
    is negative. The record's XCOMP and TCOMP serve only an input that the model lacks.
    """

    T12: Scalar = signed()
    T13: Scalar = non_negative()
    PSSON: Scalar = signed()
    PSSOFF: Scalar = signed()

    record: ClassVar = f"{PSS2B.record} T12 T13 PSSON PSSOFF XCOMP TCOMP"
    tallies: ClassVar = TALLIES
    evidence: ClassVar = (
        "Closed form: its transfer function from speed, above and below the power that switches it "
        "on. It has also been compared with two PSS/E traces, which no test here repeats. In that "
        "of PowerSimulationsDynamics.jl's tests the power agrees within 5.5e-4 pu of a 0.046 pu "
        "swing. In a fault of InterPSS's tests the output, which reaches `VSTMIN`, agrees within "
        "8.6e-5 pu of a 0.088 pu swing."
    )

    def diagram(self, b: Blocks, s: Signals) -> Named:
        y = b.lead_lag("lead4", self._led(b, s), self.T12, self.T13)
        power = (s.voltage * s.injection.conj()).real
        low = below(b, power, self.PSSON) * (self.PSSON >= 0)
        off = held(b, "off", below(b, power, self.PSSOFF) * low, 1 - low, start=1.0 * (low > 0))
        return {"stabiliser_voltage": (1 - off) * clip(y, self.VSTMIN, self.VSTMAX)}
