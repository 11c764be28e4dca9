"""Single-phase compressor motors, which stall. Per unit on their base, and seconds."""

from typing import ClassVar

import jax.numpy as jnp

from .._blocks import Blocks
from .._logic import below, latched, lowest, ramp
from .._model import Named, Signals, Start, non_negative, positive, set_point, signed
from .._nonlinear import clip
from .._phasor import Phasor, Scalar
from ._static_loads import AbstractLoadModel, drawn_power

RECORD = (
    "Tstall Trst Tv Tf LF PF Vstall Rstall Xstall LFadj Kp1 Np1 Kq1 Nq1 Kp2 Np2 Kq2 Nq2 Vbrk Frst "
    "Vrst Kpf Kqf Vc1off Vc2off Vc1on Vc2on Tth Th1t Th2t Fuvr UVtr1 Ttr1 UVtr2 Ttr2"
)
EXAMPLE = (
    "0.03 0.3 0.025 0.1 1 0.98 0.5 0.1 0.1 0 0 1 6 2 12 3.2 11 2.5 0.86 0.2 0.95 1 -3.3 0.5 0.4 "
    "0.6 0.5 15 0.7 1.9 0.1 0.6 0.02 0 9999"
)
_BLEND = 0.05  # pu of power over which the running curve gives way to the stalled one.


