"""Exciters with an alternator and a rectifier."""

import abc
from typing import ClassVar

from .._blocks import Blocks
from .._model import Limit, Named, Signals, Start, limit, non_negative, positive, signed
from .._nonlinear import clip, rectified, unrectified
from .._phasor import Scalar
from ._exciter import AbstractRotatingExciter


class AbstractACExciter(AbstractRotatingExciter):
    r"""The alternator, whose voltage $V_E \ge 0$ is the output `exciter_voltage`.

    $$V_{FE} = (K_E + S) V_E + K_D I_{fd}, \qquad T_E \dot V_E = V_R - V_{FE}, \qquad
    E_{fd} = V_E F(K_C I_{fd} / V_E).$$
    """

    KA: Scalar = positive()
    TA: Scalar = non_negative()
    TB: Scalar = non_negative()
    TC: Scalar = non_negative()
    VRMAX: Scalar = limit()
    VRMIN: Scalar = limit()
    KC: Scalar = non_negative()
    KD: Scalar = non_negative()

    @abc.abstractmethod
    def _regulator(self, b: Blocks, s: Signals, vfe: Scalar) -> Scalar:
        """Return $V_R$."""

    def _amplified(self, vfe: Scalar) -> tuple[Scalar, tuple[Limit, ...]]:
        """Return the $K_A e$ that holds $V_{FE}$, and any limit that the diagram does not note."""
        return vfe, ()

    def _field(self, ve: Scalar, s: Signals) -> Scalar:
        return self.KE * ve + self._saturated(ve) + self.KD * s.field_current

    def rest(self, s: Signals) -> Start[dict[str, Scalar]]:
        ve = unrectified(s.field_voltage, self.KC * s.field_current)
        amplified, limits = self._amplified(self._field(ve, s))
        return Start({"ve": ve}, self._reference(s, amplified / self.KA), limits=limits)

    def diagram(self, b: Blocks, s: Signals) -> Named:
        ve = b.state("ve", (0.0, None))
        vfe = self._field(ve, s)
        b.drive("ve", self._regulator(b, s, vfe) - vfe, self.TE)
        return {"field_voltage": rectified(ve, self.KC * s.field_current), "exciter_voltage": ve}


class AbstractRateFedACExciter(AbstractACExciter):
    r"""Its regulator starts from
    $u = K_A \frac{1 + s T_C}{1 + s T_B} (e - \frac{s K_F}{1 + s T_F} V_{FE})$.
    """

    KF: Scalar = non_negative()
    TF: Scalar = non_negative()

    def _order(self, b: Blocks, s: Signals, vfe: Scalar) -> Scalar:
        error = self._error(b, s) - b.derivative("feedback", vfe, self.KF, self.TF)
        return self.KA * b.lead_lag("lead", error, self.TC, self.TB)


class EXAC1(AbstractRateFedACExciter):
    """The IEEE type AC1 exciter of 1981: $V_R = u / (1 + s T_A) [V_{RMIN}, V_{RMAX}]$."""

    record: ClassVar = "TR TB TC KA TA VRMAX VRMIN TE KF TF KC KD KE E1 S1 E2 S2"
    evidence: ClassVar = (
        "PSS/E trace: the exciter and bus voltages, with the regulator's limit reached."
    )

    def _regulator(self, b: Blocks, s: Signals, vfe: Scalar) -> Scalar:
        return b.lag("vr", self._order(b, s, vfe), self.TA, ("VRMIN", "VRMAX"))


class ESAC1A(AbstractRateFedACExciter):
    """IEEE 421.5 type AC1A: $V_A = u / (1 + s T_A) [V_{AMIN}, V_{AMAX}]$, clipped to $V_R$."""

    VAMAX: Scalar = limit()
    VAMIN: Scalar = limit()

    record: ClassVar = "TR TB TC KA TA VAMAX VAMIN TE KF TF KC KD KE E1 S1 E2 S2 VRMAX VRMIN"
    evidence: ClassVar = (
        "PSS/E trace: the rotor angle and the field and bus voltages, with the regulator's limit "
        "reached."
    )

    def _regulator(self, b: Blocks, s: Signals, vfe: Scalar) -> Scalar:
        va = b.lag("va", self._order(b, s, vfe), self.TA, ("VAMIN", "VAMAX"))
        return b.limit("VR", va, ("VRMIN", "VRMAX"))


