"""Tap changers and switched shunts, which move between power flows until their bands hold."""

import warnings
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from ..case import InService, Regulation, Shunt
from ._dispatch import within_limits
from ._network import Control, Network, Topology, column, inputs_of
from ._newton import solve_power_flow

_PASSES = 300
_BAND = 1e-5  # pu by which a quantity may miss its band.
_REVERSALS = 2  # A stepping device that turns back this often is hunting, and is locked.


@dataclass
class _Device:
    """A regulator in the search. `sense` is 1 if its quantity rises with its value."""

    path: str
    place: int
    watched: int
    regulation: Regulation
    sense: int
    stride: float
    last: int = 0
    reversals: int = 0

    def moved(self, value: float, measured: float) -> float:
        """Return its next value."""
        own, positions = self.regulation, np.array(self.regulation.positions)
        way = self.sense * (int(measured < own.low - _BAND) - int(measured > own.high + _BAND))
        if not way:
            return value
        turned, self.last = way == -self.last, way
        self.reversals += turned
        if own.continuous:
            self.stride = min(self.stride * (0.4 if turned else 1.2), np.ptp(positions) / 5)
            return float(np.clip(value + way * self.stride, positions[0], positions[-1]))
        beyond = positions[way * (positions - value) > 0.01 * np.diff(positions).min()][::way]
        return float(beyond[0]) if len(beyond) and self.reversals < _REVERSALS else value


def _devices(grid: InService, topology: Topology, kinds: list[str]) -> list[_Device]:
    at, found = {bus.number: i for i, bus in enumerate(grid.buses)}, []
    for kind in kinds:
        for row, record in enumerate(getattr(grid, kind)):
            if (own := getattr(record, "regulation", None)) is None:
                continue
            shunt = isinstance(record, Shunt)
            key = "b" if shunt else "shift" if own.holds == "active" else "ratio"
            bus = own.bus or (record.bus if shunt else record.to_bus)
            if bus in at:
                of_voltage = shunt or own.holds == "voltage"
                watched = at[bus] if of_voltage else len(at) + 2 * row + (own.holds == "reactive")
                sense = 1 if shunt or (of_voltage and own.first_side) else -1
                place, stride = column(topology, kind, key).start + row, np.ptp(own.positions) / 20
                found.append(_Device(f"{record.name}.{key}", place, watched, own, sense, stride))
    return found


def settled_regulators(
    grid: InService, topology: Topology, taps: bool, shunts: bool, reactive_limits: bool
) -> dict[str, float]:
    """Return by path the values that have to change. Each device takes one step in each pass."""
    devices = _devices(grid, topology, ["branches"] * taps + ["shunts"] * shunts)
    values, control = inputs_of(grid, topology)
    first = values.copy()
    for _ in range(_PASSES if devices else 0):
        inputs: Any = (values, control)
        inputs = within_limits(grid, topology, *inputs) if reactive_limits else inputs
        flow, verdict = jax.device_get(solve_power_flow(topology, *inputs))
        if not verdict.ok:
            raise verdict.explain(topology)
        measured = flow.magnitude
        if any(device.watched >= len(measured) for device in devices):
            current = Network.of(topology, *inputs).currents(topology, flow, "branches")[0]
            near = (flow.magnitude * np.exp(1j * flow.angle))[[b[1] for b in topology.branches]]
            power = -near * (np.asarray(current.real) - 1j * np.asarray(current.imag))
            measured = np.append(measured, power.view(float))
        before, values = values, values.copy()
        for device in devices:
            values[device.place] = device.moved(values[device.place], measured[device.watched])
        if np.allclose(values, before, 0, 1e-9):
            break
        control = Control.starting(topology, flow.magnitude, flow.angle, control.regulating)
    else:
        if devices:
            warnings.warn(
                f"The taps and shunts had not settled after {_PASSES} power flows. Look for two "
                "that regulate the same voltage to different bands.",
                stacklevel=4,
            )
    return {d.path: float(values[d.place]) for d in devices if values[d.place] != first[d.place]}
