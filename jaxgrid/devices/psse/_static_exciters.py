"""Exciters whose thyristors are fed from the terminal voltage, and two simplified ones."""

from typing import ClassVar

import jax.numpy as jnp

from .._blocks import Blocks
from .._choices import choice, choose
from .._model import Named, Signals, Start, limit, non_negative, positive, signed
from .._nonlinear import clip, nonzero, switch
from .._phasor import Scalar
from ._exciter import AbstractExciter, AbstractRegulator


class AbstractSimpleExciter(AbstractRegulator):
    r"""$$E = \frac{K}{1 + s T_E}[E_{MIN}, E_{MAX}] \frac{1 + s T_A}{1 + s T_B}
    (V_{ref} - V + V_s).$$

    Attributes:
        TA_TB: The ratio $T_A / T_B$.
    """

    TA_TB: Scalar = non_negative()
    TB: Scalar = non_negative()
    K: Scalar = positive()
    TE: Scalar = non_negative()
    EMIN: Scalar = limit()
    EMAX: Scalar = limit()

    def _regulated(self, b: Blocks, s: Signals) -> Scalar:
        error = self.v_ref - self._sensed(s) + s.stabiliser_voltage
        lead = b.ratio_lead_lag("lead", error, self.TA_TB, self.TB)
        return b.lag("efd", self.K * lead, self.TE, ("EMIN", "EMAX"))


class SEXS(AbstractSimpleExciter):
    """The simplified exciter: the field voltage is the $E$ of `AbstractSimpleExciter`."""

    evidence: ClassVar = (
        "PSS/E trace: the field and bus voltages, with its limit reached. It also matches ANDES "
        "through a fault."
    )

    def rest(self, s: Signals) -> Start[dict[str, Scalar]]:
        return Start({}, self._reference(s, s.field_voltage / self.K))

    def diagram(self, b: Blocks, s: Signals) -> Named:
        return {"field_voltage": self._regulated(b, s)}


class SCRX(AbstractSimpleExciter):
    """`SEXS` on a bridge that is fed from the terminal, or from a constant source.

    Attributes:
        CSWITCH: 0 multiplies the output by the terminal voltage, and 1 does not.
        rc_rfd: If positive, a negative field current meets the field voltage `-rc_rfd * Ifd`.
    """

    CSWITCH: int = choice(0, 1)
    rc_rfd: Scalar = non_negative()

    evidence: ClassVar = (
        "Closed form: its transfer function with either supply, and a check value for negative "
        "field current."
    )

    def _supply(self, s: Signals) -> Scalar:
        return choose(self.CSWITCH, lambda fixed: 1.0 if fixed else abs(s.voltage))

    def rest(self, s: Signals) -> Start[dict[str, Scalar]]:
        return Start({}, self._reference(s, s.field_voltage / (self.K * self._supply(s))))

    def diagram(self, b: Blocks, s: Signals) -> Named:
        conducting = jnp.where(self.rc_rfd > 0, switch(s.field_current), 1)
        bridge, crowbar = self._regulated(b, s) * self._supply(s), -self.rc_rfd * s.field_current
        return {"field_voltage": conducting * bridge + (1 - conducting) * crowbar}


class AbstractST1Exciter(AbstractExciter):
    r"""Its regulator starts from
    $u = \frac{1 + s T_C}{1 + s T_B} \mathrm{clip}(e - \frac{s K_F}{1 + s T_F} y, V_{IMIN},
    V_{IMAX})$, and its field voltage is $y$ below the ceiling $V V_{RMAX} - K_C I_{fd}$.
    """

    VIMAX: Scalar = limit()
    VIMIN: Scalar = limit()
    TC: Scalar = non_negative()
    TB: Scalar = non_negative()
    KA: Scalar = positive()
    TA: Scalar = non_negative()
    VRMAX: Scalar = limit()
    VRMIN: Scalar = limit()
    KC: Scalar = non_negative()
    KF: Scalar = non_negative()
    TF: Scalar = non_negative()

    def _order(self, b: Blocks, error: Scalar, y: Scalar) -> Scalar:
        error = error - b.derivative("feedback", y, self.KF, self.TF)
        return b.lead_lag("lead", b.limit("VI", error, ("VIMIN", "VIMAX")), self.TC, self.TB)


