"""Steam turbines with several stages, which give a shaft's `mechanical_power`.

$w$ is the speed less 1, and $[a, b]$ after a block marks non-windup limits. `p_ref` is the power
that the governor orders at nominal speed. Per unit on the machine's rating, and seconds.
"""

from typing import Any, ClassVar

import jax.numpy as jnp

from .._blocks import Blocks
from .._choices import choice, choose
from .._diagram import AbstractDiagram
from .._logic import QUICK, curve
from .._model import Named, Signals, Start, limit, non_negative, set_point, signed
from .._nonlinear import dead_band
from .._phasor import Scalar

_TYPE_1 = "JBUS M K T1 T2 T3 Uo Uc PMAX PMIN T4 K1 K2 T5 K3 K4 T6 K5 K6 T7 K7 K8"


class AbstractSteamTurbine(AbstractDiagram):
    """What `IEEEG1` and `WSIEG1` share."""

    K: Scalar = non_negative()
    T1: Scalar = non_negative()
    T2: Scalar = non_negative()
    T3: Scalar = non_negative()
    Uo: Scalar = limit()
    Uc: Scalar = limit()
    PMAX: Scalar = limit()
    PMIN: Scalar = limit()
    T4: Scalar = non_negative()
    K1: Scalar = signed()
    T5: Scalar = non_negative()
    K3: Scalar = signed()
    T6: Scalar = non_negative()
    K5: Scalar = signed()
    T7: Scalar = non_negative()
    K7: Scalar = signed()
    p_ref: Scalar = set_point()

    slot: ClassVar = "governor"
    unused: ClassVar = {"M": "0"}
    locks: ClassVar = ("Uo", "Uc")

    def _share(self) -> Scalar:
        return self.K1 + self.K3 + self.K5 + self.K7

    def _stages(self, b: Blocks, steam: Scalar) -> Named:
        stages, power = (
            ((self.T4, self.K1), (self.T5, self.K3), (self.T6, self.K5), (self.T7, self.K7)),
            0.0,
        )
        for number, (T, share) in enumerate(stages, 1):
            steam = b.lag(f"stage{number}", steam, T)
            power = power + share * steam
        return {"mechanical_power": power}


class IEEEG1(AbstractSteamTurbine):
    r"""The IEEE type 1 steam turbine, on one shaft.

    $$\dot g = \mathrm{clip}\left(\frac{1}{T_3} \left(P_0 - K \frac{1 + s T_2}{1 + s T_1} w -
    g\right), U_c, U_o\right) [P_{MIN}, P_{MAX}].$$

    The valve $g$ passes the lags $T_4$ to $T_7$ in turn, and $P_m$ is the sum of their outputs
    times $K_1$, $K_3$, $K_5$ and $K_7$. $P_0$ is `p_ref` over the sum of those four.
    """

    record: ClassVar = _TYPE_1
    unsupported: ClassVar = {"with a second machine": "JBUS"}
    evidence: ClassVar = (
        "ANDES trace: a fault and a load step that drive it into its limits. Its transfer function "
        "matches the closed form too."
    )

    def rest(self, s: Signals) -> Start[dict[str, Scalar]]:
        return Start({}, {"p_ref": s.mechanical_power + self._share() * self.K * (s.speed - 1)})

    def diagram(self, b: Blocks, s: Signals) -> Named:
        droop = self.K * b.lead_lag("lead", s.speed - 1, self.T2, self.T1)
        order = self.p_ref / self._share() - droop
        return self._stages(b, b.servo("valve", order, self.T3, ("Uc", "Uo"), ("PMIN", "PMAX")))


