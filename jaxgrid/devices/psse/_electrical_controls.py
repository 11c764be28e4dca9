"""WECC's generic electrical controls. Per unit on the rating, and seconds.

$[a, b]$ after a block marks non-windup limits, and a positive $I_q$ supplies reactive power.
"""

from typing import ClassVar

import jax.numpy as jnp

from .._blocks import Blocks
from .._choices import choice, choose
from .._diagram import AbstractDiagram, flag
from .._logic import QUICK, below, curve, ramp, since
from .._model import Limit, Named, Signals, Start, limit, non_negative, positive, set_point, signed
from .._nonlinear import clip, dead_band, nonzero, switch
from .._phasor import Phasor, Scalar
from ._converters import LEAST_VOLTAGE, room

_REACTIVE = "Tp QMax QMin VMAX VMIN Kqp Kqi Kvp Kvi"
_ACTIVE = "Tiq dPmax dPmin PMAX PMIN Imax Tpord"
_DIP = "Vdip Vup Trv dbd1 dbd2 Kqv Iqh1 Iql1 Vref0"
_TABLES = " ".join(f"V{x}{k} I{x}{k}" for x in "qp" for k in range(1, 5))


class AbstractElectricalControl(AbstractDiagram):
    """What REECA1, REECB1 and REECC1 share. `REECB1` gives the equations."""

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
    locks: ClassVar = ("dPmax", "dPmin", "Vup")

    def _voltage(self, s: Signals) -> Scalar:
        return abs(s.remote_voltage if self.remote else s.voltage)

    def _support(self, v: Scalar, v0: Scalar) -> Scalar:
        short = dead_band(jnp.where(self.Vref0 == 0, v0, self.Vref0) - v, self.dbd1, self.dbd2)
        return clip(self.Kqv * short, self.Iql1, self.Iqh1)

    def _rest(self, s: Signals, support: Scalar, bias: Scalar = 0.0) -> Start[dict[str, Scalar]]:
        v, power = self._voltage(s), s.voltage * s.injection.conj()
        current = s.iq_command - support
        order = current * v if not self.QFLAG else power.imag if self.VFLAG else v - bias
        return Start(
            {"iq": current, "vc": v},
            {"v0": v, "q_per_p": order / nonzero(power.real)},
            {"p_order": s.ip_command * v, "q_order": order},
            (Limit("a current", abs(Phasor(s.ip_command, s.iq_command)), None, "Imax"),),
        )

    def rest(self, s: Signals) -> Start[dict[str, Scalar]]:
        return self._rest(s, self._support(self._voltage(s), self._voltage(s)))

    def _biased(self, order: Scalar) -> Scalar:
        return order

    def _reactive(self, b: Blocks, s: Signals, v: Scalar, most: Scalar, running: Scalar) -> Scalar:
        power = s.voltage * s.injection.conj()
        order = self.q_per_p * b.lag("power", power.real, self.Tp) if self.PFFLAG else s.q_order
        if not self.QFLAG:
            wanted = order / clip(v, LEAST_VOLTAGE, None)
            return b.servo("iq", wanted, self.Tiq, (None, None), running=running)
        if self.VFLAG:
            short = b.limit("a reactive power", order, ("QMin", "QMax")) - power.imag
            vc = b.pi("vc", short, self.Kqp, self.Kqi * running, ("VMIN", "VMAX"))
        else:
            vc = b.limit("VC", self._biased(order), ("VMIN", "VMAX"))
        return b.pi("iq", vc - v, self.Kvp, self.Kvi * running, (-most, most))

    def _measured(self, b: Blocks, s: Signals, order: Scalar) -> tuple[Scalar, Scalar, Scalar]:
        """Return the filtered voltage, 1 unless it is in a dip, and the ordered power."""
        v, terminal = b.lag("measured", self._voltage(s), self.Trv), abs(s.voltage)
        running = switch(terminal - self.Vdip) * switch(self.Vup - terminal)
        power = b.servo("po", order, self.Tpord, ("dPmin", "dPmax"), ("PMIN", "PMAX"), running)
        return v, running, power