class EXST1(AbstractST1Exciter):
    """The IEEE type ST1 exciter of 1981: $y = K_A u / (1 + s T_A)$, which may wind up.

    The floor of the field voltage is $V V_{RMIN} - K_C I_{fd}$.
    """

    locks: ClassVar = ("VIMAX VIMIN",)
    evidence: ClassVar = "PSS/E trace: the field and bus voltages, with its ceiling reached."

    def rest(self, s: Signals) -> Start[dict[str, Scalar]]:
        return Start({"vr": s.field_voltage}, self._reference(s, s.field_voltage / self.KA))

    def diagram(self, b: Blocks, s: Signals) -> Named:
        vr, drop = b.state("vr"), self.KC * s.field_current
        b.drive("vr", self.KA * self._order(b, self._error(b, s), vr) - vr, self.TA)
        limited = b.limit("VR", vr + drop, ("VRMIN", "VRMAX"), abs(s.voltage))
        return {"field_voltage": limited - drop}


class ESST1A(AbstractST1Exciter):
    r"""IEEE 421.5 type ST1A. The floor of the field voltage is $V V_{RMIN}$.

    $$y = \frac{K_A}{1 + s T_A}[V_{AMIN}, V_{AMAX}] \frac{1 + s T_{C1}}{1 + s T_{B1}} u
    - \max(0, K_{LR} (I_{fd} - I_{LR})).$$

    Attributes:
        UEL: Where an under-excitation limiter would enter. It has no effect.
        VOS: 1 adds the stabiliser's output to the error, and 2 to $y$.
    """

    UEL: int = choice(0, 1, 2, 3)
    VOS: int = choice(1, 2)
    TC1: Scalar = non_negative()
    TB1: Scalar = non_negative()
    VAMAX: Scalar = limit()
    VAMIN: Scalar = limit()
    KLR: Scalar = non_negative()
    ILR: Scalar = signed()

    record: ClassVar = (
        "UEL VOS TR VIMAX VIMIN TC TB TC1 TB1 KA TA VAMAX VAMIN VRMAX VRMIN KC KF TF KLR ILR"
    )
    locks: ClassVar = ("VIMAX VIMIN",)
    evidence: ClassVar = "PSS/E trace: the field and bus voltages, with its ceiling reached."

    def _added(self, s: Signals) -> Scalar:
        """Return $y - V_A$."""
        return self._signal(s, 2) - self.KLR * clip(s.field_current - self.ILR, 0, None)

    def _signal(self, s: Signals, place: int) -> Scalar:
        """Return the stabiliser's output if it enters at `place`, and otherwise zero."""
        return choose(self.VOS, lambda vos: s.stabiliser_voltage if vos == place else 0.0)

    def rest(self, s: Signals) -> Start[dict[str, Scalar]]:
        va = s.field_voltage - self._added(s)
        return Start({"va": va}, self._reference(s, va / self.KA + self._signal(s, 2)))

    def diagram(self, b: Blocks, s: Signals) -> Named:
        va, v, drop = b.state("va", ("VAMIN", "VAMAX")), abs(s.voltage), self.KC * s.field_current
        y = va + self._added(s)
        order = self._order(b, self._error(b, s, stabilised=False) + self._signal(s, 1), y)
        b.drive("va", self.KA * b.lead_lag("lead1", order, self.TC1, self.TB1) - va, self.TA)
        floored = b.limit("VR", y, ("VRMIN", None), v)
        return {"field_voltage": b.limit("VR", floored + drop, (None, "VRMAX"), v) - drop}


