"""Stabilisers, which give an exciter's `stabiliser_voltage` $V_s$. Per unit, and seconds.

An input's `code` is 1 for speed less 1, 2 for bus frequency less 1, 3 for electrical power, 4 for
accelerating power, 5 for bus voltage and 6 for its derivative. If the input is `remote`, the bus is
the generator's `remote_bus`.
"""

from functools import partial
from typing import ClassVar

import jax.numpy as jnp

from .._blocks import INSTANT, Blocks
from .._choices import choice, choose
from .._diagram import AbstractDiagram, flag
from .._model import Named, Signals, Start, limit, non_negative, positive, set_point, signed
from .._nonlinear import clip, nonzero, switch
from .._phasor import Scalar

_CODES = (1, 2, 3, 4, 5, 6)
_STATELESS = (1, 0, 3, 4, 5)


class AbstractStabiliser(AbstractDiagram):
    """A stabiliser with a choice of inputs.

    Attributes:
        Tmeasure: The lag through which bus frequency and the derivative of voltage are measured.
    """

    Tmeasure: Scalar = positive(default=0.04, kw_only=True)

    slot: ClassVar = "stabiliser"

    @property
    def rotating(self) -> tuple[str, ...]:  # pyright: ignore[reportIncompatibleVariableOverride]
        return tuple(f"input{n}" for n in ("", "1", "2") if getattr(self, f"code{n}", 0) == 2)

    def _input(self, b: Blocks, s: Signals, n: str = "") -> Scalar:
        return choose(getattr(self, f"code{n}"), partial(self._measured, b, s, n))

    def _measured(self, b: Blocks, s: Signals, n: str, code: int) -> Scalar:
        if code < 2:
            return s.speed - 1 if code else 0.0
        if code in (3, 4):
            power = (s.voltage * s.injection.conj()).real
            return power if code == 3 else s.mechanical_power - power
        voltage = s.remote_voltage if getattr(self, f"remote{n}") else s.voltage
        if code == 2:
            return b.frequency(f"input{n}", voltage, self.Tmeasure, s)
        if code == 5:
            return abs(voltage)
        return b.derivative(f"input{n}", abs(voltage), 1.0, self.Tmeasure)


def _cut_off(v: Scalar, lower: Scalar, upper: Scalar) -> Scalar:
    """Return 1 between the ends and 0 outside. An end of zero is none."""
    return jnp.where(lower == 0, 1, switch(v - lower)) * jnp.where(upper == 0, 1, switch(upper - v))


def _washed(b: Blocks, u: Scalar, top: Scalar, bottom: Scalar) -> Scalar:
    """Return `u` through $s T_n / (1 + s T_d)$, whose numerator is 1 if $T_n$ is zero."""
    span = jnp.where(top == 0, bottom, bottom + INSTANT * (bottom == 0))
    lagged = b.lag("washout", u, span)
    return jnp.where(top == 0, lagged, top / nonzero(span) * (u - lagged))