class EXAC2(AbstractRateFedACExciter):
    r"""The IEEE type AC2 exciter of 1981, with $V_A$ as in `ESAC1A` and a field current limiter.

    $$V_R = \mathrm{clip}(K_B \min(V_A - K_H V_{FE}, K_L (V_{LR} - V_{FE}))).$$
    """

    VAMAX: Scalar = limit()
    VAMIN: Scalar = limit()
    KB: Scalar = positive()
    KL: Scalar = positive()
    KH: Scalar = non_negative()
    VLR: Scalar = signed()

    record: ClassVar = (
        "TR TB TC KA TA VAMAX VAMIN KB VRMAX VRMIN TE KL KH KF TF KC KD KE VLR E1 S1 E2 S2"
    )
    evidence: ClassVar = (
        "ANDES trace: a fault and a load step, with the field current limiter acting. Its transfer "
        "function matches the closed form too."
    )

    def _amplified(self, vfe: Scalar) -> tuple[Scalar, tuple[Limit, ...]]:
        setting = Limit("a field limiter setting", vfe * (1 + 1 / (self.KL * self.KB)), None, "VLR")
        return vfe * (1 / self.KB + self.KH), (setting,)

    def _regulator(self, b: Blocks, s: Signals, vfe: Scalar) -> Scalar:
        va = b.lag("va", self._order(b, s, vfe), self.TA, ("VAMIN", "VAMAX"))
        lesser = b.clip(va - self.KH * vfe, (None, self.KL * (self.VLR - vfe)))
        return b.limit("VR", self.KB * lesser, ("VRMIN", "VRMAX"))


class ESAC6A(AbstractACExciter):
    r"""IEEE 421.5 type AC6A.

    $$V_A = K_A \frac{1 + s T_K}{1 + s T_A} \frac{1 + s T_C}{1 + s T_B}[V_{AMIN}, V_{AMAX}] e,
    \qquad V_H = \frac{1 + s T_J}{1 + s T_H} \mathrm{clip}(K_H (V_{FE} - V_{FELIM}), 0, V_{HMAX}),$$
    $$V_R = \mathrm{clip}(V_A - V_H, V V_{RMIN}, V V_{RMAX}).$$
    """

    TK: Scalar = non_negative()
    VAMAX: Scalar = limit()
    VAMIN: Scalar = limit()
    VFELIM: Scalar = signed()
    KH: Scalar = non_negative()
    VHMAX: Scalar = limit()
    TH: Scalar = non_negative()
    TJ: Scalar = non_negative()

    record: ClassVar = (
        "TR KA TA TK TB TC VAMAX VAMIN VRMAX VRMIN TE VFELIM KH VHMAX TH TJ KC KD KE E1 S1 E2 S2"
    )
    evidence: ClassVar = (
        "Closed form: its transfer function. Its limits are not compared with anything."
    )

    def _overload(self, vfe: Scalar) -> Scalar:
        return clip(self.KH * (vfe - self.VFELIM), 0, self.VHMAX)

    def _amplified(self, vfe: Scalar) -> tuple[Scalar, tuple[Limit, ...]]:
        return vfe + self._overload(vfe), ()

    def _regulator(self, b: Blocks, s: Signals, vfe: Scalar) -> Scalar:
        order = self.KA * b.lead_lag("lead", self._error(b, s), self.TK, self.TA)
        va = b.limited_lead_lag("va", order, self.TC, self.TB, ("VAMIN", "VAMAX"))
        vh = b.lead_lag("vh", self._overload(vfe), self.TJ, self.TH)
        return b.limit("VR", va - vh, ("VRMIN", "VRMAX"), abs(s.voltage))
