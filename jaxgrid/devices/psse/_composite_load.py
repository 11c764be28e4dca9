"""WECC's composite load: a feeder with four kinds of motor, electronics and a static part."""

from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp

from .._blocks import Blocks
from .._diagram import flag
from .._logic import below, elapsed, lowest, ramp
from .._model import Named, Signals, Start, non_negative, positive, set_point, signed
from .._nonlinear import clip, nonzero
from .._phasor import Phasor, Scalar
from . import _air_conditioner
from ._air_conditioner import AbstractAirConditioner
from ._composite_motor import Motor
from ._motors import phasor_state
from ._static_loads import drawn_power, polynomial

_LETTERS = "ABC"
_LOWEST_END = 0.95  # pu; the feeder is shortened until its end starts at this voltage.
_BALANCING = 6  # Rounds in which the compensation is shared between the feeder's two ends.
_RECORD = " ".join(
    [
        "MVA Bss Rfdr Xfdr Fb Xxf Tfixhs Tfixls LTC Tmin Tmax step Vmin Vmax TD TC Rcmp Xcmp",
        "FmA FmB FmC FmD Fel PFel Vd1 Vd2 PFs P1e P1c P2e P2c Pfrq Q1e Q1c Q2e Q2c Qfrq",
        *(f"{name}_{x}" for x in _LETTERS for name in ("type", *Motor._fields[:-2])),
        _air_conditioner.RECORD,
    ]
)
_EXAMPLE = " ".join(
    [
        "-0.8 0 0.04 0.04 0 0.08 1 1 0 0.9 1.1 0.00625 1.025 1.04 30 5 0 0",
        "0.15 0.12 0.05 0.2 0.15 1 0.7 0.5 0.95 2 0.4 1 0.6 0 2 1 1 0 -1",
        "3 0.75 0.04 1.8 0.12 0.104 0.095 0.0021 0.1 0 0.65 0.1 0.2 0.1 "
        "9999 0.5 0.02 0.75 0.65 0.1",
        "3 0.75 0.03 1.8 0.19 0.14 0.2 0.0026 0.5 2 0.55 0.02 0.3 0.65 0.05 0.5 0.025 0.3 0.6 0.05",
        "3 0.75 0.03 1.8 0.19 0.14 0.2 0.0026 0.1 2 0.58 0.03 0.2 0.68 0.05 0.53 0.03 0.3 0.62 0.1",
        _air_conditioner.EXAMPLE,
    ]
)


def _with_motors(base: type) -> Any:
    """Return a subclass with the fields of each motor, under its letter."""
    kinds: dict[str, Any] = dict.fromkeys(Motor._fields, non_negative)
    kinds |= dict.fromkeys(("LF", "X", "X1", "X2", "T1", "H"), positive)
    kinds |= {"size": set_point, "torque": set_point, "type": lambda: flag(3)}
    fields = {f"{name}_{x}": kind() for x in _LETTERS for name, kind in kinds.items()}
    body = {"__annotations__": dict.fromkeys(fields, Scalar), "__module__": __name__, **fields}
    return type(base)("AbstractMotors", (base,), body)


AbstractMotors = _with_motors(AbstractAirConditioner)


def _per_active(factor: Scalar) -> Scalar:
    """Return the reactive power for each unit of active power. A negative factor leads."""
    return jnp.sign(factor) * jnp.sqrt(clip(1 / nonzero(factor) ** 2 - 1, 1e-30, None))


class _Feeder(NamedTuple):
    """The start: the feeder's share that is used, its end's voltage, and what arrives there."""

    length: Scalar
    voltage: Phasor
    power: Phasor


