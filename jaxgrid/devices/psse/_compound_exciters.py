"""Exciters that are fed from both the terminal voltage and the stator current."""

import math
from typing import ClassVar

import jax.numpy as jnp

from .._blocks import Blocks
from .._choices import choice, choose
from .._model import Named, Signals, Start, limit, non_negative, positive, set_point, signed
from .._nonlinear import clip, nonzero, rectified
from .._phasor import Phasor, Scalar
from ._exciter import AbstractExciter, AbstractRotatingExciter


def _compounded(s: Signals, kp: Scalar, degrees: Scalar, ki: Scalar, xl: Scalar) -> Scalar:
    """Return the voltage of a compound source, ahead of its rectifier."""
    k = Phasor.unit(degrees * (math.pi / 180)) * kp
    return abs(k * s.voltage + ((k * xl + ki) * s.injection).j)


class AbstractCompoundExciter(AbstractExciter):
    r"""$E_{fd} = V_M V_B$. With phasors, $k = K_P e^{j \theta_P}$ and `THETAP` in degrees:

    $$V_E = |k V + j (K_I + k X_L) I|, \qquad V_B = \min(V_E F(K_C I_{fd} / V_E), V_{BMAX}).$$
    """

    TA: Scalar = non_negative()
    VRMAX: Scalar = limit()
    VRMIN: Scalar = limit()
    VMMAX: Scalar = limit()
    VMMIN: Scalar = limit()
    KG: Scalar = non_negative()
    KP: Scalar = non_negative()
    KI: Scalar = non_negative()
    VBMAX: Scalar = limit()
    KC: Scalar = non_negative()
    XL: Scalar = signed()
    THETAP: Scalar = signed()

    def _supply(self, s: Signals) -> Scalar:
        ve = _compounded(s, self.KP, self.THETAP, self.KI, self.XL)
        return clip(rectified(ve, self.KC * s.field_current), None, self.VBMAX)


class ESST3A(AbstractCompoundExciter):
    r"""IEEE 421.5 type ST3A.

    $$V_R = \frac{K_A}{1 + s T_A}[V_{RMIN}, V_{RMAX}] \frac{1 + s T_C}{1 + s T_B}
    \mathrm{clip}(e, V_{IMIN}, V_{IMAX}),$$
    $$V_M = \frac{K_M}{1 + s T_M}[V_{MMIN}, V_{MMAX}] (V_R - \min(K_G E_{fd}, V_{GMAX})).$$
    """

    VIMAX: Scalar = limit()
    VIMIN: Scalar = limit()
    KM: Scalar = positive()
    TC: Scalar = non_negative()
    TB: Scalar = non_negative()
    KA: Scalar = positive()
    VGMAX: Scalar = limit()
    TM: Scalar = non_negative()

    record: ClassVar = (
        "TR VIMAX VIMIN KM TC TB KA TA VRMAX VRMIN KG KP KI VBMAX KC XL VGMAX THETAP TM VMMAX VMMIN"
    )
    locks: ClassVar = ("VIMAX VIMIN",)
    evidence: ClassVar = (
        "ANDES trace: a fault and a load step that drive it into its limits. Its transfer function "
        "matches the closed form too."
    )

    def rest(self, s: Signals) -> Start[dict[str, Scalar]]:
        vm = s.field_voltage / self._supply(s)
        vr = vm / self.KM + clip(self.KG * s.field_voltage, None, self.VGMAX)
        return Start({"vm": vm}, self._reference(s, vr / self.KA))

    def diagram(self, b: Blocks, s: Signals) -> Named:
        error = b.limit("VI", self._error(b, s), ("VIMIN", "VIMAX"))
        order = self.KA * b.lead_lag("lead", error, self.TC, self.TB)
        vr, vm = b.lag("vr", order, self.TA, ("VRMIN", "VRMAX")), b.state("vm", ("VMMIN", "VMMAX"))
        efd = vm * self._supply(s)
        b.drive("vm", self.KM * (vr - clip(self.KG * efd, None, self.VGMAX)) - vm, self.TM)
        return {"field_voltage": efd}


