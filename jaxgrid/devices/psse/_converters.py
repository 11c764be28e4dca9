"""WECC's generic converter and its electrical control. Per unit on the rating, and seconds.

$[a, b]$ after a block marks non-windup limits, and a positive $I_q$ supplies reactive power.
"""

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
from .._nonlinear import clip, dead_band, nonzero, switch
from .._phasor import Phasor, Scalar

_LEAST_VOLTAGE = 0.01
_STEEP = 1e3  # pu current per pu voltage: how the limit of LVPL ends above its breakpoint.
_TRACKING = 1e-6  # s in which a converter's angle follows that of its bus, at 1 pu.


class REGCA1(AbstractDiagram):
    r"""A current source that follows the angle of its bus.

    $$\dot I_p = \min((I_{pcmd} - I_p) / T_g, R_{rpwr}), \qquad \dot I_q = (I_{qcmd} - I_q) / T_g,$$
    $$I = (G I_p - j \max(I_q - \max(0, K_{hv} (V - V_{olim})), I_{olim})) e^{j \theta},$$
    $$T \dot\theta = V^7 \sin(\arg V - \theta), \qquad T = 1 \text{ µs}.$$

    $G$ rises from 0 at `Lvpnt0` to 1 at `Lvpnt1`. $\dot I_q$ is at most `Iqrmax` if the reactive
    power started positive, and at least `Iqrmin` if it started negative. Either is off if it is
    zero. `Rrpwr` and `Lvplsw` bound the size of $I_p$, which is negative in a charging battery.

    The angle $\theta$ follows the bus within 0.15 ms above 0.5 pu, and all but stands still below
    0.15 pu. In a bolted fault no current could otherwise keep its angle to the voltage.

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
    rotating: ClassVar = ("theta",)
    internal: ClassVar = ("theta",)
    role: ClassVar[Role] = "following"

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
        ramp, charging = self.Rrpwr, s.ip_command < 0
        speeds = jnp.where(charging, -ramp, -jnp.inf), jnp.where(charging, jnp.inf, ramp)
        b.servo("ip", s.ip_command, self.Tg, speeds, ends)
        rounding = by_precision(1e-9, 1e-6)
        slowest = jnp.where((self.q0 < -rounding) & (self.Iqrmin < 0), self.Iqrmin, -jnp.inf)
        fastest = jnp.where((self.q0 > rounding) & (self.Iqrmax > 0), self.Iqrmax, jnp.inf)
        b.servo("iq", s.iq_command, self.Tg, (slowest, fastest))
        seen = s.voltage * Phasor.unit(b.state("theta")).conj()
        b.drive("theta", abs(s.voltage) ** 6 * seen.imag, _TRACKING)
        return {}


class REECB1(AbstractDiagram):
    r"""The electrical control of a solar plant. $V_f = V / (1 + s T_{rv})$.

    $$\dot P_o = \mathrm{clip}((P_{order} - P_o) / T_{pord}, dP_{min}, dP_{max})
    [P_{MIN}, P_{MAX}], \qquad I_{pcmd} = P_o / V_f,$$
    $$I_{qcmd} = i + \mathrm{clip}(K_{qv} \mathrm{dead}(V_{ref0} - V_f), I_{ql1}, I_{qh1}).$$

    Both commands lie within the circle `Imax`, and $I_{pcmd}$ is negative only if `PMIN` is.
    Outside `Vdip` and `Vup`, $P_o$ and the states of
    $i$ are frozen. A `Vref0` of zero is the starting voltage, `v0`.

    Attributes:
        PFFLAG: The order $Q_c$ is the plant's (0), or `q_per_p` times $P / (1 + s T_p)$ (1).
        QFLAG: $i$ is $Q_c / V_f$ through the lag `Tiq` (0), or
            $(K_{vp} + K_{vi} / s)(V_c - V_f)$ (1).
        VFLAG: $V_c$, within `VMIN` and `VMAX`, is $Q_c$ itself (0), or
            $(K_{qp} + K_{qi} / s)(\mathrm{clip}(Q_c, Q_{Min}, Q_{Max}) - Q)$ (1).
        PQFLAG: The reactive (0) or the active (1) current has priority.
        remote: Whether $V_f$ is measured at the generator's `remote_bus`.
    """

    PFFLAG: int = flag(0, 1)
    VFLAG: int = flag(0, 1)
    QFLAG: int = flag(0, 1)
    PQFLAG: int = choice(0, 1)
    Vdip: Scalar = signed()
    Vup: Scalar = signed()
    Trv: Scalar = non_negative()
    dbd1: Scalar = signed()
    dbd2: Scalar = signed()
    Kqv: Scalar = non_negative()
    Iqh1: Scalar = limit()
    Iql1: Scalar = limit()
    Vref0: Scalar = non_negative()
    Tp: Scalar = non_negative()
    QMax: Scalar = limit()
    QMin: Scalar = limit()
    VMAX: Scalar = limit()
    VMIN: Scalar = limit()
    Kqp: Scalar = non_negative()
    Kqi: Scalar = non_negative()
    Kvp: Scalar = non_negative()
    Kvi: Scalar = non_negative()
    Tiq: Scalar = non_negative()
    dPmax: Scalar = limit()
    dPmin: Scalar = limit()
    PMAX: Scalar = limit()
    PMIN: Scalar = limit()
    Imax: Scalar = positive()
    Tpord: Scalar = non_negative()
    remote: bool = flag(False, True, default=False)
    v0: Scalar = set_point()
    q_per_p: Scalar = set_point()

    slot: ClassVar = "control"
    record: ClassVar = (
        "bus PFFLAG VFLAG QFLAG PQFLAG Vdip Vup Trv dbd1 dbd2 Kqv Iqh1 Iql1 Vref0 Tp QMax QMin "
        "VMAX VMIN Kqp Kqi Kvp Kvi Tiq dPmax dPmin PMAX PMIN Imax Tpord"
    )
    locks: ClassVar = ("dPmax", "dPmin", "Vup")

    def _voltage(self, s: Signals) -> Scalar:
        return abs(s.remote_voltage if self.remote else s.voltage)

    def _support(self, v: Scalar, v0: Scalar) -> Scalar:
        short = dead_band(jnp.where(self.Vref0 == 0, v0, self.Vref0) - v, self.dbd1, self.dbd2)
        return clip(self.Kqv * short, self.Iql1, self.Iqh1)

    def rest(self, s: Signals) -> Start[dict[str, Scalar]]:
        v, power = self._voltage(s), s.voltage * s.injection.conj()
        current = s.iq_command - self._support(v, v)
        order = current * v if not self.QFLAG else power.imag if self.VFLAG else v
        return Start(
            {"iq": current, "vc": v},
            {"v0": v, "q_per_p": order / nonzero(power.real)},
            {"p_order": s.ip_command * v, "q_order": order},
            (Limit("a current", abs(Phasor(s.ip_command, s.iq_command)), None, "Imax"),),
        )

    def _reactive(self, b: Blocks, s: Signals, v: Scalar, most: Scalar, running: Scalar) -> Scalar:
        power = s.voltage * s.injection.conj()
        order = self.q_per_p * b.lag("power", power.real, self.Tp) if self.PFFLAG else s.q_order
        if not self.QFLAG:
            wanted = order / clip(v, _LEAST_VOLTAGE, None)
            return b.servo("iq", wanted, self.Tiq, (None, None), running=running)
        if self.VFLAG:
            short = b.limit("a reactive power", order, ("QMin", "QMax")) - power.imag
            vc = b.pi("vc", short, self.Kqp, self.Kqi * running, ("VMIN", "VMAX"))
        else:
            vc = b.limit("VC", order, ("VMIN", "VMAX"))
        return b.pi("iq", vc - v, self.Kvp, self.Kvi * running, (-most, most))

    def _room(self, used: Scalar) -> Scalar:
        """Return the other side of the circle, whose last 1e-3 pu is straight and not upright."""
        left = self.Imax**2 - used**2
        return left / jnp.sqrt(clip(left, 1e-6, None))

    def diagram(self, b: Blocks, s: Signals) -> Named:
        v, terminal = b.lag("measured", self._voltage(s), self.Trv), abs(s.voltage)
        running = switch(terminal - self.Vdip) * switch(self.Vup - terminal)
        power = b.servo("po", s.p_order, self.Tpord, ("dPmin", "dPmax"), ("PMIN", "PMAX"), running)
        charges = self.PMIN < 0
        ip = b.clip(power / clip(v, _LEAST_VOLTAGE, None), (-self.Imax * charges, self.Imax))
        most = choose(self.PQFLAG, lambda active: self._room(ip) if active else self.Imax)
        iq = self._reactive(b, s, v, most, running) + self._support(v, self.v0)
        iq = b.clip(iq, (-most, most))
        room = choose(self.PQFLAG, lambda active: jnp.inf if active else self._room(iq))
        return {"ip_command": b.clip(ip, (-room, room)), "iq_command": iq}
