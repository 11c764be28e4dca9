"""Exciters with a DC generator."""

from typing import Any, ClassVar

import jax.numpy as jnp

from .._blocks import Blocks
from .._model import Named, Signals, Start, limit, non_negative, positive, set_point, signed
from .._phasor import Scalar
from ._exciter import AbstractRotatingExciter


class AbstractDCExciter(AbstractRotatingExciter):
    r"""$$V_R = \frac{K_A}{1 + s T_A}[V_{RMIN}, V_{RMAX}] \frac{1 + s T_C}{1 + s T_B}
    \left(e - \frac{s K_F}{1 + s T_F} E_{fd}\right), \qquad
    T_E \dot E_{fd} = V_R - (K_E + S) E_{fd}.$$

    A model made with `VRMAX = 0` gets the limits $\pm (S_2 + \max(K_E, 0)) E_2$. With `KE = 0` the
    exciter is self-excited: $K_E$ is then `ke`, found so that $V_R$ starts at $V_{RMAX} / 10$.
    `switch` has no effect.
    """

    KA: Scalar = positive()
    TA: Scalar = non_negative()
    VRMAX: Scalar = limit()
    VRMIN: Scalar = limit()
    KF: Scalar = non_negative()
    TF: Scalar = non_negative()
    switch: Scalar = signed()
    ke: Scalar = set_point()

    _terminal_fed: ClassVar[bool] = False
    _lowest_field: ClassVar[float | None] = None

    def __post_init__(self) -> None:
        computed: Any = self.VRMAX == 0
        ceiling = (self.S2 + self.KE * (self.KE > 0)) * self.E2
        where: Any = jnp.where if hasattr(computed, "shape") else lambda c, a, b: a if c else b
        self.VRMAX = where(computed, ceiling, self.VRMAX)
        self.VRMIN = where(computed, -ceiling, self.VRMIN)

    def _compensated(self, b: Blocks, error: Scalar) -> Scalar:
        return error

    def rest(self, s: Signals) -> Start[dict[str, Scalar]]:
        efd = s.field_voltage
        ceiling = jnp.where(self.KE == 0, self.VRMAX, 0)
        ke = jnp.where(self.KE == 0, (ceiling / 10 - self._saturated(efd)) / efd, self.KE)
        vr = ke * efd + self._saturated(efd)
        return Start({"efd": efd}, {**self._reference(s, vr / self.KA), "ke": ke})

    def diagram(self, b: Blocks, s: Signals) -> Named:
        efd = b.state("efd", None if self._lowest_field is None else (self._lowest_field, None))
        error = self._error(b, s) - b.derivative("feedback", efd, self.KF, self.TF)
        supply = abs(s.voltage) if self._terminal_fed else None
        vr = b.lag("vr", self.KA * self._compensated(b, error), self.TA, ("VRMIN", "VRMAX"), supply)
        b.drive("efd", vr - self.ke * efd - self._saturated(efd), self.TE)
        return {"field_voltage": efd}


class IEEET1(AbstractDCExciter):
    """The IEEE type 1 exciter of 1968: an `AbstractDCExciter` without the lead-lag."""

    record: ClassVar = "TR KA TA VRMAX VRMIN KE TE KF TF switch E1 S1 E2 S2"
    evidence: ClassVar = (
        "ANDES trace: a fault and a load step that drive it into its limits. Its transfer function "
        "matches the closed form too."
    )


class IEEET2(AbstractDCExciter):
    r"""The IEEE type 2 exciter of 1968: `IEEET1` whose rate feedback is from the regulator.

    That is $\frac{s K_F}{(1 + s T_F)(1 + s T_{F2})} V_R$. PSS/E calls `TF` TF1.
    """

    switch: Scalar = signed(default=0.0, kw_only=True)
    TF2: Scalar = non_negative(kw_only=True)

    record: ClassVar = "TR KA TA VRMAX VRMIN KE TE KF TF TF2 E1 S1 E2 S2"
    evidence: ClassVar = (
        "Closed form: its transfer function. Its limits are not compared with anything."
    )

    def diagram(self, b: Blocks, s: Signals) -> Named:
        efd = b.state("efd")
        b._settle("vr", needed := self.ke * efd + self._saturated(efd))
        vr = b.state("vr", ("VRMIN", "VRMAX"))
        feedback = b.lag("lagged", b.derivative("feedback", vr, self.KF, self.TF), self.TF2)
        b.drive("vr", self.KA * (self._error(b, s) - feedback) - vr, self.TA)
        b.drive("efd", vr - needed, self.TE)
        return {"field_voltage": efd}


class AbstractCompensatedDCExciter(AbstractDCExciter):
    TB: Scalar = non_negative()
    TC: Scalar = non_negative()

    record: ClassVar = "TR KA TA TB TC VRMAX VRMIN KE TE KF TF switch E1 S1 E2 S2"

    def _compensated(self, b: Blocks, error: Scalar) -> Scalar:
        return b.lead_lag("lead", error, self.TC, self.TB)


class IEEEX1(AbstractCompensatedDCExciter):
    """The IEEE type 1 exciter of 1979, with the equations of `AbstractDCExciter`."""

    evidence: ClassVar = (
        "ANDES trace: a fault and a load step that drive it into its limits. Its transfer function "
        "matches the closed form too."
    )


class EXDC1(AbstractCompensatedDCExciter):
    """Another name for `IEEEX1`, which files that were converted from PSLF use."""

    evidence: ClassVar = (
        "Closed form: the transfer function of IEEEX1. No trace confirms that the two models are "
        "the same."
    )


class EXDC2(AbstractCompensatedDCExciter):
    """`IEEEX1` with the regulator's limits multiplied by the terminal voltage."""

    _terminal_fed: ClassVar = True
    evidence: ClassVar = (
        "ANDES trace: a fault and a load step that drive it into its limits, with `TR` = 0 and "
        "against ANDES's ESDC2A. Its transfer function matches the closed form too."
    )


class ESDC1A(AbstractCompensatedDCExciter):
    """IEEE 421.5 type DC1A: `IEEEX1` with a field voltage that stays at or above zero."""

    _lowest_field: ClassVar = 0.0
    evidence: ClassVar = (
        "ANDES trace: a fault and a load step that drive it into its limits, against ANDES's "
        "IEEEX1. Its transfer function matches the closed form too."
    )


class ESDC2A(AbstractCompensatedDCExciter):
    """IEEE 421.5 type DC2A: `EXDC2` with a field voltage that stays at or above zero."""

    _terminal_fed: ClassVar = True
    _lowest_field: ClassVar = 0.0
    evidence: ClassVar = (
        "ANDES trace: a fault and a load step that drive it into its limits, with `TR` = 0. Its "
        "transfer function matches the closed form too."
    )