class ESST4B(AbstractCompoundExciter):
    r"""IEEE 421.5 type ST4B.

    $$V_R = \frac{1}{1 + s T_A} (K_{PR} + K_{IR} / s)[V_{RMIN}, V_{RMAX}] e, \qquad
    V_M = (K_{PM} + K_{IM} / s)[V_{MMIN}, V_{MMAX}] (V_R - K_G E_{fd}).$$

    Attributes:
        e0: $V_R - K_G E_{fd}$ at the start, which is zero unless `KIM` is.
    """

    KPR: Scalar = non_negative()
    KIR: Scalar = non_negative()
    KPM: Scalar = non_negative()
    KIM: Scalar = non_negative()
    e0: Scalar = set_point()

    record: ClassVar = "TR KPR KIR VRMAX VRMIN TA KPM KIM VMMAX VMMIN KG KP KI VBMAX KC XL THETAP"
    evidence: ClassVar = (
        "ANDES trace: a fault and a load step that reach `VBMAX` but no other limit, because ANDES "
        "has another anti-windup rule. Its transfer function matches the closed form too."
    )

    def rest(self, s: Signals) -> Start[dict[str, Scalar]]:
        vm = s.field_voltage / self._supply(s)
        error = jnp.where(self.KIM == 0, vm / nonzero(self.KPM), 0)
        states = {"vr": error + self.KG * s.field_voltage, "vm": vm - self.KPM * error}
        return Start(states, {**self._reference(s, 0.0), "e0": error})

    def diagram(self, b: Blocks, s: Signals) -> Named:
        order = b.pi("vr", self._error(b, s), self.KPR, self.KIR, ("VRMIN", "VRMAX"))
        vr, vb, ends = b.lag("lagged", order, self.TA), self._supply(s), ("VMMIN", "VMMAX")
        # The inner loop has no lag, and this solves it.
        vm = b.clip((self.KPM * vr + b.state("vm")) / (1 + self.KPM * self.KG * vb), ends)
        b.pi("vm", vr - self.KG * vm * vb, self.KPM, self.KIM, ends, self.e0)
        return {"field_voltage": vm * vb}


class EXPIC1(AbstractRotatingExciter):
    r"""A proportional and integral regulator.

    $$V_A = K_A (T_{A1} + 1 / s)[V_{R2}, V_{R1}]
    \left(e - \frac{s K_F}{(1 + s T_{F1})(1 + s T_{F2})} V_R\right), \qquad
    V_R = \mathrm{clip}\left(\frac{1 + s T_{A3}}{(1 + s T_{A2})(1 + s T_{A4})} V_A\right),$$
    $$V_E = |K_P V + j K_I I|, \quad E_0 = \mathrm{clip}(V_R V_E F, E_{FDMIN}, E_{FDMAX}), \quad
    T_E \dot E_{fd} = E_0 - (K_E + S) E_{fd}.$$

    With $T_E = 0$, $E_{fd} = E_0$. With $K_P = K_I = 0$, $V_E F = 1$.
    """

    KA: Scalar = positive()
    TA1: Scalar = non_negative()
    VR1: Scalar = limit()
    VR2: Scalar = limit()
    TA2: Scalar = non_negative()
    TA3: Scalar = non_negative()
    TA4: Scalar = non_negative()
    VRMAX: Scalar = limit()
    VRMIN: Scalar = limit()
    KF: Scalar = non_negative()
    TF1: Scalar = non_negative()
    TF2: Scalar = non_negative()
    EFDMAX: Scalar = limit()
    EFDMIN: Scalar = limit()
    KP: Scalar = non_negative()
    KI: Scalar = non_negative()
    KC: Scalar = non_negative()

    record: ClassVar = (
        "TR KA TA1 VR1 VR2 TA2 TA3 TA4 VRMAX VRMIN KF TF1 TF2 EFDMAX EFDMIN KE TE E1 S1 E2 S2 "
        "KP KI KC"
    )
    evidence: ClassVar = (
        "Closed form: its transfer function. Its limits are not compared with anything."
    )

    def _supply(self, s: Signals) -> Scalar:
        ve = abs(s.voltage * self.KP + s.injection.j * self.KI)
        return jnp.where(self.KP + self.KI == 0, 1, rectified(ve, self.KC * s.field_current))

    def _field(self, efd: Scalar) -> Scalar:
        return jnp.where(self.TE == 0, efd, self.KE * efd + self._saturated(efd))

    def rest(self, s: Signals) -> Start[dict[str, Scalar]]:
        vr = self._field(s.field_voltage) / self._supply(s)
        return Start({"va": vr, "vr": vr, "efd": s.field_voltage}, self._reference(s, 0.0))

    def diagram(self, b: Blocks, s: Signals) -> Named:
        vr, efd = b.limit("VR", b.state("vr"), ("VRMIN", "VRMAX")), b.state("efd")
        feedback = b.lag("feedback2", b.derivative("feedback", vr, self.KF, self.TF1), self.TF2)
        va = b.pi("va", self._error(b, s) - feedback, self.KA * self.TA1, self.KA, ("VR2", "VR1"))
        b.lag("vr", b.lead_lag("lead", va, self.TA3, self.TA2), self.TA4)
        source = b.limit("E0", vr * self._supply(s), ("EFDMIN", "EFDMAX"))
        b.drive("efd", source - self._field(efd), self.TE)
        return {"field_voltage": efd}


