"""WECC's generic grid-following converters. Per unit on the rating, and seconds.

$[a, b]$ after a block marks non-windup limits, and a positive $I_q$ supplies reactive power.
"""

from collections.abc import Mapping
from typing import Any, ClassVar

import jax.numpy as jnp

from ...common import by_precision
from .._blocks import Blocks
from .._choices import choice, choose
from .._diagram import AbstractDiagram, flag
from .._model import (
    Limit,
    Named,
    Role,
    Signals,
    Start,
    limit,
    non_negative,
    positive,
    set_point,
    signed,
)
from .._nonlinear import clip
from .._phasor import Phasor, Scalar

LEAST_VOLTAGE = 0.01
_STEEP = 1e3  # pu current per pu voltage: how the limit of LVPL ends above its breakpoint.
_TRACKING = 1e-6  # s in which a converter's angle follows that of its bus, at 1 pu.


def room(whole: Scalar, used: Scalar) -> Scalar:
    """Return the other side of a circle, whose last 1e-3 pu is straight and not upright."""
    left = whole**2 - used**2
    return left / jnp.sqrt(clip(left, 1e-6, None))


def within_circle(
    b: Blocks, ip: Scalar, iq: Scalar, most: Scalar, active_first: Any
) -> tuple[Scalar, Scalar]:
    """Return the two currents within a circle. `active_first` is a choice."""
    ip, iq = b.clip(ip, (-most, most)), b.clip(iq, (-most, most))
    p, q = choose(
        active_first, lambda yes: (most, room(most, ip)) if yes else (room(most, iq), most)
    )
    return b.clip(ip, (-p, p)), b.clip(iq, (-q, q))


def ramp_limits(fastest: Scalar, command: Scalar) -> tuple[Scalar, Scalar]:
    """Return the limits on a current's rate that keep its size from growing too fast."""
    return jnp.where(command < 0, -fastest, -jnp.inf), jnp.where(command < 0, jnp.inf, fastest)


def _reactive_rates(model: Any) -> tuple[Scalar, Scalar]:
    rounding = by_precision(1e-9, 1e-6)
    slowest = jnp.where((model.q0 < -rounding) & (model.Iqrmin < 0), model.Iqrmin, -jnp.inf)
    return slowest, jnp.where((model.q0 > rounding) & (model.Iqrmax > 0), model.Iqrmax, jnp.inf)


class AbstractFollowingConverter(AbstractDiagram):
    """A converter whose angle `theta` follows that of its bus, as `REGCA1` describes."""

    rotating: ClassVar = ("theta",)
    internal: ClassVar = ("theta",)
    role: ClassVar[Role] = "following"

    def _follow(self, b: Blocks, s: Signals) -> Phasor:
        """Drive the angle, and return the voltage in its frame."""
        seen = s.voltage * Phasor.unit(b.state("theta")).conj()
        b.drive("theta", abs(s.voltage) ** 6 * seen.imag, _TRACKING)
        return seen


