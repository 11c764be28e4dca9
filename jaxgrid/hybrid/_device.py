"""A neural ODE as a whole unit, learned from the measurements at its terminal."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Array, Float, PRNGKeyArray

from ..devices._model import Named, Role, Signals, Start
from ..devices._phasor import Phasor, Scalar
from ..identification._record import Record
from ._data import as_records, resting_rows
from ._models import AbstractLearned
from ._range import out_of_range

_MEASURING = 0.04  # s; the lag through which a device sees its bus's frequency.


class TrackedState(NamedTuple):
    z: Float[Array, " states"]
    angle: Scalar  # rad; it lags that of the bus, or is that of a grid-forming unit's own voltage.
    time_out_of_range: Scalar | None = None  # s


def _phasors(record: Record) -> tuple[Any, Any]:
    """Return the voltage and the current, as complex numbers."""
    if record.inputs.shape[1] != 2 or record.outputs.shape[1] != 2:
        raise ValueError(
            "A device's record has two inputs, the voltage's magnitude and angle, and two outputs, "
            f"the active and reactive power. This is {record}."
        )
    magnitude, angle = np.asarray(record.inputs).T
    if not (0.5 < magnitude[0] < 1.5 and magnitude.min() > 0.01):
        raise ValueError(
            f"The voltage starts at {magnitude[0]:g} and falls to {magnitude.min():g}. Give it in "
            "pu, and above 0.01 so that the current can be computed from the powers."
        )
    voltage = magnitude * np.exp(1j * angle)
    return voltage, np.conj(np.asarray(record.outputs) @ [1, 1j] / voltage)


def _along(current: Any, voltage: Any) -> Any:
    """Return the active and the reactive part of a current."""
    parts = voltage * current.conj() / abs(voltage)
    return np.stack([parts.real, parts.imag], axis=1)


def _following_signals(record: Record, frequency: float, rows: int) -> tuple[Any, Any, int]:
    """Return the magnitude and the measured frequency, the two currents, and the rows at rest."""
    (voltage, current), kept = _phasors(record), np.exp(-record.dt / _MEASURING)
    slip = np.diff(np.unwrap(np.angle(voltage))) / (2 * np.pi * frequency * record.dt)
    first = slip[: rows - 1].mean() if rows > 1 else 0.0
    lagged = first + np.append(0, scipy.signal.lfilter([1 - kept], [1, -kept], slip - first))
    return np.stack([abs(voltage), lagged], axis=1), _along(current, voltage), rows


def _source_impedance(records: Sequence[Record]) -> complex:
    """Return the impedance behind which the voltage bends least when the current jumps."""
    v, i = np.hstack([np.diff(_phasors(record), 3) for record in records])
    v, i = (x[abs(i) >= 0.2 * abs(i).max(initial=0)] for x in (v, i))
    impedance = complex(-np.vdot(i, v) / max(np.vdot(i, i).real, 1e-300))
    if not 1e-3 < impedance.imag < 2:
        raise ValueError(
            f"The records give a source reactance of {impedance.imag:.3g} pu, so they are not of "
            "a grid-forming unit, or have no sudden disturbance. Add a record of a step."
        )
    return impedance


def _forming_signals(
    record: Record, frequency: float, rows: int, impedance: complex
) -> tuple[Any, Any, int]:
    """Return the two currents, the inner voltage's magnitude and frequency, and rows at rest."""
    voltage, current = _phasors(record)
    inner = voltage + impedance * current
    slip = np.gradient(np.unwrap(np.angle(inner))) / (2 * np.pi * frequency * record.dt)
    if rows == 1:  # A difference at the first row would already see the disturbance.
        slip[0] = 0
    return _along(current, inner), np.stack([abs(inner), slip], axis=1), rows


