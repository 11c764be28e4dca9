"""Each model on its own: steady states, and transfer functions against their closed forms."""

import operator
from dataclasses import fields, replace

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxgrid import devices as d
from jaxgrid.cases._frequency_units import GRID_FOLLOWING, GRID_FORMING, machine
from jaxgrid.devices._nonlinear import saturation

BASE_SPEED = 120 * np.pi
ROUND, STATOR_FLUX = machine(0, 14), machine(0, 18)
FLUX_DATA = {f.name: getattr(STATOR_FLUX.machine, f.name) for f in fields(STATOR_FLUX.machine)}
SATURATED = replace(ROUND.machine, r=0.01, s10=0.1, s12=0.45)
UNITS = {
    "round rotor": ROUND,
    "quadratic saturation": replace(ROUND, machine=SATURATED),
    "exponential saturation": replace(ROUND, machine=replace(SATURATED, exponential=True)),
    "Anderson-Fouad": STATOR_FLUX,
    "Marconato": d.SynchronousGenerator(
        shaft=d.Shaft(H=3, D=1),
        machine=d.MarconatoMachine(**FLUX_DATA | {"r": 0.01}, Taa=0.002),
        exciter=d.IntegratorExciter(Kv=1),
        governor=d.GovernorTypeII(R=0.05, T1=1, T2=2),
    ),
    "uncontrolled": d.SynchronousGenerator(shaft=ROUND.shaft, machine=ROUND.machine),
    "droop": replace(GRID_FORMING, inner=replace(GRID_FORMING.inner, rv=0.1, kffi=1, kffv=1)),
    "virtual inertia": replace(
        GRID_FORMING,
        pll=GRID_FOLLOWING.pll,
        outer=d.VirtualInertiaControl(Ta=2, kd=400, kw=20, kq=0.2, wf=1000),
    ),
    "crossed": GRID_FOLLOWING,
    "textbook": replace(
        GRID_FOLLOWING,
        pll=d.ReducedPLL(wlp=400, kp=2, ki=20),
        outer=replace(GRID_FOLLOWING.outer, crossed=False),
    ),
}


@pytest.mark.parametrize("name", UNITS)
@given(
    magnitude=st.floats(0.9, 1.1),
    angle=st.floats(-3, 3),
    power=st.tuples(st.floats(0.4, 1.0), st.floats(-0.2, 0.5)),
    speed=st.floats(0.99, 1.01),
)
def test_a_unit_rests_at_any_voltage_power_and_frequency(
    started, name, magnitude, angle, power, speed
):
    unit, voltage = UNITS[name], d.Phasor.unit(angle) * magnitude
    current = (d.Phasor(*power) / voltage).conj()
    terminal, parts = {"voltage": voltage, "frame_speed": speed}, {}
    signals = terminal | {"injection": current}
    for slot in unit.start_order:
        if part := getattr(unit, slot) or unit.stand_in(slot):
            model, start = started(part, signals)
            parts[slot] = model, start.state
            signals |= start.signals

    signals = terminal | {"base_speed": BASE_SPEED}
    for model, x in (parts[f.name] for f in fields(unit) if f.name in parts):
        signals |= model.outputs(x, d.Signals(**signals))
    rates = [model.dynamics(x, d.Signals(**signals)) for model, x in parts.values()]
    assert abs(signals["injection"] - current) < 1e-12
    np.testing.assert_allclose(np.array(jax.tree.leaves(rates)), 0, atol=1e-10)


S = 1j * np.logspace(-2, 3, 11)