class REGCA1(AbstractFollowingConverter):
    r"""A current source that follows the angle of its bus.

    $$\dot I_p = \min((I_{pcmd} - I_p) / T_g, R_{rpwr}), \qquad \dot I_q = (I_{qcmd} - I_q) / T_g,$$
    $$I = (G I_p - j \max(I_q - \max(0, K_{hv} (V - V_{olim})), I_{olim})) e^{j \theta},$$
    $$T \dot\theta = V^7 \sin(\arg V - \theta), \qquad T = 1 \text{ µs}.$$

    $G$ rises from 0 at `Lvpnt0` to 1 at `Lvpnt1`. $\dot I_q$ is at most `Iqrmax` if the reactive
    power started positive, and at least `Iqrmin` if it started negative. Either is off if it is
    zero. `Rrpwr` and `Lvplsw` bound the size of $I_p$, which is negative in a charging battery.

    The angle $\theta$ follows the bus within 0.15 ms above 0.5 pu, and is almost frozen below
    0.15 pu. Without that, the network equations would have no solution in a bolted fault.

    PSS/E takes an `Iqrmax` of zero as a real limit, so that $I_q$ cannot rise. Some public cases
    hold that zero in every converter, and would lose their voltage support. For PSS/E's behaviour,
    set `Iqrmax` to a tiny value such as 1e-9.

    Attributes:
        Lvplsw: With 1, $I_p$ is bounded by a line from 0 at `Zerox` to `Lvpl1` at `Brkpt`, in the
            voltage through the lag `Tfltr`.
        q0: The reactive power at the start.
    """

    Lvplsw: int = flag(0, 1)
    Tg: Scalar = non_negative()
    Rrpwr: Scalar = limit()
    Brkpt: Scalar = signed()
    Zerox: Scalar = signed()
    Lvpl1: Scalar = signed()
    Volim: Scalar = signed()
    Lvpnt1: Scalar = signed()
    Lvpnt0: Scalar = signed()
    Iolim: Scalar = limit()
    Tfltr: Scalar = non_negative()
    Khv: Scalar = non_negative()
    Iqrmax: Scalar = limit()
    Iqrmin: Scalar = limit()
    q0: Scalar = set_point()

    slot: ClassVar = "converter"
    record: ClassVar = (
        "Lvplsw Tg Rrpwr Brkpt Zerox Lvpl1 Volim Lvpnt1 Lvpnt0 Iolim Tfltr Khv Iqrmax Iqrmin Accel"
    )
    unused: ClassVar = {"Accel": 0.7}
    locks: ClassVar = ("Rrpwr",)
    example: ClassVar = "1 0.02 10 0.9 0.4 1.22 1.2 0.8 0.4 -1.3 0.02 0.7 99 -99 0.7"
    evidence: ClassVar = (
        "PSS/E trace: near 1 pu voltage only. Its currents at low and high voltage match check "
        "values. It is also the converter in the faults of `REECA1`, where the voltage falls to "
        "0.77 pu, a little below `Lvpnt1`."
    )

    @staticmethod
    def _departure(values: Mapping[str, float]) -> str | None:
        if values["Iqrmax"] == 0:
            return "Iqrmax = 0, which means no limit here but a limit of zero in PSS/E"
        return None

    def _gain(self, v: Scalar) -> Scalar:
        return clip((v - self.Lvpnt0) / clip(self.Lvpnt1 - self.Lvpnt0, 1e-3, None), 0, 1)

    def _absorbed(self, v: Scalar) -> Scalar:
        return self.Khv * clip(v - self.Volim, 0, None)

    def _ceiling(self, v: Scalar) -> Scalar:
        line = self.Lvpl1 * (v - self.Zerox) / clip(self.Brkpt - self.Zerox, 1e-3, None)
        return clip(line, 0, None) + _STEEP * clip(v - self.Brkpt, 0, None)

    def rest(self, s: Signals) -> Start[dict[str, Scalar]]:
        v, power = abs(s.voltage), s.voltage * s.injection.conj()
        commands = {
            "ip_command": power.real / (v * self._gain(v)),
            "iq_command": power.imag / v + self._absorbed(v),
        }
        floor = Limit("a reactive current", power.imag / v, "Iolim", None)
        return Start({"theta": s.voltage.angle()}, {"q0": power.imag}, commands, (floor,))

    def outputs(self, x: Any, s: Signals) -> Named:
        v, ip = abs(s.voltage), x.ip
        if self.Lvplsw:
            ip = clip(ip, -self._ceiling(x.measured), self._ceiling(x.measured))
        current = Phasor(self._gain(v) * ip, -clip(x.iq - self._absorbed(v), self.Iolim, None))
        return {"injection": current * Phasor.unit(x.theta)}

    def diagram(self, b: Blocks, s: Signals) -> Named:
        ends = None
        if self.Lvplsw:
            most = self._ceiling(b.lag("measured", abs(s.voltage), self.Tfltr))
            ends = (-most, most)
        b.servo("ip", s.ip_command, self.Tg, ramp_limits(self.Rrpwr, s.ip_command), ends)
        b.servo("iq", s.iq_command, self.Tg, _reactive_rates(self))
        self._follow(b, s)
        return {}


