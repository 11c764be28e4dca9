"""The general governor and turbine, which most gas turbines use."""

from collections.abc import Mapping
from typing import ClassVar

import jax.numpy as jnp

from .._blocks import Blocks
from .._choices import choice, choose
from .._diagram import AbstractDiagram
from .._model import Named, Signals, Start, limit, non_negative, positive, set_point, signed
from .._nonlinear import clip, dead_band, nonzero
from .._phasor import Scalar

_FAST = 10.0  # pu/s; a limit that may move at this rate crosses its range in 0.1 s.


class GGOV1(AbstractDiagram):
    r"""The general governor and turbine, with a load limiter and an acceleration limiter.

    The fuel order $f$ is the least of $f_n$, $f_t$ and $f_a$, clipped to `Vmin` and `Vmax`.
    With the speed deviation $w$, $P_f = P_e / (1 + s T_{pelec})$ and the droop signal $y$ that
    `Rselect` chooses:

    $$e = \mathrm{clip}(\mathrm{dead}(P_{ref} + m - w - R y)), \qquad
    \dot m = K_{imw} (P_{mwset} - P_f) [\pm 1.1 R],$$
    $$f_n = \left(K_{pgov} + \frac{s K_{dgov}}{1 + s T_{dgov}}\right) e + x_n, \qquad
    \dot x_n = \frac{K_{igov}}{K_{pgov}} (f - x_n),$$
    $$f_t = \min(1, K_{pload} (L_{dref} / K_{turb} + W_{fnl} - t_x) + x_t), \qquad
    \dot x_t = \frac{K_{iload}}{K_{pload}} (f - x_t),$$
    $$f_a = \frac{f}{1 + s h} + K_a h \left(A_{set} - \frac{s w}{1 + s T_a}\right).$$

    The valve follows $f$ with the lag `Tact`, at rates from `Rclose` to `Ropen`, and gives the fuel
    flow $W_f$:

    $$P_m = K_{turb} \frac{1 + s T_c}{1 + s T_b} (W_f - W_{fnl}) - \max(D_m, 0) w, \qquad
    t_x = \frac{1 + s T_{sa}}{(1 + s T_{sb})(1 + s T_{fload})} W_f (1 + w)^{\min(D_m, 0)}.$$

    A `Kpload` or `Ka` of zero switches that limiter off. There is no transport delay `Teng`. The
    load limit has no rate limits `Rup` and `Rdown`, so a `Step` in `Ldref` acts at once.

    Attributes:
        Rselect: The droop acts on $P_f$ (1), the valve (-1), $f$ (-2) or nothing (0).
        Flag: 1 makes the fuel flow proportional to speed.
        Trate: The base of the powers, MW; the machine's rating if zero.
        h: The time step of the program that the acceleration limiter was written for, s.
        ft_max: The upper limit of $f_t$, which is written as 1 above.
        p_ref: The power that $P_{ref}$ orders at nominal speed, on the machine's rating.
    """

    Rselect: int = choice(1, 0, -1, -2, alike=(1, 0, -1))
    Flag: int = choice(0, 1)
    R: Scalar = non_negative()
    Tpelec: Scalar = non_negative()
    maxerr: Scalar = limit()
    minerr: Scalar = limit()
    Kpgov: Scalar = positive()
    Kigov: Scalar = non_negative()
    Kdgov: Scalar = non_negative()
    Tdgov: Scalar = non_negative()
    Vmax: Scalar = limit()
    Vmin: Scalar = limit()
    Tact: Scalar = non_negative()
    Kturb: Scalar = positive()
    Wfnl: Scalar = signed()
    Tb: Scalar = non_negative()
    Tc: Scalar = non_negative()
    Tfload: Scalar = non_negative()
    Kpload: Scalar = non_negative()
    Kiload: Scalar = non_negative()
    Ldref: Scalar = signed()
    Dm: Scalar = signed()
    Ropen: Scalar = limit()
    Rclose: Scalar = limit()
    Kimw: Scalar = non_negative()
    Aset: Scalar = non_negative()
    Ka: Scalar = non_negative()
    Ta: Scalar = non_negative()
    Trate: Scalar = non_negative()
    db: Scalar = non_negative()
    Tsa: Scalar = non_negative()
    Tsb: Scalar = non_negative()
    h: Scalar = positive(default=0.005)
    ft_max: Scalar = limit(default=1.0)
    p_ref: Scalar = set_point()
    Pmwset: Scalar = set_point()

    slot: ClassVar = "governor"
    record: ClassVar = (
        "Rselect Flag R Tpelec maxerr minerr Kpgov Kigov Kdgov Tdgov Vmax Vmin Tact Kturb Wfnl Tb "
        "Tc Teng Tfload Kpload Kiload Ldref Dm Ropen Rclose Kimw Aset Ka Ta Trate db Tsa Tsb Rup "
        "Rdown"
    )
    unused: ClassVar = {"Rup": 99, "Rdown": -99}
    unsupported: ClassVar = {"with a transport delay": "Teng"}
    locks: ClassVar = ("Ropen", "Rclose", "maxerr minerr")
    evidence: ClassVar = (
        "Closed form: its transfer functions for each `Rselect`, and check values for the load and "
        "acceleration limiters."
    )

    @staticmethod
    def _departure(values: Mapping[str, float]) -> str | None:
        if values["Kpload"] > 0 and min(values["Rup"], -values["Rdown"]) < _FAST:
            return "rate limits Rup and Rdown on the load limit, which are ignored"
        return None

    def _base(self, s: Signals) -> Scalar:
        """Return the turbine's base power over the machine's."""
        return jnp.where(self.Trate > 0, self.Trate / s.rating, 1)

    def _heat(self, fuel: Scalar, s: Signals) -> Scalar:
        return fuel * clip(s.speed, 0.01, None) ** jnp.where(self.Dm < 0, self.Dm, 0)

    def rest(self, s: Signals) -> Start[dict[str, Scalar]]:
        w, base = s.speed - 1, self._base(s)
        electrical = (s.voltage * s.injection.conj()).real / base
        fuel = (s.mechanical_power / base + clip(self.Dm, 0, None) * w) / self.Kturb + self.Wfnl
        valve = choose(self.Flag, lambda driven: fuel / s.speed if driven else fuel)
        droop = w / nonzero(self.R)
        by_stroke = self.Kturb * (valve + droop - self.Wfnl)
        power = choose(self.Rselect, lambda fed: electrical + droop if fed == 1 else by_stroke)
        states: dict[str, Scalar] = dict.fromkeys(
            ("order", "last_order", "valve", "xn", "xt"), valve
        )
        states |= {"m": 0.0, "exhaust": self._heat(fuel, s)}
        return Start(states, {"p_ref": power * base, "Pmwset": electrical})

    def _speed_control(self, b: Blocks, s: Signals) -> Scalar:
        base = self._base(s)
        electrical = b.lag("electrical", (s.voltage * s.injection.conj()).real / base, self.Tpelec)
        m = b.state("m", (-1.1 * self.R, 1.1 * self.R))
        b.drive("m", self.Kimw * (self.Pmwset - electrical))

        def short(fed: int) -> Scalar:
            if fed >= 0:
                return self.p_ref / base - electrical if fed else 0.0
            stroke = b.state("valve" if fed == -1 else "order")
            return self.p_ref / (base * self.Kturb) + self.Wfnl - stroke

        error = dead_band(
            self.R * choose(self.Rselect, short) + m - (s.speed - 1), -self.db, self.db
        )
        error = b.limit("a speed error", error, ("minerr", "maxerr"))
        lead = b.derivative("derivative", error, self.Kdgov, self.Tdgov)
        return self.Kpgov * error + lead + b.state("xn")

    def _fuel_order(self, b: Blocks, s: Signals) -> Scalar:
        order, load = self._speed_control(b, s), self.Kturb * (b.state("exhaust") - self.Wfnl)
        b.require("a load", jnp.where(self.Kpload > 0, load, self.Ldref), (None, "Ldref"))
        by_load = self.Kpload * (self.Ldref - load) / self.Kturb + b.state("xt")
        order = b.clip(order, (None, jnp.where(self.Kpload > 0, by_load, jnp.inf)))
        spare = self.Aset - b.derivative("acceleration", s.speed - 1, 1.0, self.Ta)
        by_acceleration = b.state("last_order") + self.Ka * self.h * spare
        order = b.clip(order, (None, jnp.where(self.Ka > 0, by_acceleration, jnp.inf)))
        order = b.limit("a fuel order", order, (None, "ft_max"))
        order = b.limit("a fuel order", order, ("Vmin", "Vmax"))
        return choose(self.Rselect, lambda fed: b.lag("order", order, 0.0) if fed == -2 else order)

    def diagram(self, b: Blocks, s: Signals) -> Named:
        order = self._fuel_order(b, s)
        b.lag("last_order", order, self.h)
        b.drive("xn", self.Kigov / self.Kpgov * (order - b.state("xn")))
        b.drive("xt", self.Kiload / nonzero(self.Kpload) * (order - b.state("xt")))
        valve = b.servo("valve", order, self.Tact, ("Rclose", "Ropen"))
        fuel = choose(self.Flag, lambda driven: valve * s.speed if driven else valve)
        b.lag("exhaust", b.lead_lag("shield", self._heat(fuel, s), self.Tsa, self.Tsb), self.Tfload)
        power = b.lead_lag("turbine", self.Kturb * (fuel - self.Wfnl), self.Tc, self.Tb)
        damping = clip(self.Dm, 0, None) * (s.speed - 1)
        return {"mechanical_power": (power - damping) * self._base(s)}