class REECB1(AbstractElectricalControl):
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

    record: ClassVar = f"bus PFFLAG VFLAG QFLAG PQFLAG {_DIP} {_REACTIVE} {_ACTIVE}"
    example: ClassVar = (
        "0 0 1 0 0 0.9 1.1 0.02 -0.1 0.1 2 1.1 -1.1 0 0.05 0.44 -0.44 1.1 "
        "0.9 0 0.1 0 40 0.02 99 -99 "
        "1 0 1.2 0.02"
    )
    evidence: ClassVar = (
        "PSS/E trace: near 1 pu voltage only. Its transfer functions, and its current limit in a "
        "voltage dip, match their closed forms."
    )

    def diagram(self, b: Blocks, s: Signals) -> Named:
        v, running, power = self._measured(b, s, s.p_order)
        charges = self.PMIN < 0
        ip = b.clip(power / clip(v, LEAST_VOLTAGE, None), (-self.Imax * charges, self.Imax))
        most = choose(self.PQFLAG, lambda active: room(self.Imax, ip) if active else self.Imax)
        iq = self._reactive(b, s, v, most, running) + self._support(v, self.v0)
        iq = b.clip(iq, (-most, most))
        left = choose(self.PQFLAG, lambda active: jnp.inf if active else room(self.Imax, iq))
        return {"ip_command": b.clip(ip, (-left, left)), "iq_command": iq}


class AbstractTabledControl(AbstractElectricalControl):
    """Its currents are limited by two tables of the filtered voltage too.

    The reactive limit interpolates the points (`Vq1`, `Iq1`) to (`Vq4`, `Iq4`), and the active one
    (`Vp1`, `Ip1`) to (`Vp4`, `Ip4`). A table ends before the first point whose voltage does not
    rise. A table of zeros sets no limit.
    """

    Vq1: Scalar = signed(kw_only=True)
    Iq1: Scalar = signed(kw_only=True)
    Vq2: Scalar = signed(kw_only=True)
    Iq2: Scalar = signed(kw_only=True)
    Vq3: Scalar = signed(kw_only=True)
    Iq3: Scalar = signed(kw_only=True)
    Vq4: Scalar = signed(kw_only=True)
    Iq4: Scalar = signed(kw_only=True)
    Vp1: Scalar = signed(kw_only=True)
    Ip1: Scalar = signed(kw_only=True)
    Vp2: Scalar = signed(kw_only=True)
    Ip2: Scalar = signed(kw_only=True)
    Vp3: Scalar = signed(kw_only=True)
    Ip3: Scalar = signed(kw_only=True)
    Vp4: Scalar = signed(kw_only=True)
    Ip4: Scalar = signed(kw_only=True)

    def _ceiling(self, v: Scalar, axis: str) -> Scalar:
        points = [tuple(getattr(self, f"{x}{axis}{k}") for x in "VI") for k in range(1, 5)]
        blank = sum(jnp.abs(x) for point in points for x in point) == 0
        return jnp.where(blank, self.Imax, clip(curve(v, points), 0, self.Imax))

    def _currents(
        self, b: Blocks, s: Signals, v: Scalar, ip: Scalar, running: Scalar, injected: Scalar
    ) -> tuple[Scalar, Scalar]:
        """Return the reactive command, and the limit of the active one."""
        p, q = self._ceiling(v, "p"), self._ceiling(v, "q")
        used = clip(ip, -p, p)
        q = choose(
            self.PQFLAG, lambda active: clip(q, None, room(self.Imax, used)) if active else q
        )
        iq = b.clip(self._reactive(b, s, v, q, running) + injected, (-q, q))
        return iq, choose(
            self.PQFLAG, lambda active: p if active else clip(p, None, room(self.Imax, iq))
        )