class ST8C(AbstractExciter):
    r"""IEEE 421.5 type ST8C, whose voltage regulator orders a field current.

    $$I_{ref} = (K_{PR} + K_{IR} / s)[V_{PIMIN}, V_{PIMAX}] e, \qquad
    V_A = (K_{PA} + K_{IA} / s)[V_{AMIN}, V_{AMAX}]
    \left(I_{ref} - \frac{K_F I_{fd}}{1 + s T_F}\right),$$
    $$E_{fd} = V_{B1} \frac{K_A}{1 + s T_A}[V_{RMIN}, V_{RMAX}] V_A + V_{B2}, \qquad
    V_{Bn} = \min(V_{En} F(K_{Cn} I_{fd} / V_{En}), V_{BnMAX}), \qquad V_{E2} = K_{I2} |I|.$$

    Values are per unit on the machine's rating, times are in seconds and `THETAP` is in degrees.
    The flags `OEL`, `UEL` and `SCL` have no effect.

    Attributes:
        SW1: With 1, $V_{E1} = |k V + j (K_{I1} + k X_L) I|$ in phasors, where
            $k = K_P e^{j \theta_P}$. With 2 or 0, $V_{E1} = K_P$.
    """

    SW1: int = choice(0, 1, 2)
    KPR: Scalar = non_negative()
    KIR: Scalar = non_negative()
    VPIMAX: Scalar = limit()
    VPIMIN: Scalar = limit()
    KPA: Scalar = non_negative()
    KIA: Scalar = non_negative()
    VAMAX: Scalar = limit()
    VAMIN: Scalar = limit()
    KA: Scalar = positive()
    TA: Scalar = non_negative()
    VRMAX: Scalar = limit()
    VRMIN: Scalar = limit()
    KF: Scalar = non_negative()
    TF: Scalar = non_negative()
    KC1: Scalar = non_negative()
    KP: Scalar = non_negative()
    KI1: Scalar = non_negative()
    XL: Scalar = signed()
    THETAP: Scalar = signed()
    VB1MAX: Scalar = limit()
    KC2: Scalar = non_negative()
    KI2: Scalar = non_negative()
    VB2MAX: Scalar = limit()

    record: ClassVar = (
        "OEL UEL SCL SW1 TR KPR KIR VPIMAX VPIMIN KPA KIA VAMAX VAMIN KA TA VRMAX VRMIN KF TF KC1 "
        "KP KI1 XL THETAP VB1MAX KC2 KI2 VB2MAX"
    )
    unused: ClassVar = {"OEL": 1, "UEL": 1, "SCL": 1}
    evidence: ClassVar = (
        "Closed form: its transfer functions, and check values for its supplies and its limits. It "
        "has also been compared with a pulse of the reference in PSS/E from InterPSS's tests, "
        "which no test here repeats. With a constant supply, the field voltage agrees within "
        "1.1e-4 pu of a 0.0020 pu swing, in which PSS/E's single precision shows. No trace "
        "confirms the other supplies or the limits."
    )

    def _supplies(self, s: Signals) -> tuple[Scalar, Scalar]:
        def source(position: int) -> Scalar:
            if position == 1:
                return _compounded(s, self.KP, self.THETAP, self.KI1, self.XL)
            return self.KP

        first = rectified(choose(self.SW1, source), self.KC1 * s.field_current)
        second = rectified(self.KI2 * abs(s.injection), self.KC2 * s.field_current)
        return clip(first, None, self.VB1MAX), clip(second, None, self.VB2MAX)

    def rest(self, s: Signals) -> Start[dict[str, Scalar]]:
        first, second = self._supplies(s)
        va = (s.field_voltage - second) / (self.KA * first)
        return Start({"iref": self.KF * s.field_current, "va": va}, self._reference(s, 0.0))

    def diagram(self, b: Blocks, s: Signals) -> Named:
        order = b.pi("iref", self._error(b, s), self.KPR, self.KIR, ("VPIMIN", "VPIMAX"))
        error = order - b.lag("feedback", self.KF * s.field_current, self.TF)
        va = b.pi("va", error, self.KPA, self.KIA, ("VAMIN", "VAMAX"))
        vr = b.lag("vr", self.KA * va, self.TA, ("VRMIN", "VRMAX"))
        first, second = self._supplies(s)
        return {"field_voltage": first * vr + second}
