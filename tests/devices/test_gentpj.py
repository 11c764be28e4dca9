"""The swing equation of GENTPJ1, which differs from that of GENROU."""

import numpy as np
import pytest

from jaxgrid import devices as d

MACHINE = d.psse.GENTPJ1(8, 0.03, 0.4, 0.05, 1.8, 1.7, 0.3, 0.55, 0.25, 0.22, 0.2, 0.1, 0.4, r=0.01)
TERMINAL = {"voltage": d.Phasor(1.0, 0.0), "injection": d.Phasor(0.8, -0.6)}


@pytest.mark.parametrize("frame_speed", [1.0, 0.98])
def test_only_d_slows_a_rotor_whose_powers_balance(started, frame_speed):
    """With GENROU's torque, the mechanical power would add to `D`."""
    signals = TERMINAL | {"frame_speed": frame_speed, "base_speed": 120 * np.pi}
    machine, start = started(MACHINE, TERMINAL | {"frame_speed": frame_speed})
    shaft = d.PowerShaft(H=4, D=0.3)
    rotor = shaft.initialize(d.Signals(**signals | dict(start.signals)))
    # The terminal's 0.8 pu, the stator's loss, and the damping at the starting speed.
    assert rotor.signals["mechanical_power"] == pytest.approx(0.81 + 0.3 * (frame_speed - 1))

    speed = frame_speed + 0.05
    signals |= {**start.signals, **rotor.signals, "speed": speed}
    signals |= machine.outputs(start.state, d.Signals(**signals))
    torque = shaft.dynamics(rotor.state._replace(omega=speed), d.Signals(**signals)).omega
    assert torque == pytest.approx(-0.3 * 0.05 / speed)
