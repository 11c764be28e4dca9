"""Rotating exciters with a PID regulator."""

from typing import ClassVar

import jax.numpy as jnp

from .._blocks import Blocks, Ends
from .._model import Named, Signals, Start, limit, non_negative, positive, set_point
from .._nonlinear import nonzero
from .._phasor import Scalar
from ._exciter import AbstractRotatingExciter


class AbstractPIDExciter(AbstractRotatingExciter):
    r"""$$T_E \dot E_{fd} = V_R - (K_E + S) E_{fd}, \qquad
    G = K_A \left(K_P + \frac{K_I}{s} + \frac{s K_D}{1 + s T_D}\right).$$

    Attributes:
        steady_error: $e$ at rest, which is zero unless $K_I$ is.
    """

    KP: Scalar = non_negative()
    KI: Scalar = non_negative()
    KD: Scalar = non_negative()
    TD: Scalar = non_negative()
    KA: Scalar = positive()
    TA: Scalar = non_negative()
    VRMAX: Scalar = limit()
    VRMIN: Scalar = limit()
    steady_error: Scalar = set_point()

    def _rest(self, s: Signals, supply: Scalar) -> Start[dict[str, Scalar]]:
        efd = s.field_voltage
        order = (self.KE * efd + self._saturated(efd)) / supply
        error = jnp.where(self.KI == 0, order / nonzero(self.KA * self.KP), 0)
        state = {"efd": efd, "integral": order - self.KA * self.KP * error}
        return Start(state, {**self._reference(s, error), "steady_error": error})

    def _pid(self, b: Blocks, error: Scalar, ends: Ends) -> Scalar:
        slope = self.KA * b.derivative("slope", error, self.KD, self.TD)
        gains = self.KA * self.KP, self.KA * self.KI
        return b.pi("integral", error, *gains, ends, self.steady_error, slope)

    def _field(self, b: Blocks, efd: Scalar, vr: Scalar) -> Named:
        b.drive("efd", vr - self.KE * efd - self._saturated(efd), self.TE)
        return {"field_voltage": efd}


class ESAC8B(AbstractPIDExciter):
    r"""The Basler DECS: $V_R = \frac{G e}{1 + s T_A}[V_{RMIN}, V_{RMAX}]$, and $E_{fd} \ge 0$."""

    record: ClassVar = "TR KP KI KD TD KA TA VRMAX VRMIN TE KE E1 S1 E2 S2"
    evidence: ClassVar = (
        "Closed form: its transfer function. The equations come from second-hand descriptions, and "
        "are unconfirmed."
    )

    def rest(self, s: Signals) -> Start[dict[str, Scalar]]:
        return self._rest(s, 1.0)

    def diagram(self, b: Blocks, s: Signals) -> Named:
        order = self._pid(b, self._error(b, s), (None, None))
        vr = b.lag("vr", order, self.TA, ("VRMIN", "VRMAX"))
        return self._field(b, b.state("efd", (0.0, None)), vr)


class DC4B(AbstractPIDExciter):
    r"""IEEE 421.5 type DC4B, with $E_{fd} \ge V_{EMIN}$. Its flags for limiters have no effect.

    $$V_R = \frac{V}{1 + s T_A}[V V_{RMIN}, V V_{RMAX}] \, G [V_{RMIN}, V_{RMAX}]
    \left(e - \frac{s K_F}{1 + s T_F} E_{fd}\right).$$
    """

    KF: Scalar = non_negative()
    TF: Scalar = non_negative()
    VEMIN: Scalar = limit()

    record: ClassVar = "OEL UEL TR KP KI KD TD VRMAX VRMIN KA TA KE TE KF TF VEMIN E1 S1 E2 S2"
    unused: ClassVar = {"OEL": 1, "UEL": 1}
    evidence: ClassVar = (
        "Closed form: its transfer function. Its limits are not compared with anything."
    )

    def rest(self, s: Signals) -> Start[dict[str, Scalar]]:
        return self._rest(s, abs(s.voltage))

    def diagram(self, b: Blocks, s: Signals) -> Named:
        efd, v, ends = b.state("efd", ("VEMIN", None)), abs(s.voltage), ("VRMIN", "VRMAX")
        error = self._error(b, s) - b.derivative("feedback", efd, self.KF, self.TF)
        return self._field(b, efd, b.lag("vr", v * self._pid(b, error, ends), self.TA, ends, v))