@pytest.mark.parametrize(
    ("governor", "expected"),
    [
        (
            d.GovernorTypeI(R=0.04, Ts=0.1, Tc=0.45, T3=0.2, T4=3, T5=12),
            -25 * (1 + 0.2 * S) * (1 + 3 * S) / ((1 + 0.1 * S) * (1 + 0.45 * S) * (1 + 12 * S)),
        ),
        (d.GovernorTypeI(R=0.04, Ts=0.0, Tc=0.0, T3=0, T4=0, T5=12), -25 / (1 + 12 * S)),
        (d.GovernorTypeII(R=0.05, T1=1, T2=2), -20 * (1 + S) / (1 + 2 * S)),
    ],
)
def test_governor_transfer_functions(transfer_function, governor, expected):
    signals = {"speed": 1.0, "mechanical_torque": 0.8}
    found = transfer_function(governor, signals, lambda u: {"speed": 1 + u}, "mechanical_torque", S)
    np.testing.assert_allclose(found, expected, rtol=1e-9)


CEILING = 0.01 * np.exp(0.9 * 2) * (1 + 0.9 * 2)  # The slope of Ae exp(Be vf) vf at vf = 2.
FORWARD = 20 / ((1 + 0.02 * S) * (0.5 + CEILING + 0.7 * S))


@pytest.mark.parametrize(
    ("exciter", "expected"),
    [
        (
            d.ExciterTypeI(Ka=20, Ta=0.02, Te=0.7, Ke=0.5, Kf=0.1, Tf=2, Tr=0.01, Ae=0.01, Be=0.9),
            -FORWARD / (1 + FORWARD * 0.1 * S / (1 + 2 * S)) / (1 + 0.01 * S),
        ),
        (
            d.ExciterTypeII(K0=200, T1=4, T2=1, T3=0.01, T4=0.06, Te=0.1, Ae=0.01, Be=0.9),
            -200
            * ((1 + S) * (1 + 0.06 * S))
            / ((1 + 4 * S) * (1 + 0.01 * S) * (1 + CEILING + 0.1 * S)),
        ),
        (d.IntegratorExciter(Kv=3), -3 / S),
    ],
)
def test_exciter_transfer_functions(transfer_function, exciter, expected):
    def drive(u):
        return {"voltage": d.Phasor(1 + u, 0.0)}

    signals = drive(0.0) | {"field_voltage": 2.0, "stabiliser_voltage": 0.0}
    found = transfer_function(exciter, signals, drive, "field_voltage", S)
    np.testing.assert_allclose(found, expected, rtol=1e-9)


def test_governor_type_two_clips_its_torque(started):
    governor = d.GovernorTypeII(R=0.05, T1=2, T2=2, p_min=0.7, p_max=0.9)
    governor, start = started(governor, {"speed": 1.0, "mechanical_torque": 0.8})
    torques = [governor.outputs(start.state, d.Signals(speed=w)) for w in (0.9, 0.999, 1.1)]
    assert [t["mechanical_torque"] for t in torques] == pytest.approx([0.9, 0.82, 0.7])


@given(s10=st.floats(0.01, 0.3), ratio=st.floats(1.5, 6), exponential=st.booleans())
def test_saturation_passes_through_its_two_points(s10, ratio, exponential):
    found = saturation(np.array([1.0, 1.2]), s10, ratio * s10, exponential)
    np.testing.assert_allclose(found, [s10, ratio * s10], rtol=1e-12)
    assert saturation(1.3, 0.0, s10, exponential) == 0


numbers = st.complex_numbers(min_magnitude=0.1, max_magnitude=10)


@pytest.mark.parametrize("op", [operator.add, operator.sub, operator.mul, operator.truediv])
@given(a=numbers, b=numbers, real=st.floats(0.1, 10))
def test_phasors_behave_as_complex_numbers(op, a, b, real):
    pa, pb = d.Phasor(a.real, a.imag), d.Phasor(b.real, b.imag)
    found = [op(pa, pb), op(pa, b), op(a, pb), op(pa, real), op(real, pb)]
    expected = [op(a, b)] * 3 + [op(a, real), op(real, b)]
    np.testing.assert_allclose([complex(z.real, z.imag) for z in found], expected, atol=1e-12)