class AbstractAirConditioner(AbstractLoadModel):
    r"""Air conditioners, whose compressor motors can stall.

    While they run, they draw $P_b + K_{p1} (V - V_{brk})^{N_{p1}}$ above `Vbrk` and
    $P_b + K_{p2} (V_{brk} - V)^{N_{p2}}$ below it, times $1 + K_{pf} \Delta f$, and likewise $Q$.
    Where that is more than they would draw stalled, they are the impedance `Rstall + j Xstall`.

    - **Stalling.** After `Tstall` below `Vstall` they stay that impedance. The share `Frst`
      restarts after `Trst` above `Vrst`, once.
    - **Thermal protection.** $|I|^2 R_{stall}$ passes the lag `Tth`. Stalled motors trip
      permanently as it rises from `Th1t` to `Th2t`.
    - **Contactors** open from `Vc1off` down to `Vc2off`, and close from `Vc2on` up to `Vc1on`.
    - **A relay** trips the share `Fuvr` after `Ttr1` below `UVtr1`, or `Ttr2` below `UVtr2`.

    The last two measure the voltage through the lag `Tv`.

    Attributes:
        LF: Their MW over their base; zero counts as 1. `PF` is their power factor at the start.
        LFadj: `Vstall` and `Vbrk` are multiplied by $1 + LF_{adj} (LF - 1)$.
        Tf: The lag through which they measure the frequency.
    """

    Tstall: Scalar = non_negative()
    Trst: Scalar = non_negative()
    Tv: Scalar = non_negative()
    Tf: Scalar = non_negative()
    LF: Scalar = non_negative()
    PF: Scalar = positive()
    Vstall: Scalar = non_negative()
    Rstall: Scalar = positive()
    Xstall: Scalar = non_negative()
    LFadj: Scalar = signed()
    Kp1: Scalar = signed()
    Np1: Scalar = non_negative()
    Kq1: Scalar = signed()
    Nq1: Scalar = non_negative()
    Kp2: Scalar = signed()
    Np2: Scalar = non_negative()
    Kq2: Scalar = signed()
    Nq2: Scalar = non_negative()
    Vbrk: Scalar = non_negative()
    Frst: Scalar = non_negative()
    Vrst: Scalar = non_negative()
    Kpf: Scalar = signed()
    Kqf: Scalar = signed()
    Vc1off: Scalar = signed()
    Vc2off: Scalar = signed()
    Vc1on: Scalar = signed()
    Vc2on: Scalar = signed()
    Tth: Scalar = non_negative()
    Th1t: Scalar = signed()
    Th2t: Scalar = signed()
    Fuvr: Scalar = non_negative()
    UVtr1: Scalar = signed()
    Ttr1: Scalar = non_negative()
    UVtr2: Scalar = signed()
    Ttr2: Scalar = non_negative()
    v0: Scalar = set_point()
    size: Scalar = set_point()
    slip0: Scalar = set_point()

    def _loading(self) -> Scalar:
        return jnp.where(self.LF > 0, self.LF, 1)

    def _adjusted(self, level: Scalar) -> Scalar:
        return level * (1 + self.LFadj * (self._loading() - 1))

    def _rise(self, v: Scalar, axis: str) -> Scalar:
        gap = v - self._adjusted(self.Vbrk)
        gain, exponent = (
            jnp.where(gap > 0, *(getattr(self, f"{x}{axis}{k}") for k in "12")) for x in "KN"
        )
        return gain * clip(jnp.abs(gap), 1e-9, None) ** exponent

    def _starting_power(self) -> Phasor:
        return Phasor(1.0, jnp.sqrt(clip(1 / self.PF**2 - 1, 1e-30, None))) * self._loading()

    def _air_conditioners(self, b: Blocks, v: Scalar, slip: Scalar) -> tuple[Phasor, Named]:
        """Return their admittance on the system base, and outputs that tell their state."""
        slip, start = b.lag("slip", slip - self.slip0, self.Tf), self._starting_power()
        p = (start.real + self._rise(v, "p") - self._rise(self.v0, "p")) * (1 + self.Kpf * slip)
        q = (start.imag + self._rise(v, "q") - self._rise(self.v0, "q")) * (1 + self.Kqf * slip)
        stalled = 1 / Phasor(self.Rstall, self.Xstall)
        turning = ramp(b, stalled.real * v**2 - p, -_BLEND / 2, _BLEND / 2)
        running = stalled + (Phasor(p, -q) / clip(v, 0.05, None) ** 2 - stalled) * turning

        low = below(b, v, self._adjusted(self.Vstall))
        stuck = latched(b, "stall", low, self.Tstall)
        freed = latched(b, "restart", stuck * below(b, self.Vrst, v), self.Trst)
        again = latched(b, "second_stall", freed * low, self.Tstall)
        groups = {"a": (1 - self.Frst, stuck), "b": (self.Frst, stuck - freed + again)}
        total, connected, standing = Phasor(0.0, 0.0), 0.0, 0.0
        for name, (share, stopped) in groups.items():
            y = running + (stalled - running) * stopped
            heat = b.lag(f"heat_{name}", (abs(y) * v) ** 2 * self.Rstall, self.Tth)
            left = share * lowest(
                b, f"cool_{name}", 1 - stopped * ramp(b, heat, self.Th1t, self.Th2t)
            )
            total, connected, standing = (
                total + y * left,
                connected + left,
                standing + left * stopped,
            )

        v = b.lag("measured", v, self.Tv)
        closed, closing = ramp(b, v, self.Vc2off, self.Vc1off), ramp(b, v, self.Vc2on, self.Vc1on)
        least = lowest(b, "contactors", closed, reset=below(b, self.Vc1on, v))
        share = clip(closed, None, least + (1 - least) * closing)
        first = latched(b, "relay1", below(b, v, self.UVtr1), self.Ttr1)
        second = latched(b, "relay2", below(b, v, self.UVtr2), self.Ttr2)
        share = share * (1 - self.Fuvr * (first + second - first * second))
        return total * (share * self.size), {
            "stalled": standing * share,
            "connected": connected * share,
        }


class ACMTBLU1(AbstractAirConditioner):
    """A load of air conditioners alone. A fixed admittance takes the rest of its reactive power.

    Its outputs `stalled` and `connected` are shares of the motors.
    """

    g0: Scalar = set_point()
    b0: Scalar = set_point()

    record: ClassVar = RECORD
    example: ClassVar = EXAMPLE
    rotating: ClassVar = ("angle",)
    evidence: ClassVar = (
        "Closed form: check values for its running curve, stalling, restarting, thermal "
        "protection, contactors and relay."
    )

    def rest(self, s: Signals) -> Start[dict[str, Scalar]]:
        power, v = drawn_power(s), abs(s.voltage)
        size = clip(power.real, 0, None) / self._loading()
        y = (power - self._starting_power() * size).conj() / v**2
        return Start(
            {}, {"v0": v, "size": size, "slip0": s.frame_speed - 1, "g0": y.real, "b0": y.imag}
        )

    def diagram(self, b: Blocks, s: Signals) -> Named:
        y, shares = self._air_conditioners(b, self._magnitude(b, s.voltage), self._deviation(b, s))
        rest = Phasor(self.g0, self.b0) * shares["connected"]
        return {"injection": -s.voltage * (y + rest), **shares}
