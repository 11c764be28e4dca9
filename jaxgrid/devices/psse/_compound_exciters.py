"""Exciters that are fed from both the terminal voltage and the stator current."""

import math
from typing import ClassVar

import jax.numpy as jnp

from .._blocks import Blocks
from .._model import Named, Signals, Start, limit, non_negative, positive, set_point, signed
from .._nonlinear import clip, nonzero, rectified
from .._phasor import Phasor, Scalar
from ._exciter import AbstractExciter, AbstractRotatingExciter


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
        k = Phasor.unit(self.THETAP * (math.pi / 180)) * self.KP
        ve = abs(k * s.voltage + ((k * self.XL + self.KI) * s.injection).j)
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
