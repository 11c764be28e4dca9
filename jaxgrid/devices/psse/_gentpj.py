"""The machine whose saturation scales its reactances. Per unit on the rating, and seconds."""

from typing import Any, ClassVar

import jax.numpy as jnp

from ...common import is_known
from .._blocks import Blocks
from .._diagram import AbstractDiagram
from .._machines import to_machine
from .._model import Named, Signals, Start, non_negative, positive
from .._nonlinear import nonzero, saturation
from .._phasor import Phasor, Scalar


class GENTPJ1(AbstractDiagram):
    r"""WECC's type J machine, on a `PowerShaft`. GENTPF is the same with `Kis` zero.

    With $S$ taken at $|V + (r + j x_l) I| + K_{is} |I|$, $s_d = 1 + S$ and $s_q = 1 + S x_q / x_d$,
    the stator is $e''$ behind $r$ and the reactances $x_l + (x''_d - x_l) / s_d$ and likewise for
    $q$.

    $$I_{fd} = s_d \left(e'_q + (e'_q - e''_q) \frac{x_d - x'_d}{x'_d - x''_d}\right), \qquad
    T'_d \dot e'_q = E_{fd} - I_{fd},$$
    $$T'_q \dot e'_d = -s_q \left(e'_d + (e'_d - e''_d) \frac{x_q - x'_q}{x'_q - x''_q}\right),$$
    $$T''_d \dot e''_q = s_d (e'_q - e''_q) - (x'_d - x''_d) i_d, \qquad
    T''_q \dot e''_d = s_q (e'_d - e''_d) + (x'_q - x''_q) i_q.$$

    The torque is the air-gap power over the speed: $t_e = (P + r |I|^2) / \omega$. GENROU's has no
    such division, which damps that machine as if its $D$ were larger by $p_m$.

    The names are those of `RoundRotorMachine`. A `Tq1` of zero marks salient poles, whose $x'_q$ is
    $x_q$.
    """

    Td1: Scalar = non_negative()
    Td2: Scalar = non_negative()
    Tq1: Scalar = non_negative()
    Tq2: Scalar = non_negative()
    xd: Scalar = positive()
    xq: Scalar = positive()
    xd1: Scalar = positive()
    xq1: Scalar = non_negative()
    xd2: Scalar = positive()
    xq2: Scalar = positive()
    xl: Scalar = non_negative()
    s10: Scalar = non_negative()
    s12: Scalar = non_negative()
    Kis: Scalar = non_negative(default=0.0)
    r: Scalar = non_negative(default=0.0, kw_only=True)

    slot: ClassVar = "machine"
    record: ClassVar = "Td1 Td2 Tq1 Tq2 H D xd xq xd1 xq1 xd2 xq2 xl s10 s12 Kis"
    evidence: ClassVar = (
        "Closed form: its steady field voltage, on open circuit and at zero power factor, and its "
        "swing equation. It has also been compared with a PSS/E run of a fault in InterPSS's "
        "tests, which no test here repeats: the power agrees within 1.5e-4 pu of a 0.18 pu swing, "
        "and the angle within 3.4e-5 rad of 0.035 rad. That run's record was not available, so "
        "`Kis` was computed from its starting state, and the rest taken from another of those "
        "tests. Salient poles are not compared with anything."
    )

    def __check_init__(self) -> None:
        if not is_known(self):
            return
        if self.xd1 <= self.xd2 or (self.Tq1 > 0 and self.xq > self.xq1 <= self.xq2):
            raise ValueError("GENTPJ1 needs each transient reactance above its subtransient one.")

    def _xq1(self) -> Scalar:
        return jnp.where(self.Tq1 == 0, self.xq, self.xq1)

    def _saturation(self, v: Phasor, i: Phasor) -> Scalar:
        flux = abs(v + Phasor(self.r, self.xl) * i) + self.Kis * abs(i)
        return saturation(flux, self.s10, self.s12, False)

    def _scales(self, sat: Scalar) -> tuple[Scalar, Scalar, Scalar, Scalar]:
        """Return $s_d$, $s_q$ and the two reactances of the stator."""
        d, q = 1 + sat, 1 + sat * self.xq / self.xd
        return d, q, self.xl + (self.xd2 - self.xl) / d, self.xl + (self.xq2 - self.xl) / q

    def _terminal(
        self, x: Any, s: Signals, delta: Scalar, speed: Scalar = 1.0
    ) -> tuple[Phasor, dict[str, Any]]:
        """Return the current in the machine's frame, and the outputs. `speed` sets the torque."""
        sd, _, xd, xq = self._scales(x["sat"])
        drop, size = Phasor(x["ed2"], x["eq2"]) - s.voltage * to_machine(delta), self.r**2 + xd * xq
        i = Phasor(self.r * drop.real + xq * drop.imag, self.r * drop.imag - xd * drop.real) / size
        gain = (self.xd - self.xd1) / (self.xd1 - self.xd2)
        power = x["ed2"] * i.real + (x["eq2"] + (xq - xd) * i.real) * i.imag
        return i, {
            "injection": i * to_machine(delta).conj(),
            "electrical_torque": power / speed,
            "field_current": sd * (x["eq1"] + (x["eq1"] - x["eq2"]) * gain),
        }

    def rest(self, s: Signals) -> Start[dict[str, Scalar]]:
        sat = self._saturation(s.voltage, s.injection)
        sd, sq, xd, xq = self._scales(sat)
        delta = (
            s.voltage + Phasor(self.r, self.xl + (self.xq - self.xl) / sq) * s.injection
        ).angle()
        v, i = s.voltage * to_machine(delta), s.injection * to_machine(delta)
        ed, eq = v.real + self.r * i.real - xq * i.imag, v.imag + self.r * i.imag + xd * i.real
        state = {"sat": sat, "ed2": ed, "eq2": eq, "eq1": eq + (self.xd1 - self.xd2) * i.real / sd}
        state["ed1"] = ed - (self._xq1() - self.xq2) * i.imag / sq
        signals = self._terminal(state, s, delta, getattr(s, "frame_speed", 1.0))[1]
        return Start(
            state, {}, signals | {"rotor_angle": delta, "field_voltage": signals["field_current"]}
        )

    def outputs(self, x: Any, s: Signals) -> Named:
        return self._terminal(x._asdict(), s, s.rotor_angle, s.speed)[1]

    def diagram(self, b: Blocks, s: Signals) -> Named:
        x = {name: b.state(name) for name in ("eq1", "ed1", "eq2", "ed2", "sat")}
        (i, own), (sd, sq, _, _) = self._terminal(x, s, s.rotor_angle), self._scales(x["sat"])
        gap, lead = self._xq1() - self.xq2, x["ed1"] - x["ed2"]
        b.drive("eq1", s.field_voltage - own["field_current"], self.Td1)
        b.drive("ed1", -sq * (x["ed1"] + lead * (self.xq - self._xq1()) / nonzero(gap)), self.Tq1)
        b.drive("eq2", sd * (x["eq1"] - x["eq2"]) - (self.xd1 - self.xd2) * i.real, self.Td2)
        b.drive("ed2", sq * lead + gap * i.imag, self.Tq2)
        b.drive("sat", self._saturation(s.voltage, own["injection"]) - x["sat"], 0.0)
        return {}