class IEEEST(AbstractStabiliser):
    r"""The IEEE stabiliser. $V_s$ is zero above `VCU` and below `VCL`, unless that one is zero.

    $$V_s = \mathrm{clip}\left(K_S \frac{s T_5}{1 + s T_6}
    \frac{(1 + s T_1)(1 + s T_3)}{(1 + s T_2)(1 + s T_4)}
    \frac{1 + A_5 s + A_6 s^2}{(1 + A_1 s + A_2 s^2)(1 + A_3 s + A_4 s^2)} u\right).$$

    With $T_5 = 0$ the numerator $s T_5$ is 1.
    """

    code: int = choice(*_CODES, alike=_STATELESS)
    A1: Scalar = non_negative()
    A2: Scalar = non_negative()
    A3: Scalar = non_negative()
    A4: Scalar = non_negative()
    A5: Scalar = signed()
    A6: Scalar = signed()
    T1: Scalar = signed()
    T2: Scalar = non_negative()
    T3: Scalar = signed()
    T4: Scalar = non_negative()
    T5: Scalar = non_negative()
    T6: Scalar = non_negative()
    KS: Scalar = signed()
    LSMAX: Scalar = limit()
    LSMIN: Scalar = limit()
    VCU: Scalar = signed()
    VCL: Scalar = signed()
    remote: bool = flag(False, True, default=False)

    record: ClassVar = "code bus A1 A2 A3 A4 A5 A6 T1 T2 T3 T4 T5 T6 KS LSMAX LSMIN VCU VCL"
    locks: ClassVar = ("LSMAX LSMIN",)
    evidence: ClassVar = (
        "PSS/E trace: with speed as the input; the other inputs match closed-form transfer "
        "functions. With `T5` = 0 and accelerating power as the input, it has also been compared "
        "with the first 20 ms of a fault in a PSS/E run in InterPSS's tests, which no test here "
        "repeats: the output agrees within 0.5% of its swing."
    )

    def _filter(self, b: Blocks, u: Scalar) -> Scalar:
        """The numerator goes with the denominator of the highest order; two of first order join."""

        def pick(first: Scalar, second: Scalar, joined: Scalar) -> Scalar:
            return jnp.where(self.A2 > 0, first, jnp.where(self.A4 > 0, second, joined))

        a1, a2, a3, a4 = self.A1, self.A2, self.A3, self.A4
        u = b.second_order("filter1", u, (0.0, 0.0), (pick(a3, a1, 0), pick(a4, a2, 0)))
        bottom = pick(a1, a3, a1 + a3), pick(a2, a4, a1 * a3 + a2 + a4)
        return b.second_order("filter2", u, (self.A5, self.A6), bottom)

    def diagram(self, b: Blocks, s: Signals) -> Named:
        y = b.lead_lag("lead1", self._filter(b, self._input(b, s)), self.T1, self.T2)
        y = b.lead_lag("lead2", y, self.T3, self.T4)
        y = clip(self.KS * _washed(b, y, self.T5, self.T6), self.LSMIN, self.LSMAX)
        return {"stabiliser_voltage": y * _cut_off(abs(s.voltage), self.VCL, self.VCU)}


class AbstractDualStabiliser(AbstractStabiliser):
    code1: int = choice(0, *_CODES, alike=_STATELESS)
    code2: int = choice(0, *_CODES, alike=_STATELESS)
    remote1: bool = flag(False, True, default=False, kw_only=True)
    remote2: bool = flag(False, True, default=False, kw_only=True)


class ST2CUT(AbstractDualStabiliser):
    r"""A stabiliser with two inputs. Code 0 is no input. With $T_3 = 0$, $s T_3$ becomes 1.

    $$V_s = \mathrm{clip}\left(\frac{(1 + s T_5)(1 + s T_7)(1 + s T_9)}
    {(1 + s T_6)(1 + s T_8)(1 + s T_{10})} \frac{s T_3}{1 + s T_4}
    \left(\frac{K_1 u_1}{1 + s T_1} + \frac{K_2 u_2}{1 + s T_2}\right)\right).$$

    $V_s$ is zero once the voltage has moved from `v0`, its starting value, by more than `VCU` or
    less than `VCL`, unless that one is zero.
    """

    K1: Scalar = signed()
    K2: Scalar = signed()
    T1: Scalar = non_negative()
    T2: Scalar = non_negative()
    T3: Scalar = non_negative()
    T4: Scalar = non_negative()
    T5: Scalar = signed()
    T6: Scalar = non_negative()
    T7: Scalar = signed()
    T8: Scalar = non_negative()
    T9: Scalar = signed()
    T10: Scalar = non_negative()
    LSMAX: Scalar = limit()
    LSMIN: Scalar = limit()
    VCU: Scalar = signed()
    VCL: Scalar = signed()
    v0: Scalar = set_point()

    record: ClassVar = (
        "code1 bus1 code2 bus2 K1 K2 T1 T2 T3 T4 T5 T6 T7 T8 T9 T10 LSMAX LSMIN VCU VCL"
    )
    locks: ClassVar = ("LSMAX LSMIN",)
    evidence: ClassVar = (
        "ANDES trace: a fault and a load step that drive it into its limits, with speed and power "
        "as inputs. Its transfer function matches the closed form too."
    )

    def rest(self, s: Signals) -> Start[dict[str, Scalar]]:
        return Start({}, {"v0": abs(s.voltage)})

    def diagram(self, b: Blocks, s: Signals) -> Named:
        y = b.lag("lag1", self.K1 * self._input(b, s, "1"), self.T1)
        y = y + b.lag("lag2", self.K2 * self._input(b, s, "2"), self.T2)
        y = _washed(b, y, self.T3, self.T4)
        y = b.lead_lag("lead2", b.lead_lag("lead1", y, self.T5, self.T6), self.T7, self.T8)
        y = clip(b.lead_lag("lead3", y, self.T9, self.T10), self.LSMIN, self.LSMAX)
        return {"stabiliser_voltage": y * _cut_off(abs(s.voltage) - self.v0, self.VCL, self.VCU)}