class NeuralDevice(AbstractLearned):
    """A plant model learned from measurements. It has no set-point that an event can change.

    A grid-following device is a current source that follows the angle of its bus. Its inputs are
    the voltage's magnitude and frequency, and its outputs the active and the reactive current. A
    grid-forming device is a voltage behind an impedance, with those inputs and outputs exchanged.

    Attributes:
        impedance: The resistance and the reactance of a grid-forming device, pu of its rating.
        ranges: The lowest and the highest deviation of each input in training. A simulation warns
            if an input exceeds this range by a fifth.
    """

    impedance: Float[Array, " 2"] | None = eqx.field(default=None, kw_only=True)
    ranges: Float[Array, "2 inputs"] | None = eqx.field(default=None, kw_only=True)

    rotating: ClassVar = ("angle",)
    tallies: ClassVar = ("time_out_of_range",)

    @property
    def _forms(self) -> bool:
        return self.impedance is not None

    @property
    def role(self) -> Role:  # pyright: ignore[reportIncompatibleVariableOverride]
        return "forming" if self._forms else None

    @staticmethod
    def fit(
        records: Record | Sequence[Record],
        *,
        key: PRNGKeyArray,
        frequency: float = 60.0,
        states: int = 6,
        width: int = 8,
        steps: int = 60,
        steady: float = 0.0,
        forming: bool = False,
    ) -> "NeuralDevice":
        """Learn a unit from its terminal measurements. The options are those of `NeuralPart.fit`.

        Args:
            records: The inputs are the voltage's magnitude, pu, and angle, rad. The outputs are
                the active and the reactive power, pu of the unit's rating.
            frequency: The nominal frequency, Hz.
            forming: Whether the unit is grid-forming. If so, its impedance is estimated from the
                sudden changes in the records.
        """
        found, more = as_records(records, states=states, width=width, steps=steps), {}
        pairs = [(r, frequency, resting_rows(r, steady)) for r in found]
        if forming:
            z = _source_impedance(found)
            signals = [_forming_signals(*pair, z) for pair in pairs]
            # An inner voltage that hardly moves counts only by the current that its error drives.
            drop = abs(z) * max(np.ptp(currents, axis=0).max() for currents, _, _ in signals)
            more = {"impedance": np.array([z.real, z.imag]), "least": np.array([drop / 4, 1e-6])}
        else:
            signals = [_following_signals(*pair) for pair in pairs]
        moves = np.vstack([inputs - inputs[:rows].mean(axis=0) for inputs, _, rows in signals])
        least = 0.1 * np.ptp(moves, axis=0)
        ranges = np.array([np.minimum(moves.min(0), -least), np.maximum(moves.max(0), least)])
        sizes = states, width, steps, key
        return NeuralDevice._trained(signals, found[0].dt, sizes, ranges=ranges, **more)

    def _impedance(self) -> Phasor:
        return Phasor(0.0, 0.0) if self.impedance is None else Phasor(*self.impedance)

    def initialize(self, s: Signals) -> Start[TrackedState]:
        voltage = s.voltage + self._impedance() * s.injection
        current, clock = voltage * s.injection.conj() / abs(voltage), self.ranges is not None
        z = jnp.zeros_like(self.network.lags)
        sides = jnp.stack([abs(voltage), s.frame_speed]), jnp.stack([current.real, current.imag])
        state = TrackedState(z, voltage.angle(), 0.0 if clock else None)
        return self._start(state, *(sides[::-1] if self._forms else sides))

    def outputs(self, x: TrackedState, s: Signals) -> Named:
        if self._forms:
            magnitude, speed = self._read_out(x.z)
            current = (Phasor.unit(x.angle) * magnitude - s.voltage) / self._impedance()
            return {"injection": current, "frequency": speed}
        active, reactive = self._read_out(x.z)
        along = s.voltage / jnp.maximum(abs(s.voltage), 0.01)
        return {"injection": Phasor(active, -reactive) * along}

    def dynamics(self, x: TrackedState, s: Signals) -> TrackedState:
        if self._forms:
            speed, current = s.frequency, Phasor.unit(x.angle) * s.injection.conj()
            inputs = jnp.stack([current.real, current.imag])
        else:
            ahead = (s.voltage * Phasor.unit(x.angle).conj()).angle()
            speed = self.starting_inputs[1] + ahead / (_MEASURING * s.base_speed)
            inputs = jnp.stack([abs(s.voltage), speed])
        clock = None
        if self.ranges is not None:
            clock = out_of_range(((inputs - self.starting_inputs) / self.ranges).ravel())
        return TrackedState(self._rate(x.z, inputs), s.base_speed * (speed - s.frame_speed), clock)
