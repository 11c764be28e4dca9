"""A line-commutated HVDC link, in kV, kA, MW and ohms. Currents in its record are in amperes."""

import math
from typing import Any, ClassVar

import jax.numpy as jnp

from .._blocks import Blocks
from .._choices import choice, choose
from .._diagram import AbstractDiagram
from .._loads import LAG
from .._logic import QUICK, TALLIES, below, curve, held
from .._model import Limit, Named, Signals, Start, limit, non_negative, positive, set_point, signed
from .._nonlinear import clip
from .._phasor import Phasor, Scalar

_FAINT = 0.05  # pu; below this AC voltage a converter's current fades out.
_DEGREE = math.pi / 180


class CDC4T(AbstractDiagram):
    r"""A two-terminal HVDC link with instant controls and fixed taps. It is a `Unit`'s model.

    With each converter's no-load voltage $U$, which is proportional to that of its bus:

    $$V_{dr} = U_r \cos\alpha - R_r I_d, \quad V_{di} = U_i \cos\gamma - R_i I_d, \quad
    V_{dr} = V_{di} + R_{DC} I_d, \quad Q = I_d \sqrt{U^2 - V_d^2}.$$

    The inverter holds $V_{SCHD} - R_{COMP} I_d$ unless $\gamma$ is at `GAMDY`. The rectifier holds
    the current order unless $\alpha$ is at `ALFDY`, and the current then falls by up to the share
    `DELTI`. The order is at least `C0`, and at most the curve through (`V1`, `C1`) to (`V3`, `C3`),
    taken at the inverter's voltage through the lag `TVDC`.

    - It holds current in place of power from when that voltage is below `VCMOD`, for at least
      `TCMODE`.
    - It is blocked from when the rectifier's bus is below `VBLOCK`, pu, for at least `TBLOCK` and
      until that is above `VUNBL`.
    - The inverter is bypassed from when it cannot hold `VBYPAS`, for at least `TBYPAS` and until
      its bus is above `VUNBY`, pu.
    - After either, the orders ramp up from `RSVOLT` and `RSCUR` at `VRAMP` and `CRAMP`, pu/s.

    The taps are those that give the power flow's reactive powers.

    Attributes:
        mode: It holds the power at the rectifier (1), the power at the inverter (-1), or the
            current (2). `jg.read` takes this, `RDC`, `VSCHD`, `VCMOD`, `RCOMP`, `DELTI`, `Rr` and
            `Ri` from the `.raw` file.
        Rr: With `Ri`, the drop in each converter's DC voltage per kA.
        order: MW, or kA in mode 2. A `Step` can move it.
    """

    ALFDY: Scalar = limit()
    GAMDY: Scalar = limit()
    TVDC: Scalar = non_negative()
    TIDC: Scalar = non_negative()
    VBLOCK: Scalar = non_negative()
    VUNBL: Scalar = non_negative()
    TBLOCK: Scalar = non_negative()
    VBYPAS: Scalar = non_negative()
    VUNBY: Scalar = non_negative()
    TBYPAS: Scalar = non_negative()
    RSVOLT: Scalar = non_negative()
    RSCUR: Scalar = non_negative()
    VRAMP: Scalar = positive()
    CRAMP: Scalar = positive()
    C0: Scalar = non_negative()
    V1: Scalar = non_negative()
    C1: Scalar = non_negative()
    V2: Scalar = non_negative()
    C2: Scalar = non_negative()
    V3: Scalar = non_negative()
    C3: Scalar = non_negative()
    TCMODE: Scalar = non_negative()
    mode: int = choice(1, -1, 2, default=1, kw_only=True)
    RDC: Scalar = non_negative(default=5.0, kw_only=True)
    VSCHD: Scalar = positive(default=500.0, kw_only=True)
    VCMOD: Scalar = non_negative(default=0.0, kw_only=True)
    RCOMP: Scalar = non_negative(default=0.0, kw_only=True)
    DELTI: Scalar = non_negative(default=0.1, kw_only=True)
    Rr: Scalar = non_negative(default=10.0, kw_only=True)
    Ri: Scalar = signed(default=10.0, kw_only=True)
    order: Scalar = set_point()
    current0: Scalar = set_point()
    ur: Scalar = set_point()
    ui: Scalar = set_point()
    g0: Scalar = set_point()

    slot: ClassVar = "hvdc"
    terminals: ClassVar = ("rectifier", "inverter")
    tallies: ClassVar = TALLIES
    example: ClassVar = (
        "5 12 0.05 0.05 0.6 0.65 0.1 300 0.7 0.1 200 200 5 5 100 200 500 400 9000 500 9000 0.1"
    )
    evidence: ClassVar = (
        "Closed form: its steady current, voltage and reactive power in three modes of control, "
        "and check values for blocking, bypassing and the restart."
    )

    def _held_voltage(self, vdi: Scalar, current: Scalar) -> Scalar:
        return choose(self.mode, lambda mode: vdi + self.RDC * current if mode == 1 else vdi)

    def rest(self, s: Signals) -> Start[dict[str, Scalar]]:
        taken, given = (
            x.voltage * x.injection.conj() * s.rating for x in (s.rectifier, s.inverter)
        )
        root = jnp.sqrt(self.VSCHD**2 - 4 * self.RCOMP * given.real)
        current = clip(2 * given.real / (self.VSCHD + root), 1e-9, None)
        vdi = self.VSCHD - self.RCOMP * current
        vdr, vr, vi = vdi + self.RDC * current, abs(s.rectifier.voltage), abs(s.inverter.voltage)
        ur, ui = abs(Phasor(vdr, taken.imag / current)), abs(Phasor(vdi, given.imag / current))
        limits = tuple(
            Limit(
                "an angle, in degrees,",
                jnp.arccos(clip(drop / u, None, 1 - 1e-9)) / _DEGREE,
                name,
                None,
            )
            for name, drop, u in [
                ("ALFDY", vdr + self.Rr * current, ur),
                ("GAMDY", vdi + self.Ri * current, ui),
            ]
        )
        power = self._held_voltage(vdi, current) * current
        found: Any = {"order": choose(self.mode, lambda mode: current if mode == 2 else power)}
        found |= {"current0": current, "ur": ur / vr, "ui": ui / vi}
        found["g0"] = (-taken.real - vdr * current) / (s.rating * vr**2)
        return Start({"vdc": vdi, "idc": current}, found, limits=limits)

    def _restarting(self, b: Blocks, name: str, off: Scalar, first: Scalar, rate: Scalar) -> Scalar:
        """Return a limit, pu, that falls to `first` while `off`, and then climbs out of reach."""
        b._settle(name, 2.0)
        x = b.state(name)
        rising = b.clip((2 - x) / 0.1, (None, rate))
        b.drive(name, off * (first - x) / QUICK + (1 - off) * rising)
        return x

    def _current_order(self, b: Blocks, vdc: Scalar, idc: Scalar) -> Scalar:
        low = below(b, vdc / self.VSCHD, self.VCMOD / self.VSCHD)
        fixed = held(b, "current_mode", low, 1 - low, self.TCMODE)
        scheduled = self._held_voltage(self.VSCHD - self.RCOMP * self.current0, self.current0)
        voltage = self._held_voltage(vdc, idc)
        voltage = clip(voltage + fixed * (scheduled - voltage), 0.01 * self.VSCHD, None)
        order = choose(self.mode, lambda mode: self.order if mode == 2 else self.order / voltage)
        points = [(getattr(self, f"V{k}"), getattr(self, f"C{k}") / 1000) for k in "123"]
        most = jnp.where(self.C1 + self.C2 + self.C3 > 0, curve(vdc, points), jnp.inf)
        return b.clip(b.clip(order, (None, most)), (self.C0 / 1000, None))

    def diagram(self, b: Blocks, s: Signals) -> Named:
        vr, vi = (
            b.lag("vr", abs(s.rectifier.voltage), LAG),
            b.lag("vi", abs(s.inverter.voltage), LAG),
        )
        pushing = self.ur * vr * jnp.cos(self.ALFDY * _DEGREE)
        holding = self.ui * vi * jnp.cos(self.GAMDY * _DEGREE)
        order = self._current_order(b, b.state("vdc"), b.state("idc"))
        failing = below(b, (holding - self.Ri * order) / self.VSCHD, self.VBYPAS / self.VSCHD)
        blocked = held(
            b, "blocked", below(b, vr, self.VBLOCK), below(b, self.VUNBL, vr), self.TBLOCK
        )
        bypassed = held(
            b, "bypassed", failing * (self.VBYPAS > 0), below(b, self.VUNBY, vi), self.TBYPAS
        )
        on, feeding = 1 - blocked, (1 - blocked) * (1 - bypassed)
        first = self.RSCUR / (1000 * self.current0), self.RSVOLT / self.VSCHD
        most = (
            self._restarting(b, "current_ramp", 1 - feeding, first[0], self.CRAMP) * self.current0
        )
        highest = (
            self._restarting(b, "voltage_ramp", 1 - feeding, first[1], self.VRAMP) * self.VSCHD
        )
        order, wanted = b.clip(order, (None, most)), b.clip(self.VSCHD, (None, highest))

        # The largest current that the rectifier can drive against either of the inverter's lines.
        loop = self.Rr + self.RDC
        driven = (pushing - feeding * holding) / clip(loop - feeding * self.Ri, 0.1, None)
        driven = b.clip(
            (pushing - feeding * wanted) / clip(loop - self.RCOMP, 0.1, None), (driven, None)
        )
        current = b.clip(order, (None, b.clip(driven, ((1 - self.DELTI) * order, None))))
        current = on * b.clip(current, (None, pushing / clip(loop, 0.1, None)))
        vdi = b.clip(wanted - self.RCOMP * current, (None, holding - self.Ri * current))
        vdi = feeding * b.clip(b.clip(vdi, (None, pushing - loop * current)), (0.0, None))
        b.lag("vdc", vdi, self.TVDC)
        b.lag("idc", current, self.TIDC)

        def admittance(vd: Scalar, u: Scalar, v: Scalar) -> Phasor:
            reactive = jnp.sqrt(clip((u * v) ** 2 - vd**2, 1e-6, None))
            return Phasor(vd, -reactive) * (current / (s.rating * clip(v, _FAINT, None) ** 2))

        rectifier = admittance(vdi + self.RDC * current, self.ur, vr) + self.g0 * on
        return {
            "rectifier.injection": -s.rectifier.voltage * rectifier,
            "inverter.injection": s.inverter.voltage
            * admittance(-vdi, self.ui, vi)
            * (bypassed - 1),
            "dc_voltage": vdi,
            "dc_current": current,
        }