class ST5B(AbstractExciter):
    r"""IEEE 421.5 type ST5B. The time constants for excitation limiters have no effect.

    $$V_R = \frac{1 + s T_{C2}}{1 + s T_{B2}}[V_{RMIN}, V_{RMAX}]
    \frac{1 + s T_{C1}}{1 + s T_{B1}}[V_{RMIN}, V_{RMAX}] K_R e, \qquad
    E_{fd} = \frac{V_R - K_C I_{fd}}{1 + s T_1}[V V_{RMIN}, V V_{RMAX}].$$
    """

    TC1: Scalar = non_negative()
    TB1: Scalar = non_negative()
    TC2: Scalar = non_negative()
    TB2: Scalar = non_negative()
    KR: Scalar = positive()
    VRMAX: Scalar = limit()
    VRMIN: Scalar = limit()
    T1: Scalar = non_negative()
    KC: Scalar = non_negative()

    record: ClassVar = (
        "TR TC1 TB1 TC2 TB2 KR VRMAX VRMIN T1 KC TUC1 TUB1 TUC2 TUB2 TOC1 TOB1 TOC2 TOB2"
    )
    evidence: ClassVar = (
        "Closed form: its transfer function. Its limits are not compared with anything."
    )

    def rest(self, s: Signals) -> Start[dict[str, Scalar]]:
        return Start(
            {}, self._reference(s, (s.field_voltage + self.KC * s.field_current) / self.KR)
        )

    def diagram(self, b: Blocks, s: Signals) -> Named:
        ends = "VRMIN", "VRMAX"
        vr = b.limited_lead_lag("lead", self.KR * self._error(b, s), self.TC1, self.TB1, ends)
        vr = b.limited_lead_lag("vr", vr, self.TC2, self.TB2, ends) - self.KC * s.field_current
        return {"field_voltage": b.lag("efd", vr, self.T1, ends, abs(s.voltage))}


class ST6B(AbstractExciter):
    r"""IEEE 421.5 type ST6B, with a limiter of the field current. Its flag `OEL` has no effect.

    $$V_A = \left(K_{PA} + \frac{K_{IA}}{s} + \frac{s K_{DA}}{1 + s T_{DA}}\right)
    [V_{AMIN}, V_{AMAX}] e, \qquad V_G = \frac{K_G E_{fd}}{1 + s T_G},$$
    $$E_{fd} = V \, \mathrm{clip}(\min(K_{FF} V_A + K_M (V_A - V_G),
    K_{LR} (K_{CI} I_{LR} - I_{fd})), V_{RMIN}, V_{RMAX}).$$

    Values are per unit on the machine's rating, and times are in seconds.
    """

    KPA: Scalar = non_negative()
    KIA: Scalar = non_negative()
    KDA: Scalar = non_negative()
    TDA: Scalar = non_negative()
    VAMAX: Scalar = limit()
    VAMIN: Scalar = limit()
    KFF: Scalar = non_negative()
    KM: Scalar = non_negative()
    KCI: Scalar = positive()
    KLR: Scalar = positive()
    ILR: Scalar = limit()
    VRMAX: Scalar = limit()
    VRMIN: Scalar = limit()
    KG: Scalar = non_negative()
    TG: Scalar = non_negative()

    record: ClassVar = "OEL TR KPA KIA KDA TDA VAMAX VAMIN KFF KM KCI KLR ILR VRMAX VRMIN KG TG"
    evidence: ClassVar = (
        "Closed form: its transfer function, and check values for its limits. It has also been "
        "compared with a fault in PowerWorld from InterPSS's tests, which no test here repeats. "
        "With no limit reached, the field voltage agrees within 0.0065 pu of a 0.82 pu swing. No "
        "PSS/E trace confirms the factor $V$, which some other programs leave out."
    )

    def rest(self, s: Signals) -> Start[dict[str, Scalar]]:
        vg = self.KG * s.field_voltage
        va = (s.field_voltage / abs(s.voltage) + self.KM * vg) / nonzero(self.KFF + self.KM)
        return Start({"va": va, "vg": vg}, self._reference(s, 0.0))

    def diagram(self, b: Blocks, s: Signals) -> Named:
        error, drop = self._error(b, s), self.KLR * s.field_current
        slope = b.derivative("slope", error, self.KDA, self.TDA)
        va = b.pi("va", error, self.KPA, self.KIA, ("VAMIN", "VAMAX"), added=slope)
        vr = self.KFF * va + self.KM * (va - b.state("vg"))
        vr = b.limit("a field current limit", vr + drop, (None, "ILR"), self.KLR * self.KCI) - drop
        efd = abs(s.voltage) * b.limit("VR", vr, ("VRMIN", "VRMAX"))
        b.lag("vg", self.KG * efd, self.TG)
        return {"field_voltage": efd}