class WSIEG1(AbstractSteamTurbine):
    """`IEEEG1` with dead band `db1` on speed, and backlash `db2` and a curve after the valve.

    The curve runs through (`GV1`, `PGV1`) to (`GV5`, `PGV5`), and is flat beyond its ends. If all
    are zero there is no curve. `p_ref` is the valve's order times the sum of the four shares.

    Attributes:
        IBLOCK: With 1 a `PMIN` of zero is the starting valve position, `valve0`, with 2 a `PMAX` of
            zero is, and with 3 both are.
    """

    db1: Scalar = non_negative()
    db2: Scalar = non_negative()
    GV1: Scalar = signed()
    PGV1: Scalar = signed()
    GV2: Scalar = signed()
    PGV2: Scalar = signed()
    GV3: Scalar = signed()
    PGV3: Scalar = signed()
    GV4: Scalar = signed()
    PGV4: Scalar = signed()
    GV5: Scalar = signed()
    PGV5: Scalar = signed()
    IBLOCK: int = choice(0, 1, 2, 3)
    valve0: Scalar = set_point()

    record: ClassVar = f"{_TYPE_1} db1 err db2 GV1 PGV1 GV2 PGV2 GV3 PGV3 GV4 PGV4 GV5 PGV5 IBLOCK"
    unsupported: ClassVar = {"with a second machine": "JBUS", "with hysteresis": "err"}
    evidence: ClassVar = (
        "Closed form: its transfer function, and check values for the dead band, the backlash and "
        "a blocked valve."
    )

    def _curve(self, u: Scalar, names: tuple[str, str]) -> Scalar:
        points: Any = [[getattr(self, f"{name}{k}") for name in names] for k in range(1, 6)]
        return jnp.where(self.GV2 > self.GV1, curve(u, points), u)

    def _droop(self, s: Signals) -> Scalar:
        return self.K * dead_band(s.speed - 1, -self.db1, self.db1)

    def rest(self, s: Signals) -> Start[dict[str, Scalar]]:
        valve = self._curve(s.mechanical_power / self._share(), ("PGV", "GV"))
        p_ref = self._share() * (valve + self._droop(s))
        return Start({"play": valve}, {"p_ref": p_ref, "valve0": valve})

    def _end(self, b: Blocks, name: str, bit: int, side: int) -> Scalar:
        blocked = choose(self.IBLOCK, lambda x: bool(x & bit)) & (getattr(self, name) == 0)
        b.require(
            "VALVE", jnp.where(blocked, 0, self.valve0), (name, None) if side < 0 else (None, name)
        )
        return jnp.where(blocked, self.valve0 + side * 1e-6, getattr(self, name))

    def diagram(self, b: Blocks, s: Signals) -> Named:
        order = self.p_ref / self._share() - b.lead_lag("lead", self._droop(s), self.T2, self.T1)
        ends = self._end(b, "PMIN", 1, -1), self._end(b, "PMAX", 2, 1)
        valve, play = b.servo("valve", order, self.T3, ("Uc", "Uo"), ends), b.state("play")
        reach = jnp.where(self.db2 > 0, self.db2, jnp.inf)
        slack = b.clip(valve - play, (-reach, reach))
        b.drive("play", valve - play - jnp.where(self.db2 > 0, slack, 0), QUICK * (self.db2 > 0))
        return self._stages(b, self._curve(play, ("GV", "PGV")))


class IEESGO(AbstractDiagram):
    r"""The IEEE standard steam turbine of 1973.

    $$a = \frac{1}{1 + s T_4} \mathrm{clip}\left(p_{ref} -
    \frac{K_1 (1 + s T_2)}{(1 + s T_1)(1 + s T_3)} w, P_{MIN}, P_{MAX}\right), \qquad
    b = \frac{K_2 a}{1 + s T_5},$$
    $$P_m = (1 - K_2) a + (1 - K_3) b + \frac{K_3 b}{1 + s T_6}.$$
    """

    T1: Scalar = non_negative()
    T2: Scalar = non_negative()
    T3: Scalar = non_negative()
    T4: Scalar = non_negative()
    T5: Scalar = non_negative()
    T6: Scalar = non_negative()
    K1: Scalar = non_negative()
    K2: Scalar = signed()
    K3: Scalar = signed()
    PMAX: Scalar = limit()
    PMIN: Scalar = limit()
    p_ref: Scalar = set_point()

    slot: ClassVar = "governor"
    evidence: ClassVar = (
        "Closed form: its transfer function. Its limits are not compared with anything."
    )

    def rest(self, s: Signals) -> Start[dict[str, Scalar]]:
        return Start({}, {"p_ref": s.mechanical_power + self.K1 * (s.speed - 1)})

    def diagram(self, b: Blocks, s: Signals) -> Named:
        droop = b.lead_lag("lead", b.lag("lag", self.K1 * (s.speed - 1), self.T1), self.T2, self.T3)
        first = b.lag("stage1", b.limit("VALVE", self.p_ref - droop, ("PMIN", "PMAX")), self.T4)
        second = b.lag("stage2", self.K2 * first, self.T5)
        third = b.lag("stage3", self.K3 * second, self.T6)
        return {"mechanical_power": (1 - self.K2) * first + (1 - self.K3) * second + third}
