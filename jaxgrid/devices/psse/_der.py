"""WECC's model of many small inverters on a feeder. Per unit on the rating, and seconds."""

from typing import Any, ClassVar

import jax.numpy as jnp

from .._blocks import Blocks
from .._choices import choice, choose
from .._diagram import flag
from .._logic import TALLIES, below, latched, lowest, ramp
from .._model import Limit, Named, Signals, Start, limit, non_negative, positive, set_point, signed
from .._nonlinear import clip, dead_band, nonzero
from .._phasor import Phasor, Scalar
from ._converters import LEAST_VOLTAGE, AbstractFollowingConverter, ramp_limits, within_circle


class DERA1(AbstractFollowingConverter):
    r"""DER_A: a current source, of which a share trips on voltage or frequency. It is a whole unit.

    $$I_q^* = \frac{Q / V_m}{1 + s T_{iq}} + \mathrm{clip}(K_{qv} \mathrm{dead}(V_{ref0} - V_m),
    I_{ql}, I_{qh}), \qquad I_p^* = P_{ord} / V_m, \qquad V_m = \frac{V}{1 + s T_{rv}}.$$

    Both lie within the circle `Imax`, are multiplied by the share that is connected, and pass the
    lag `Tg`. A `Vref0` of zero or less is the starting voltage.

    Attributes:
        PfFlag: $Q$ is `q_ref` (0), or follows the power at the starting power factor (1).
        FreqFlag: $P_{ord}$ follows `p_ref` (0), or a PI control of it with the droops `Ddn` and
            `Dup` (1).
        PQFlag: The reactive (0) or the active (1) current has priority.
        GenFlag: With 1 it never absorbs active power.
        VtripFlag: With 1, the share falls from 1 at `vl1` to 0 at `vl0`. After `tvl1` below `vl1`
            only `Vrfrac` of what dropped returns, and after `tvl0` below `vl0` nothing does.
            Likewise above `vh1` and `vh0`.
        FtripFlag: With 1, the whole unit trips after `tfl` below `fl` or `tfh` above `fh`, Hz,
            unless the voltage is below `Vpr`.
    """

    PfFlag: int = choice(0, 1)
    FreqFlag: int = flag(0, 1)
    PQFlag: int = choice(0, 1)
    GenFlag: int = choice(0, 1)
    VtripFlag: int = flag(0, 1)
    FtripFlag: int = flag(0, 1)
    Trv: Scalar = non_negative()
    Trf: Scalar = positive()
    dbd1: Scalar = signed()
    dbd2: Scalar = signed()
    Kqv: Scalar = non_negative()
    Vref0: Scalar = signed()
    Tp: Scalar = non_negative()
    Tiq: Scalar = non_negative()
    Ddn: Scalar = signed()
    Dup: Scalar = signed()
    fdbd1: Scalar = signed()
    fdbd2: Scalar = signed()
    femax: Scalar = limit()
    femin: Scalar = limit()
    Pmax: Scalar = limit()
    Pmin: Scalar = limit()
    dPmax: Scalar = limit()
    dPmin: Scalar = limit()
    Tpord: Scalar = non_negative()
    Kpg: Scalar = non_negative()
    Kig: Scalar = non_negative()
    Imax: Scalar = positive()
    vl0: Scalar = signed()
    vl1: Scalar = signed()
    vh0: Scalar = signed()
    vh1: Scalar = signed()
    tvl0: Scalar = non_negative()
    tvl1: Scalar = non_negative()
    tvh0: Scalar = non_negative()
    tvh1: Scalar = non_negative()
    Vrfrac: Scalar = non_negative()
    fl: Scalar = signed()
    fh: Scalar = signed()
    tfl: Scalar = non_negative()
    tfh: Scalar = non_negative()
    Tg: Scalar = non_negative()
    rrpwr: Scalar = limit()
    Tv: Scalar = non_negative()
    Vpr: Scalar = signed()
    Iqh: Scalar = limit()
    Iql: Scalar = limit()
    v0: Scalar = set_point()
    p_ref: Scalar = set_point()
    q_ref: Scalar = set_point()
    p0: Scalar = set_point()

    slot: ClassVar = "generator"
    locks: ClassVar = ("rrpwr", "dPmax", "dPmin")
    tallies: ClassVar = TALLIES
    example: ClassVar = (
        "1 0 0 1 1 1 0.02 0.02 -99 99 0 0 0.02 0.02 20 0 -0.0006 0.0006 99 -99 1.1 0 99 -99 0.02 "
        "0.1 10 1.2 0.44 0.49 1.2 1.15 0.16 0.16 0.16 0.16 0.7 56.5 62 "
        "0.16 0.16 0.02 2 0.02 0.8 1 -1"
    )
    evidence: ClassVar = (
        "PSS/E trace: the bus voltage after a line trip, which is a mild disturbance and so a weak "
        "check. The share that trips on low voltage matches check values."
    )

    @property
    def rotating(self) -> tuple[str, ...]:
        return ("theta", "angle") if self.FreqFlag or self.FtripFlag else ("theta",)

    def _support(self, v: Scalar, v0: Scalar) -> Scalar:
        short = dead_band(jnp.where(self.Vref0 > 0, self.Vref0, v0) - v, self.dbd1, self.dbd2)
        return clip(self.Kqv * short, self.Iql, self.Iqh)

    def _droop(self, deviation: Scalar) -> Scalar:
        low = dead_band(-deviation, self.fdbd1, self.fdbd2)
        return jnp.where(low < 0, self.Ddn, self.Dup) * low

    def rest(self, s: Signals) -> Start[dict[str, Scalar]]:
        v, power = abs(s.voltage), s.voltage * s.injection.conj()
        p_ref = power.real - self.FreqFlag * self._droop(s.frame_speed - 1)
        q_ref = power.imag - v * self._support(v, v)
        state = {"theta": s.voltage.angle(), "p": power.real, "order": power.real}
        most = Limit("a current", abs(s.injection), None, "Imax")
        return Start(
            state, {"v0": v, "p_ref": p_ref, "q_ref": q_ref, "p0": power.real}, {}, (most,)
        )

    def outputs(self, x: Any, s: Signals) -> Named:
        return {"injection": Phasor(x.ip, -x.iq) * Phasor.unit(x.theta), "connected": x.share}

    def _rides(self, b: Blocks, side: str, v: Scalar, sense: int) -> Scalar:
        """Return the share that low or high voltage leaves connected."""
        (last, first), times = ([getattr(self, f"{x}{side}{k}") for k in "01"] for x in ("v", "tv"))
        share = ramp(b, sense * v, sense * last, sense * first)
        all_out = latched(b, f"v{side}0", below(b, sense * v, sense * last), times[0])
        some_out = latched(b, f"v{side}1", below(b, sense * v, sense * first), times[1])
        least = lowest(b, f"v{side}", 1 - some_out * (1 - share))
        return (1 - all_out) * clip(share, None, least + self.Vrfrac * (share - least))

    def _connected(self, b: Blocks, s: Signals, v: Scalar, deviation: Scalar) -> Scalar:
        share = self._rides(b, "l", v, 1) * self._rides(b, "h", v, -1) if self.VtripFlag else 1.0
        if self.FtripFlag:
            hertz, armed = (1 + deviation) * s.base_speed / (2 * jnp.pi), 1 - below(b, v, self.Vpr)
            share = share * (1 - latched(b, "fl", armed * below(b, hertz, self.fl), self.tfl))
            share = share * (1 - latched(b, "fh", armed * below(b, self.fh, hertz), self.tfh))
        return b.lag("share", share, self.Tv)

    def diagram(self, b: Blocks, s: Signals) -> Named:
        v, deviation = b.lag("measured", abs(s.voltage), self.Trv), 0.0
        if self.FreqFlag or self.FtripFlag:
            deviation = b.frequency("angle", s.voltage, self.Trf, s)
        ends, per = ("Pmin", "Pmax"), 1 / clip(v, LEAST_VOLTAGE, None)
        power, wanted = b.lag("power", b.state("order"), self.Tp), self.p_ref
        if self.FreqFlag:
            error = b.limit(
                "a power error", wanted - power + self._droop(deviation), ("femin", "femax")
            )
            wanted = b.pi("p", error, self.Kpg, self.Kig, ends)
        ip = per * b.servo("order", wanted, self.Tpord, ("dPmin", "dPmax"), ends)
        ip = choose(self.GenFlag, lambda generates: clip(ip, 0, None) if generates else ip)
        follows = jnp.where(self.p0 == 0, 1, power / nonzero(self.p0))
        q = self.q_ref * choose(self.PfFlag, lambda yes: follows if yes else 1.0)
        iq = b.lag("reactive", q * per, self.Tiq) + self._support(v, self.v0)
        ip, iq = within_circle(b, ip, iq, self.Imax, self.PQFlag)
        share = self._connected(b, s, v, deviation)
        b.servo("ip", share * ip, self.Tg, ramp_limits(self.rrpwr, ip))
        b.lag("iq", share * iq, self.Tg)
        self._follow(b, s)
        return {}
