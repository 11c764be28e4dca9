"""WECC's generic grid-forming converter. Per unit on the rating, and seconds."""

from typing import Any, ClassVar

import jax.numpy as jnp

from .._blocks import Blocks
from .._choices import choice, choose
from .._diagram import AbstractDiagram, flag
from .._logic import QUICK
from .._model import Limit, Named, Role, Signals, Start, limit, non_negative, positive, set_point
from .._nonlinear import clip
from .._phasor import Phasor, Scalar

_FAR = 1e6  # pu; an infinite limit counts as this, since a gain of zero may multiply it.


class REGFMA1(AbstractDiagram):
    r"""A voltage behind `r + j x` under droop control. $P$, $Q$ and $V$ are measured through lags.

    $$\omega = 1 + m_p (P_{order} - P) + L(P), \qquad V_c = V_{ref} + m_q (Q_{ref} - Q) + L(Q),$$
    $$I = (E e^{j \delta} - V) / Z, \qquad \dot\delta = \omega_b (\omega - \omega_s).$$

    $L$ is the sum of two PI controllers, which act only to keep the power within its limits. The
    current keeps its phase, and is at most `Imax` unless that is zero.

    Attributes:
        VFlag: $E$ is $V_c$ (0), or $(K_{pv} + K_{iv} / s)(V_c - V)$ (1), within `Emin` and `Emax`.
        QVFlag: The plant's reactive order, or the unit's `q_ref`, is $Q_{ref}$ (0) or $V_{ref}$
            (1).
        r: With `x`, the source impedance, which `jg.read` takes from the `.raw` file.
        v0: $V_{ref}$ with `QVFlag` 0.
    """

    VFlag: int = flag(0, 1)
    QVFlag: int = choice(0, 1)
    TPf: Scalar = non_negative()
    TQf: Scalar = non_negative()
    TVf: Scalar = non_negative()
    Imax: Scalar = non_negative()
    Emax: Scalar = limit()
    Emin: Scalar = limit()
    Pmax: Scalar = limit()
    Pmin: Scalar = limit()
    Qmax: Scalar = limit()
    Qmin: Scalar = limit()
    mp: Scalar = positive()
    mq: Scalar = non_negative()
    Kppmax: Scalar = non_negative()
    Kipmax: Scalar = non_negative()
    Kpqmax: Scalar = non_negative()
    Kiqmax: Scalar = non_negative()
    Kpv: Scalar = non_negative()
    Kiv: Scalar = non_negative()
    r: Scalar = non_negative(default=0.0, kw_only=True)
    x: Scalar = positive(default=0.15, kw_only=True)
    v0: Scalar = set_point()

    slot: ClassVar = "converter"
    example: ClassVar = "1 1 0.01 0.01 0.01 2 1.15 0 1 0 0.44 -0.44 0.01 0.05 0.01 0.1 3 20 0 5.86"
    rotating: ClassVar = ("delta",)
    role: ClassVar[Role] = "forming"
    evidence: ClassVar = (
        "Closed form: its steady droop, `Pmax`, and its current limit in a voltage sag. It has "
        "also been compared with five PSS/E runs of a fault in InterPSS's tests, which no test "
        "here repeats: the voltage and both powers agree within 0.1% of their swings. Those runs "
        "have both flags at 0 or both at 1, and reach every limit but `Emin`."
    )

    def rest(self, s: Signals) -> Start[dict[str, Scalar]]:
        emf, power = (
            s.voltage + Phasor(self.r, self.x) * s.injection,
            s.voltage * s.injection.conj(),
        )
        wanted = abs(s.voltage if self.VFlag else emf)
        orders = {
            "p_order": power.real + (s.frame_speed - 1) / self.mp,
            "q_order": choose(
                self.QVFlag, lambda v: wanted + self.mq * power.imag if v else power.imag
            ),
        }
        most = Limit("a current", abs(s.injection) * (self.Imax > 0), None, "Imax")
        return Start({"delta": emf.angle(), "integral": abs(emf)}, {"v0": wanted}, orders, (most,))

    def _current(self, delta: Scalar, emf: Scalar, s: Signals) -> tuple[Phasor, Scalar]:
        """Return the current, and by what factor it was too large."""
        free = (Phasor.unit(delta) * emf - s.voltage) / Phasor(self.r, self.x)
        excess = abs(free) / jnp.where(self.Imax > 0, self.Imax, _FAR)
        return free / clip(excess, 1, None), excess

    def outputs(self, x: Any, s: Signals) -> Named:
        return {"injection": self._current(x.delta, x.emf, s)[0], "frequency": x.omega}

    def _held_within(self, b: Blocks, axis: str, y: Scalar, Kp: Scalar, Ki: Scalar) -> Scalar:
        b.require(axis, y, (f"{axis}min", f"{axis}max"))
        total = 0.0
        for end, side in (("max", 1), ("min", -1)):
            past = side * (y - clip(getattr(self, axis + end), -_FAR, _FAR))
            b._settle(name := f"{axis.lower()}_{end}", 0.0)
            wound = b.state(name)
            b.drive(name, b.clip(Ki * past, (-wound / QUICK, None)))
            b._note(acting := Kp * past + wound > 1e-12)
            total = total - side * jnp.where(acting, Kp * past + wound, 0)
        return total

    def diagram(self, b: Blocks, s: Signals) -> Named:
        power = s.voltage * s.injection.conj()
        p, q = b.lag("p", power.real, self.TPf), b.lag("q", power.imag, self.TQf)
        slip = self.mp * (s.p_order - p) + self._held_within(b, "P", p, self.Kppmax, self.Kipmax)
        b.drive("delta", s.base_speed * (b.lag("omega", 1 + slip, 0.0) - s.frame_speed))
        order = choose(self.QVFlag, lambda v: s.q_order if v else self.v0 + self.mq * s.q_order)
        order = order - self.mq * q + self._held_within(b, "Q", q, self.Kpqmax, self.Kiqmax)
        if self.VFlag:
            error = order - b.lag("measured", abs(s.voltage), self.TVf)
            order = self.Kpv * error + b.state("integral", ("Emin", "Emax"))
            b.drive("integral", self.Kiv * error)
        emf = b.lag("emf", b.limit("E", order, ("Emin", "Emax")), 0.0)
        b._note(self._current(b.state("delta"), emf, s)[1] > 1)
        return {}
