"""WECC's generic plant controller. Per unit on the unit's rating, and seconds."""

from typing import Any, ClassVar

import jax.numpy as jnp

from .._blocks import Blocks
from .._choices import choice, choose
from .._diagram import AbstractDiagram, flag
from .._model import Named, Signals, Start, limit, non_negative, positive, set_point, signed
from .._nonlinear import clip, dead_band, switch
from .._phasor import Phasor, Scalar


class REPCA1(AbstractDiagram):
    r"""WECC's plant controller, which sets the orders of active and reactive power.

    It measures $P + jQ$, which is the unit's own output or a branch's flow.

    $$Q_{order} = \frac{1 + s T_{ft}}{1 + s T_{fv}} (K_p + K_i / s)[Q_{min}, Q_{max}]
    \mathrm{clip}(\mathrm{dead}(e), e_{min}, e_{max}),$$
    $$P_{order} = \frac{1}{1 + s T_g} (K_{pg} + K_{ig} / s)[P_{min}, P_{max}]
    \mathrm{clip}\left(p_{ref} - \frac{P}{1 + s T_p} + D \, \mathrm{dead}(-\Delta f)\right).$$

    $[a, b]$ marks non-windup limits. $D$ is `Ddn` when frequency is high, and `Dup` when it is low.
    The reactive integrator is frozen below `Vfrz`.

    $\Delta f$ is the derivative of the bus's angle, so the droop also answers the jump in that
    angle when a fault starts or clears. PSS/E leaves such jumps out of its bus frequency.

    Attributes:
        RefFlag: $e$ is `q_ref` less $Q$ (0) or `v_ref` less $V_m$ (1), through the lag `Tfltr`.
        VCFlag: $V_m$ is $V + K_c Q$ (0), or $|V - (R_c + j X_c) I|$ (1).
        Fflag: With 0, $P_{order}$ is `p_ref`.
        remote: Whether voltage and frequency are those of the generator's `remote_bus`.
        branch: With 1 it measures the generator's `metered_branch`, and with -1 the opposite flow.
        Tmeasure: The lag through which bus frequency is measured.
    """

    VCFlag: int = choice(0, 1)
    RefFlag: int = flag(0, 1)
    Fflag: int = flag(0, 1)
    Tfltr: Scalar = non_negative()
    Kp: Scalar = non_negative()
    Ki: Scalar = non_negative()
    Tft: Scalar = non_negative()
    Tfv: Scalar = non_negative()
    Vfrz: Scalar = signed()
    Rc: Scalar = signed()
    Xc: Scalar = signed()
    Kc: Scalar = signed()
    emax: Scalar = limit()
    emin: Scalar = limit()
    dbd1: Scalar = signed()
    dbd2: Scalar = signed()
    Qmax: Scalar = limit()
    Qmin: Scalar = limit()
    Kpg: Scalar = non_negative()
    Kig: Scalar = non_negative()
    Tp: Scalar = non_negative()
    fdbd1: Scalar = signed()
    fdbd2: Scalar = signed()
    femax: Scalar = limit()
    femin: Scalar = limit()
    Pmax: Scalar = limit()
    Pmin: Scalar = limit()
    Tg: Scalar = non_negative()
    Ddn: Scalar = signed()
    Dup: Scalar = signed()
    remote: bool = flag(False, True, default=False)
    Tmeasure: Scalar = positive(default=0.04)
    branch: int = flag(0, 1, -1, default=0, kw_only=True)
    p_ref: Scalar = set_point()
    q_ref: Any = set_point()
    v_ref: Any = set_point()

    slot: ClassVar = "plant"
    record: ClassVar = (
        "bus from to circuit VCFlag RefFlag Fflag Tfltr Kp Ki Tft Tfv Vfrz Rc Xc Kc emax emin dbd1 "
        "dbd2 Qmax Qmin Kpg Kig Tp fdbd1 fdbd2 femax femin Pmax Pmin Tg Ddn Dup"
    )
    unused: ClassVar = {"circuit": "'0'"}
    example: ClassVar = (
        "0 0 0 0 0 1 1 0.02 2 1 0 0.1 0.7 0 0 0.05 0.1 -0.1 0 0 0.44 -0.44 0.5 0.25 0.02 -0.0006 "
        "0.0006 1 -1 1 0 0.1 20 0"
    )
    locks: ClassVar = ("emax emin",)
    evidence: ClassVar = (
        "PSS/E trace: near 1 pu voltage, without the frequency droop. Its transfer functions, the "
        "droop and the steady flow on a metered branch match their closed forms. On a branch and a "
        "remote bus, with `VCFlag` and `RefFlag` 1, it has also been compared with a fault and the "
        "20 ms after it in a PSS/E run in InterPSS's tests, which no test here repeats: the "
        "reactive order agrees within 2.3e-4 pu of a 0.057 pu swing. The active order differs by "
        "3.7e-3 pu because of the jump in angle, and by 1.5e-5 pu with the droop off."
    )

    def __post_init__(self) -> None:
        # The set-point that is not in use does not exist, so that a step in it is refused.
        used = self.v_ref if self.RefFlag else self.q_ref
        used = 0.0 if used is None else used
        self.q_ref, self.v_ref = (None, used) if self.RefFlag else (used, None)

    @property
    def rotating(self) -> tuple[str, ...]:  # pyright: ignore[reportIncompatibleVariableOverride]
        return ("angle",) if self.Fflag else ()

    def _voltage(self, s: Signals) -> Phasor:
        return s.remote_voltage if self.remote else s.voltage

    def _power(self, s: Signals) -> Phasor:
        if not self.branch:
            return s.voltage * s.injection.conj()
        current = s.near_admittance * s.near_voltage + s.far_admittance * s.far_voltage
        return s.near_voltage * current.conj() * (self.branch / s.rating)

    def _controlled(self, s: Signals) -> Scalar:
        q = self._power(s).imag
        if not self.RefFlag:
            return q
        v, current = self._voltage(s), s.injection
        if self.branch:
            current = self._power(s).conj() * v / clip(abs(v), 0.01, None) ** 2
        drop = Phasor(self.Rc, self.Xc) * current
        return choose(self.VCFlag, lambda drops: abs(v - drop) if drops else abs(v) + self.Kc * q)

    def _droop(self, deviation: Scalar) -> Scalar:
        low = dead_band(-deviation, self.fdbd1, self.fdbd2)
        return jnp.where(low < 0, self.Ddn, self.Dup) * low

    def rest(self, s: Signals) -> Start[dict[str, Scalar]]:
        measured = self._power(s).real - self._droop(s.frame_speed - 1)
        set_points = {
            "p_ref": measured if self.Fflag else s.p_order,
            "v_ref" if self.RefFlag else "q_ref": self._controlled(s),
        }
        return Start({"q": s.q_order, "p": s.p_order}, set_points)

    def _active(self, b: Blocks, s: Signals) -> Scalar:
        power = b.lag("power", self._power(s).real, self.Tp)
        droop = self._droop(b.frequency("angle", self._voltage(s), self.Tmeasure, s))
        error = b.limit("a power error", self.p_ref - power + droop, ("femin", "femax"))
        return b.lag("lagged", b.pi("p", error, self.Kpg, self.Kig, ("Pmin", "Pmax")), self.Tg)

    def diagram(self, b: Blocks, s: Signals) -> Named:
        wanted = self.v_ref if self.RefFlag else self.q_ref
        error = wanted - b.lag("measured", self._controlled(s), self.Tfltr)
        lower = jnp.where(self.dbd1 > 0, -self.dbd1, self.dbd1)
        error = b.limit("an error", dead_band(error, lower, self.dbd2), ("emin", "emax"))
        running = switch(abs(self._voltage(s)) - self.Vfrz)
        q = b.pi("q", error, self.Kp, self.Ki * running, ("Qmin", "Qmax"))
        return {
            "q_order": b.lead_lag("lead", q, self.Tft, self.Tfv),
            "p_order": self._active(b, s) if self.Fflag else self.p_ref,
        }