class REECA1(AbstractTabledControl):
    """The electrical control of a wind or a solar plant. It differs from `REECB1` in these ways:

    - The `Kqv` term acts only in a dip. For `abs(Thld)` seconds after one, the term is `Iqfrz` if
      `Thld` is positive, and keeps acting if it is negative.
    - For `Thld2` seconds after a dip, the active current keeps the limit that it had in the dip.
    - The currents are limited by the tables of `AbstractTabledControl`.
    - With `VFLAG` 0 and `QFLAG` 1, `Vbias` is added to the order. With `PFFLAG` 1 too, the bias
      is computed from the power flow.

    Attributes:
        PFLAG: With 1, the order of active power is multiplied by a wind generator's speed.
    """

    PFLAG: int = choice(0, 1, kw_only=True)
    Iqfrz: Scalar = signed(kw_only=True)
    Thld: Scalar = signed(kw_only=True)
    Thld2: Scalar = non_negative(kw_only=True)
    Vbias: Scalar = signed(kw_only=True)
    bias: Scalar = set_point()

    record: ClassVar = (
        f"bus PFFLAG VFLAG QFLAG PFLAG PQFLAG {_DIP} Iqfrz Thld Thld2 {_REACTIVE} Vbias {_ACTIVE} "
        + _TABLES
    )
    example: ClassVar = (
        "0 0 1 0 0 0 0.9 1.1 0.02 -0.1 0.1 2 1.1 -1.1 0 0 0 0 0.05 0.44 -0.44 1.1 0.9 0 0.1 0 40 0 "
        "0.02 99 -99 1 0 1.2 0.02" + " 0" * 16
    )
    tallies: ClassVar = ("*_timer", "kept")
    internal: ClassVar = ("running", "ordered_power")
    _drives_turbine: ClassVar = True
    evidence: ClassVar = (
        "Closed form: its transfer functions, and check values for its currents in a voltage dip "
        "and after one. It has also been compared with a dip to 0.77 pu in three PSS/E runs in "
        "InterPSS's tests, which no test here repeats: the voltage agrees within 2.2e-3 pu of a "
        "0.29 pu swing, and the reactive power within 0.014 pu of 0.33 pu. Most of that is the "
        "1 to 1.5 ms by which PSS/E switches later. Those runs have `VFLAG` 1, either `QFLAG` and "
        "the other flags at 0. They reach `VMIN`, the reactive table and `Imax`, and one goes on "
        "through a positive `Thld`. No current reaches the limit that `Thld2` holds."
    )

    def rest(self, s: Signals) -> Start[dict[str, Scalar]]:
        reactive = (s.voltage * s.injection.conj()).imag
        bias = self._voltage(s) - reactive if self.PFFLAG else self.Vbias
        state, set_points, signals, limits = self._rest(s, 0.0, bias)
        turbine = {"power_order": signals["p_order"], "ordered_power": signals["p_order"]}
        turbine |= {"generator_speed": 1.0, "speed_exponent": choose(self.PFLAG, float)}
        return Start(state, {**set_points, "bias": bias}, {**signals, **turbine}, limits)

    def _biased(self, order: Scalar) -> Scalar:
        return order + self.bias

    def diagram(self, b: Blocks, s: Signals) -> Named:
        speed = choose(self.PFLAG, lambda yes: s.generator_speed if yes else 1.0)
        v, running, power = self._measured(b, s, s.power_order * speed)
        dip = ramp(b, running, 1.0, 0.0)
        after = since(b, "dip", dip, jnp.maximum(jnp.abs(self.Thld), self.Thld2))

        def holding(seconds: Scalar) -> Scalar:
            return running * ramp(b, after, seconds, seconds - QUICK) * (seconds > 0)

        support = self._support(v, self.v0)
        lasting = jnp.where(self.Thld > 0, self.Iqfrz, support) * holding(jnp.abs(self.Thld))
        ip = power / clip(v, LEAST_VOLTAGE, None)
        iq, most = self._currents(b, s, v, ip, running, dip * support + lasting)
        b._settle("kept", most)
        b.drive("kept", dip * (most - b.state("kept")), QUICK)
        most = most + holding(self.Thld2) * (b.state("kept") - most)
        commands = {"ip_command": b.clip(ip, (-most * (self.PMIN < 0), most)), "iq_command": iq}
        return commands | {"running": running, "ordered_power": power}


class REECC1(AbstractTabledControl):
    r"""The electrical control of a battery: `REECB1` with the tables of `AbstractTabledControl`.

    Its state of charge `soc` starts at `SOCini`, and falls at $P / T$. The battery does not
    discharge below `SOCmin` or charge above `SOCmax`.
    """

    T: Scalar = positive(kw_only=True)
    SOCini: Scalar = non_negative(kw_only=True)
    SOCmax: Scalar = signed(kw_only=True)
    SOCmin: Scalar = signed(kw_only=True)

    record: ClassVar = f"{REECB1.record} {_TABLES} T SOCini SOCmax SOCmin"
    example: ClassVar = (
        "0 0 1 0 0 0.9 1.1 0.02 -0.1 0.1 2 1.1 -1.1 0 0.05 0.75 -0.75 1.1 "
        "0.9 0 0.1 0 40 0.02 99 -99 "
        "1 -1 1.2 0.02" + " 0" * 16 + " 14400 0.5 0.9 0.1"
    )
    tallies: ClassVar = ("soc",)
    evidence: ClassVar = (
        "Closed form: a transfer function of its voltage control, and check values for a full and "
        "an empty battery. It has also been compared with a PSS/E run of a sag to 0.89 pu in "
        "InterPSS's tests, which no test here repeats: both commands and the state of charge agree "
        "within 1% of their swings. That run has every flag at 1, and a converter whose reactive "
        "current cannot rise. It does not charge, enter a dip or reach a limit."
    )

    def diagram(self, b: Blocks, s: Signals) -> Named:
        v, running, power = self._measured(b, s, s.p_order)
        ip = power / clip(v, LEAST_VOLTAGE, None)
        iq, most = self._currents(b, s, v, ip, running, self._support(v, self.v0))
        b._settle("soc", self.SOCini)
        soc = b.state("soc")
        b.drive("soc", -(s.voltage * s.injection.conj()).real / self.T)
        ends = -most * below(b, soc, self.SOCmax), most * below(b, self.SOCmin, soc)
        return {"ip_command": b.clip(ip, ends), "iq_command": iq}