class IEE2ST(ST2CUT):
    """`ST2CUT` that is cut off above the voltage `VCU` and below `VCL`, unless that one is zero."""

    evidence: ClassVar = "Closed form: its transfer function from speed."

    def rest(self, s: Signals) -> Start[dict[str, Scalar]]:
        return Start({}, {"v0": 0.0})


class STAB1(AbstractDiagram):
    r"""A stabiliser on speed. `K_T`, `T1_T3` and `T2_T4` are ratios.

    $$V_s = \mathrm{clip}\left(\frac{s K}{1 + s T} \frac{(1 + s T_1)(1 + s T_2)}
    {(1 + s T_3)(1 + s T_4)} w, \pm H_{LIM}\right).$$
    """

    K_T: Scalar
    T: Scalar = non_negative()
    T1_T3: Scalar = signed()
    T3: Scalar = non_negative()
    T2_T4: Scalar = signed()
    T4: Scalar = non_negative()
    HLIM: Scalar = non_negative()

    slot: ClassVar = "stabiliser"
    locks: ClassVar = ("HLIM",)
    evidence: ClassVar = "PSS/E trace: the speed, rotor angle and voltage of its machine."

    def diagram(self, b: Blocks, s: Signals) -> Named:
        y = self.K_T * (s.speed - 1 - b.lag("washout", s.speed - 1, self.T))
        y = b.ratio_lead_lag("lead1", y, self.T1_T3, self.T3)
        y = b.ratio_lead_lag("lead2", y, self.T2_T4, self.T4)
        return {"stabiliser_voltage": clip(y, -self.HLIM, self.HLIM)}


class STAB2A(AbstractDiagram):
    r"""ASEA's stabiliser on electrical power.

    $$V_s = \mathrm{clip}\left(-\left(\frac{s K_2 T_2}{1 + s T_2}\right)^3
    \left(K_4 + \frac{K_3}{1 + s T_3}\right) \left(\frac{K_5}{1 + s T_5}\right)^2 P,
    \pm H_{LIM}\right).$$
    """

    K2: Scalar = signed()
    T2: Scalar = non_negative()
    K3: Scalar = signed()
    T3: Scalar = non_negative()
    K4: Scalar = signed()
    K5: Scalar = signed()
    T5: Scalar = non_negative()
    HLIM: Scalar = non_negative()

    slot: ClassVar = "stabiliser"
    locks: ClassVar = ("HLIM",)
    evidence: ClassVar = (
        "Closed form: its transfer function. Its limits are not compared with anything."
    )

    def diagram(self, b: Blocks, s: Signals) -> Named:
        y = -(s.voltage * s.injection.conj()).real
        for number in (1, 2, 3):
            y = self.K2 * (y - b.lag(f"washout{number}", y, self.T2))
        y = self.K4 * y + self.K3 * b.lag("lag", y, self.T3)
        y = self.K5 * b.lag("lag2", self.K5 * b.lag("lag1", y, self.T5), self.T5)
        return {"stabiliser_voltage": clip(y, -self.HLIM, self.HLIM)}