class REGCB1(AbstractFollowingConverter):
    r"""A voltage behind `r + j x`, which drives the commanded currents. It suits a weak grid.

    $I_p$ and $I_q$ follow their commands as in `REGCA1`, with no rules for low or high voltage. In
    the frame of the angle $\theta$ that follows the bus:

    $$E = \frac{V + Z (I_p - j I_q)}{1 + s T_e}, \qquad I = (E - V) / Z.$$

    The commands lie within the circle `Imax`, and so does $I$. With `PQFlag` 1, the reactive part
    of $I$ is first limited to $\sqrt{I_{max}^2 - I_p^2}$. Beyond that $I$ keeps its phase when it
    is limited, since a strict priority there could leave the network with no solution.

    Attributes:
        RateFlag: With 1, the lag `Tg` and the limit `Rrpwr` act on the power and not on $I_p$.
        PQFlag: The reactive (0) or the active (1) current has priority.
        r: With `x`, the source impedance, which `jg.read` takes from the `.raw` file.
    """

    RateFlag: int = choice(0, 1)
    PQFlag: int = choice(0, 1)
    Tg: Scalar = non_negative()
    Tfltr: Scalar = non_negative()
    Iqrmax: Scalar = limit()
    Iqrmin: Scalar = limit()
    Rrpwr: Scalar = limit()
    Te: Scalar = non_negative()
    Imax: Scalar = positive()
    r: Scalar = non_negative(default=0.0, kw_only=True)
    x: Scalar = positive(default=0.15, kw_only=True)
    q0: Scalar = set_point()

    slot: ClassVar = "converter"
    locks: ClassVar = ("Rrpwr",)
    example: ClassVar = "0 0 0.02 0.02 99 -99 10 0.01 1.2"
    evidence: ClassVar = (
        "Closed form: its steady currents, and its current limit in a voltage sag and a swell. It "
        "has also been compared with a PSS/E run of a bolted fault in InterPSS's tests, which no "
        "test here repeats: the voltage and both powers agree within 9e-5 pu, of swings of 0.5 to "
        "1 pu. That run reaches `Imax`, and has `PQFlag` 1, `RateFlag` 0 and constant commands. "
        "The other flags, `Tg` and the rate limits are not compared with PSS/E."
    )

    def rest(self, s: Signals) -> Start[dict[str, Scalar]]:
        v, power = abs(s.voltage), s.voltage * s.injection.conj()
        commands = {"ip_command": power.real / v, "iq_command": power.imag / v}
        most = Limit("a current", abs(s.injection), None, "Imax")
        return Start({"theta": s.voltage.angle()}, {"q0": power.imag}, commands, (most,))

    def _scale(self, measured: Scalar) -> Scalar:
        """Return the state `ip` per unit of active current."""
        v = clip(measured, LEAST_VOLTAGE, None)
        return choose(self.RateFlag, lambda power: v if power else 1.0)

    def _reactive_limit(self, ip: Scalar) -> Scalar:
        left = room(self.Imax, clip(ip, -self.Imax, self.Imax))
        return choose(self.PQFlag, lambda active: left if active else jnp.inf)

    def outputs(self, x: Any, s: Signals) -> Named:
        frame, most = Phasor.unit(x.theta), self._reactive_limit(x.ip / self._scale(x.measured))
        free = (Phasor(x.ed, x.eq) - s.voltage * frame.conj()) / Phasor(self.r, self.x)
        current = Phasor(free.real, clip(free.imag, -most, most))
        return {"injection": frame * current / clip(abs(current) / self.Imax, 1, None)}

    def diagram(self, b: Blocks, s: Signals) -> Named:
        scale = self._scale(b.lag("measured", abs(s.voltage), self.Tfltr))
        ip, iq = within_circle(b, s.ip_command, s.iq_command, self.Imax, self.PQFlag)
        ip = b.servo("ip", ip * scale, self.Tg, ramp_limits(self.Rrpwr, ip)) / scale
        iq = b.servo("iq", iq, self.Tg, _reactive_rates(self))
        seen = self._follow(b, s)
        order = seen + Phasor(self.r, self.x) * Phasor(ip, -iq)
        emf = Phasor(b.lag("ed", order.real, self.Te), b.lag("eq", order.imag, self.Te))
        free = (emf - seen) / Phasor(self.r, self.x)
        b._note(jnp.abs(free.imag) > self._reactive_limit(ip) * (1 + 1e-9))
        b._note(abs(free) > self.Imax * (1 + 1e-9))
        return {}