class AbstractCompositeLoad(AbstractMotors):
    r"""WECC's composite load: motors, electronics and a static load at the end of a feeder.

    From the bus, the power passes the reactance `Xxf`, a tap changer, the shunt `Bss` and the
    feeder `Rfdr + j Xfdr`. Those values are per unit on `MVA`.

    The tap starts where it puts the low side in the middle of `Vmin` and `Vmax`. The feeder is
    shortened if its end would start below 0.95 pu. Shunts balance the reactive power, with the
    share `Fb` at the low side. The parts share the active power that arrives.

    - **Motors A, B and C** have the shares `FmA` to `FmC`, and their values end in their letter:
      `X1_A` is $X'$ and `T2_A` is $T''$. The load's torque is $T_0 \omega^{etrq}$. The share `Ftr1`
      trips after `Ttr1` below `Vtr1`, and returns after `Trc1` above `Vrc1`, once. `Ftr2` is
      a second such share.

    $$T' \dot E' = -E' + j (X - X') I - j \omega_b s T' E', \qquad I = (V - E'') / (R_a + j X''),$$
    $$\dot E'' = \dot E' + (E' - E'' + j (X' - X'') I) / T'' + j \omega_b s (E' - E'').$$

    - **Motor D,** with the share `FmD`, is an `AbstractAirConditioner`.
    - **Electronics** draw constant power. They drop out from `Vd1` down to `Vd2`, and the share
      `Frcel` of those returns.
    - **The static part** takes the rest, as `IEELBL` with the shares `P1c`, `P2c` and a constant
      one.

    Its outputs are `end_voltage`, and the shares of motor D that are `stalled` and `connected`.

    Attributes:
        MVA: The base. If negative, the base is the load's MW over `-MVA`. Zero counts as -0.8.
        LTC: With 1 the tap moves in a run, from `TD` after the voltage leaves its band. It moves
            steadily, by one `step` in each `TC`, and not in jumps.
    """

    MVA: Scalar = signed()
    Bss: Scalar = signed()
    Rfdr: Scalar = non_negative()
    Xfdr: Scalar = non_negative()
    Fb: Scalar = non_negative()
    Xxf: Scalar = non_negative()
    Tfixhs: Scalar = positive()
    Tfixls: Scalar = positive()
    LTC: int = flag(-1, 0, 1)
    Tmin: Scalar = positive()
    Tmax: Scalar = positive()
    step: Scalar = non_negative()
    Vmin: Scalar = signed()
    Vmax: Scalar = signed()
    TD: Scalar = non_negative()
    TC: Scalar = non_negative()
    Rcmp: Scalar = signed()
    Xcmp: Scalar = signed()
    FmA: Scalar = non_negative()
    FmB: Scalar = non_negative()
    FmC: Scalar = non_negative()
    FmD: Scalar = non_negative()
    Fel: Scalar = non_negative()
    PFel: Scalar = signed()
    Vd1: Scalar = signed()
    Vd2: Scalar = signed()
    PFs: Scalar = signed()
    P1e: Scalar = signed()
    P1c: Scalar = signed()
    P2e: Scalar = signed()
    P2c: Scalar = signed()
    Pfrq: Scalar = signed()
    Q1e: Scalar = signed()
    Q1c: Scalar = signed()
    Q2e: Scalar = signed()
    Q2c: Scalar = signed()
    Qfrq: Scalar = signed()
    base: Scalar = set_point()
    tap0: Scalar = set_point()
    length: Scalar = set_point()
    b_low: Scalar = set_point()
    b_end: Scalar = set_point()
    p_electronic: Scalar = set_point()
    p_static: Scalar = set_point()

    rotating: ClassVar = ("angle", *(f"{e}_{x}" for x in _LETTERS for e in ("e1", "e2")))
    tallies: ClassVar = (*AbstractAirConditioner.tallies, "tap*")

    def _recovering(self) -> Scalar:
        return getattr(self, "Frcel", 1.0)

    def _ratio(self, tap: Scalar) -> Scalar:
        return tap * self.Tfixls / self.Tfixhs

    def _feeder(self, low: Phasor, current: Phasor, base: Scalar) -> _Feeder:
        drop = current * Phasor(self.Rfdr, self.Xfdr) / base
        short = abs(low - drop) < _LOWEST_END
        along, square = (low * drop.conj()).real, jnp.where(short, abs(drop) ** 2, 1) + 1e-30
        reach = along**2 - square * (abs(low) ** 2 - _LOWEST_END**2)
        length = (along - jnp.sqrt(jnp.where(short, clip(reach, 1e-30, None), 1))) / square
        length = jnp.where(short, clip(length, 0, 1), 1)
        return _Feeder(length, low - drop * length, (low - drop * length) * current.conj())

    def _parts(self, s: Signals, end: _Feeder) -> tuple[dict[str, Any], dict[str, Scalar], Scalar]:
        """Return the parts' states and set-points, and their reactive power."""
        shares = [self.FmA, self.FmB, self.FmC, self.FmD, self.Fel]
        each = clip(end.power.real, 0, None) / clip(sum(shares), 1, None)
        found = {"size": self.FmD * each / self._loading(), "p_electronic": self.Fel * each}
        found["p_static"], state = end.power.real - each * sum(shares), {}
        q = found["size"] * self._starting_power().imag
        q += found["p_electronic"] * _per_active(self.PFel) + found["p_static"] * _per_active(
            self.PFs
        )
        for letter, share in zip(_LETTERS, shares, strict=False):
            motor = Motor.of(self, letter)
            own, torque, reactive = motor.start(end.voltage, s.frame_speed, s.base_speed)
            state |= {f"{name}_{letter}": x for name, x in own.items()}
            found |= {f"size_{letter}": share * each / motor.LF, f"torque_{letter}": torque}
            q += share * each * reactive
        return state, found, q

    def rest(self, s: Signals) -> Start[dict[str, Any]]:
        power = drawn_power(s)
        own = clip(jnp.where(power.real > 0, power.real, abs(power)), 1e-6, None)
        loading = jnp.where(self.MVA < 0, -self.MVA, 0.8)
        base = jnp.where(self.MVA > 0, self.MVA / s.rating, own / loading)
        behind = s.voltage + s.injection.j * (self.Xxf * self.Tfixhs**2 / base)
        exact = (self.Vmin + self.Vmax) / (2 * abs(behind) * self._ratio(1.0))
        stepped = 1 + self.step * jnp.round((exact - 1) / nonzero(self.step))
        tap = clip(jnp.where(self.step > 0, stepped, exact), self.Tmin, self.Tmax)
        low, current = behind * self._ratio(tap), -s.injection / self._ratio(tap)

        def balance(added: Scalar, _: None) -> tuple[Scalar, Any]:
            b_low = self.Bss * base + self.Fb * added
            end = self._feeder(low, current - low.j * b_low, base)
            state, found, q = self._parts(s, end)
            b_end, v = (q - end.power.imag) / abs(end.voltage) ** 2, abs(end.voltage)
            found |= {"b_low": b_low, "b_end": b_end, "length": end.length, "v0": v}
            return b_end + self.Fb * added, (state | {"v": v}, found)

        rounds = jax.lax.scan(balance, jnp.zeros(()), length=_BALANCING)[1]
        state, found = jax.tree.map(lambda x: x[-1], rounds)
        return Start(
            state | {"tap": tap}, found | {"base": base, "tap0": tap, "slip0": s.frame_speed - 1}
        )

    def _static(self, b: Blocks, v: Scalar, slip: Scalar) -> Phasor:
        """Return the admittance of the electronics and of the static part."""
        on = ramp(b, v, self.Vd2, self.Vd1)
        least = lowest(b, "electronics", on)
        on = clip(on, None, least + self._recovering() * (on - least))
        on = on / clip(ramp(b, self.v0, self.Vd2, self.Vd1), 1e-3, None)
        y = Phasor(1.0, -_per_active(self.PFel)) * (
            on * self.p_electronic / clip(v, 0.05, None) ** 2
        )
        shares = []
        for x in "PQ":
            terms = [(getattr(self, f"{x}{k}c"), getattr(self, f"{x}{k}e")) for k in "12"]
            terms.append((1 - terms[0][0] - terms[1][0], 0.0))
            felt = 1 + getattr(self, f"{x}frq") * (slip - self.slip0)
            shares.append(polynomial(v, self.v0, terms, 0.7) * felt)
        return y + Phasor(shares[0], -_per_active(self.PFs) * shares[1]) * (
            self.p_static / self.v0**2
        )

    def _move_tap(self, b: Blocks, low: Phasor, current: Phasor) -> None:
        v = abs(low - current * Phasor(self.Rcmp, self.Xcmp) / self.base)
        up, down = below(b, v, self.Vmin), below(b, self.Vmax, v)
        due = ramp(b, elapsed(b, "tap", up + down), self.TD, self.TD + 0.01)
        b.drive("tap", due * (up - down) * self.step / clip(self.TC, 0.01, None))

    def diagram(self, b: Blocks, s: Signals) -> Named:
        v, slip = b.state("v"), self._deviation(b, s)
        y, shares = self._air_conditioners(b, v, slip)
        y, source = y + self._static(b, v, slip) + Phasor(0.0, self.b_end), Phasor(0.0, 0.0)
        motors = {letter: Motor.of(self, letter) for letter in _LETTERS}
        for letter, motor in motors.items():
            own = motor.admittance * (motor.size * motor.connected(b, letter, v))
            y, source = y + own, source + own * phasor_state(b, f"e2_{letter}")

        # The parts draw `y V - source`, so the ladder back to the bus is linear in their voltage.
        ratio = self._ratio(b.state("tap", ("Tmin", "Tmax")) if self.LTC == 1 else self.tap0)
        z = Phasor(self.Rfdr, self.Xfdr) * (self.length / self.base)
        x = self.Xxf * (self.Tfixhs * ratio) ** 2 / self.base
        through = Phasor(1 - x * self.b_low, 0.0)
        series = through * z + Phasor(0.0, x)
        end = (s.voltage * ratio + series * source) / (through + series * y)
        current = y * end - source
        low = end + z * current
        current = current + low.j * self.b_low
        self._magnitude(b, end)
        for letter, motor in motors.items():
            motor.run(b, letter, end, s.frame_speed, s.base_speed)
        if self.LTC == 1:
            self._move_tap(b, low, current)
        return {"injection": current * -ratio, "end_voltage": abs(end), **shares}


class CMLDBLU1(AbstractCompositeLoad):
    """WECC's composite load. All its electronics reconnect when the voltage recovers."""

    record: ClassVar = _RECORD
    example: ClassVar = _EXAMPLE
    evidence: ClassVar = (
        "Closed form: check values for its electronics in a voltage sag and after it. It shares "
        "the rest with CMLDBLU2."
    )


class CMLDBLU2(AbstractCompositeLoad):
    """WECC's composite load. The share `Frcel` of its tripped electronics reconnects."""

    Frcel: Scalar = non_negative()

    record: ClassVar = f"{_RECORD} Frcel"
    example: ClassVar = f"{_EXAMPLE} 0.8"
    evidence: ClassVar = (
        "Closed form: check values for the start of its tap, feeder and motor A, and for the "
        "shares of motor A and of the electronics that trip. The whole load's response is not "
        "compared with anything."
    )
