"""Grid-forming, wind and distributed plants, machines behind step-ups, and an HVDC link."""

from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest

import jaxgrid as jg
from jaxgrid import devices as d
from jaxgrid.devices import psse

pytestmark = [pytest.mark.xdist_group("plants"), pytest.mark.long]

ROUND = {"xd": 1.8, "xq": 1.7, "xd1": 0.3, "xq1": 0.55, "xl": 0.2, "r": 0.003}
ROUND |= {"Td1": 8.0, "Tq1": 0.4, "Td2": 0.03, "Tq2": 0.05}
GENTPJ = psse.GENTPJ1(**ROUND, xd2=0.25, xq2=0.22, s10=0.1, s12=0.4, Kis=0.05)
MACHINE = d.SynchronousGenerator(shaft=d.PowerShaft(H=4, D=20), machine=GENTPJ)
SOLAR = d.ConverterPlant(
    converter=psse.REGCA1.typical(), control=psse.REECA1.typical(Thld2=0.5, Vup=1.3)
)
TURBINE = {"torque": psse.WTTQA1.typical(TFLAG=0), "drive_train": psse.WTDTA1.typical()}
TURBINE |= {"pitch": psse.WTPTA1.typical(), "aerodynamics": psse.WTARA1.typical()}
UNITS = {
    1: d.ConverterPlant(converter=psse.REGFMA1.typical(Imax=1.2)),
    2: d.ConverterPlant(converter=psse.REGFMA1.typical(Imax=1.2, Pmax=0.65, mp=0.02)),
    3: replace(SOLAR, converter=psse.REGCB1.typical()),
    4: replace(SOLAR, **TURBINE),
    5: replace(SOLAR, plant=psse.REPCA1.typical(RefFlag=0, Fflag=0, branch=1)),
    6: psse.DERA1.typical(),
    7: MACHINE,
    8: replace(MACHINE, transformer=d.StepUp(0.004, 0.1, 1.05)),
}
TS = np.arange(601) * 0.02


@pytest.fixture(scope="module")
def system():
    """Unit 7 has its step-up as a branch from bus 9, and unit 8 has the same inside it."""
    units = [jg.Generator(n, model, p=0.6, q=0.1, v_set=None) for n, model in UNITS.items()]
    units[4] = replace(units[4], metered_branch="branch_99_5_1")
    lines = [jg.Line(n, 99, r=0.01, x=0.1) for n in (1, 2, 3, 4, 5, 6, 8, 9)]
    source = jg.Generator(99, d.IdealSource(r=0, x=1e-4))
    buses = [*map(jg.Bus, range(1, 10)), jg.Bus(99, slack=True)]
    branches = [*lines, jg.Transformer(9, 7, r=0.004, x=0.1, ratio=1.05)]
    units[4] = replace(units[4], model=replace(UNITS[5], plant=replace(UNITS[5].plant, branch=-1)))
    case = jg.Case(buses, generators=[*units, source], branches=branches)
    v = complex(jg.power_flow(case).voltage[7])
    current = 1.05 * np.conj((0.6 + 0.1j) / v)
    power = (v / 1.05 + (0.004 + 0.1j) * current) * np.conj(current)
    return case.set({"gen_7_1.p": power.real, "gen_7_1.q": power.imag}).build()


def run(system, depth=1.0, length=0.1, slip=0.0):
    """The source's voltage sags, and its angle turns at `slip`, pu."""
    sag = np.where(length - 1e-9 > TS, depth, 1.0)
    inputs = {"gen_99_1.v_ref": sag, "gen_99_1.angle": 120 * np.pi * slip * TS}
    return jg.simulate(
        system, TS + 0.01, inputs=inputs, input_ts=TS, start=0.0, rtol=1e-5, atol=1e-5
    )


@pytest.fixture(scope="module")
def sag(system):
    return run(system, 0.3)


def test_a_step_up_inside_a_unit_is_one_in_the_network(sag):
    for name in ("speed", "active_power", "reactive_power", "field_current"):
        assert np.ptp(sag[f"gen_7_1.{name}"]) > 1e-3
        np.testing.assert_allclose(sag[f"gen_8_1.{name}"], sag[f"gen_7_1.{name}"], atol=1e-6)
    np.testing.assert_allclose(sag["bus_8.voltage_real"], sag["bus_9.voltage_real"], atol=1e-6)


def test_gentpj_s_open_circuit_curve_and_its_synchronous_reactance(started):
    def field(v, i):
        signals = {"voltage": d.Phasor(v, 0.0), "injection": d.Phasor(i.real, i.imag)}
        return float(started(GENTPJ, signals)[1].signals["field_voltage"])

    assert [field(v, 0j) for v in (1.0, 1.2)] == pytest.approx([1.1, 1.2 * 1.4])
    # With a current of 0.8 pu at zero power factor, the flux and Kis make S(1.2).
    assert field(1.0, -0.8j) == pytest.approx(1.4 * 1.16 + 1.6 * 0.8, rel=1e-4)


def test_grid_forming_droop_and_its_limits(system, sag):
    power = np.asarray(run(system, slip=-0.002)["gen_*.active_power"])[:2, -50:].mean(axis=1)
    np.testing.assert_allclose(power, [0.6 + 0.002 / 0.01, 0.65], atol=2e-3)
    size = np.hypot(sag["gen_1_1.active_power"], sag["gen_1_1.reactive_power"])
    np.testing.assert_allclose((size / sag["bus_1.voltage_magnitude"])[:4], 1.2, rtol=1e-5)


def test_a_voltage_source_converter_ends_at_its_commands_within_its_circle(sag):
    v = np.asarray(sag["bus_3.voltage_magnitude"])
    for axis, name in (("ip", "active"), ("iq", "reactive")):
        found = sag[f"gen_3_1.{name}_power"] / v
        np.testing.assert_allclose(found[-1], sag[f"gen_3_1.{axis}_command"][-1], atol=1e-5)
    current = np.hypot(sag["gen_3_1.active_power"], sag["gen_3_1.reactive_power"]) / v
    assert 1.19 < current.max() < 1.2 + 1e-4


def test_reeca1_holds_its_active_current_after_a_dip(sag):
    command = np.asarray(sag["gen_5_1.ip_command"])
    assert np.ptp(command[6:29]) < 1e-4 and command[28] < 0.55 < command[31]


def test_a_wind_turbine_speeds_up_pitches_and_rings_at_its_shaft_s_mode(sag):
    speed, pitch = (np.asarray(sag[f"gen_4_1.{x}"]) for x in ("generator_speed", "pitch_angle"))
    assert speed[0] == pytest.approx(0.86, abs=0.01) and speed.max() > 0.87 and pitch.max() > 1
    twist = np.diff(sag["gen_4_1.drive_train.twist"][40:240])
    assert np.fft.rfftfreq(4096, 0.02)[np.abs(np.fft.rfft(twist, 4096)).argmax()] == pytest.approx(
        1.8, 0.06
    )


def test_a_plant_controller_holds_the_flow_at_the_far_end_of_its_branch(system):
    sol = run(system, 0.96, 99.0)
    q, current = sol["gen_5_1.reactive_power"], sol["branch_5_99_1.current_magnitude"]
    arriving = np.asarray(q - 0.1 * current**2)
    start = float(system.get("gen_5_1.q_ref")["gen_5_1.q_ref"])
    assert start == pytest.approx(0.064, abs=1e-3) and abs(arriving[0] - start) > 1e-3
    assert arriving[-1] == pytest.approx(start, abs=2e-4) and q[-1] > 0.102


@pytest.mark.parametrize(
    ("depth", "length", "left"), [(0.3, 0.1, 1), (0.3, 0.2, 0), (0.46, 0.3, None)]
)
def test_distributed_inverters_ride_through_or_trip(system, depth, length, left):
    sol = run(system, depth, length)
    if left is None:
        least = (float(sol["gen_6_1.measured"][8:15].min()) - 0.44) / 0.05
        left = least + 0.7 * (1 - least)
        assert 0 < least < 1
    assert sol["gen_6_1.connected"][-1] == pytest.approx(left, abs=3e-3)
    assert sol["gen_6_1.active_power"][-1] == pytest.approx(0.6 * left, abs=3e-3)


@pytest.mark.slow
def test_gradients_of_the_plants(system):
    paths = ["gen_1_1.converter.mp", "gen_3_1.converter.Te", "gen_4_1.H", "gen_5_1.control.Thld2"]
    start = system.get(*paths, "gen_6_1.Tg", "gen_8_1.transformer.x", "branch_5_99_1.x")

    def swing(values):
        events = [jg.BusFault("bus_99", 0.0, 0.1, x=4e-5)]  # Deep enough for `Thld2` to matter.
        sol = jg.simulate(
            system.set(values), TS[:100] + 0.011, events, start=0.0, rtol=1e-8, atol=1e-8
        )
        return sum(((sol[f"gen_{n}_1.active_power"] - 0.6) ** 2).sum() for n in UNITS)

    for path, slope in jax.grad(swing)(start).items():
        ends = [swing(start | {path: start[path] * x}) for x in (1.002, 0.998)]
        expected = float((ends[0] - ends[1]) / (0.004 * start[path]))
        assert abs(expected) > 1e-3 and float(slope) == pytest.approx(expected, 0.005), path


def test_der_a_against_psse(reference_dir, documented):
    """The parameters are those of PowerSimulationsDynamics.jl's test, which made the trace."""
    folder = reference_dir / "psse-more" / "dera"
    t, v, angle = pd.read_csv(folder / "reference.csv", header=None).to_numpy()[402:].T
    unit = psse.DERA1.typical(Kqv=5.0, dPmax=0.5, dPmin=-0.5, rrpwr=99.0, FtripFlag=0)
    case = jg.read(folder / "case.raw")
    system = case.set({"gen_101_1.model": d.IdealSource(0, 1e-5), "gen_102_1.model": unit}).build()
    sol = jg.simulate(system, t, [jg.TripBranch("branch_101_102_1", 2.0)], start=0.0)
    errors = sol["bus_102.voltage_magnitude"] - v, sol["bus_102.voltage_angle"] - np.radians(angle)
    assert np.abs(errors[0]).max() < documented("DERA1", "Voltage")
    assert np.abs(errors[1]).max() < documented("DERA1", "Angle")


def test_csvgn1_against_psse(reference_dir, documented):
    folder = reference_dir / "psse-more" / "csvgn1"
    t, *v = pd.read_csv(folder / "reference.csv", header=None).to_numpy()[52:].T
    case = jg.read(folder / "case.raw").set({"gen_1_1.model": d.IdealSource(0, 0.24)})
    svc = psse.CSVGN1(20.0, 0.0, 1.0, 0.154833, 1.0, 0.005167, 0.0, 1.0, 0.0, 60.0)
    unit = jg.Generator(3, svc, rating=500, v_set=1.015)
    system = replace(case, generators=[*case.generators, unit]).build()
    sol = jg.simulate(system, t, [jg.Step("load_2_1.p", to=4.0, at=0.005)], start=0.0)
    assert np.abs(sol["bus_*.voltage_magnitude"] - np.array(v)).max() < documented(
        "CSVGN1", "Voltage"
    )


@pytest.fixture(scope="module")
def link():
    """1000 MW at 500 kV, between two infinite buses."""
    model = psse.CDC4T.typical(VCMOD=450.0, VBLOCK=0.5, VUNBY=0.8)
    ends = {"rectifier": jg.Terminal(1, p=10.2, q=5.0), "inverter": jg.Terminal(2, p=-10.0, q=5.0)}
    sources = [jg.Generator(n, d.IdealSource(r=0, x=1e-7)) for n in (1, 2)]
    buses = [jg.Bus(n, slack=True) for n in (1, 2)]
    return jg.Case(buses, generators=sources, units=[jg.Unit("link", model, ends)]).build()


def sagged(link, bus, depth, length=9.0):
    steps = [jg.Step(f"gen_{bus}_1.v_ref", to=x, at=at) for x, at in ((depth, 0.0), (1.0, length))]
    return jg.simulate(link, np.arange(101) * 0.01, steps, outputs="link.*")


def test_an_hvdc_link_s_modes_of_control(link):
    ur, ui = np.hypot(510, 250), np.hypot(500, 250)
    pushing, holding = ur * np.cos(np.radians(5)), ui * np.cos(np.radians(12))
    weak = np.roots([-10 + 5, 0.9 * holding, -1020]).min()  # The inverter is at its least angle.
    for bus, depth, current, voltage in [
        (1, 0.97, 2.0, 500),
        (2, 0.9, weak, 0.9 * holding - 10 * weak),
        (1, 0.8, 0.9 * 2, 0.8 * pushing - 15 * 1.8),  # It holds current, less the margin.
    ]:
        sol = sagged(link, bus, depth)
        found = sol[["link.dc_current", "link.dc_voltage", "link.inverter.reactive_power"]][:, -1]
        reactive = current * np.sqrt((ui * (depth if bus == 2 else 1)) ** 2 - voltage**2) / 100
        np.testing.assert_allclose(found, [current, voltage, reactive], rtol=1e-4)


@pytest.mark.parametrize(("bus", "circulating"), [(1, False), (2, True)])
def test_an_hvdc_link_blocks_or_bypasses_and_ramps_back(link, bus, circulating):
    sol = sagged(link, bus, 0.3, 0.05)
    power, current = -np.asarray(sol["link.inverter.active_power"]), sol["link.dc_current"]
    assert np.abs(power[2:10]).max() < 1e-3 and (current[8] > 0.1) == circulating
    # From 200 A and 200 kV, at 10 kA/s and 2500 kV/s, once 0.1 s have passed.
    np.testing.assert_allclose(sol["link.dc_voltage"][15], 200 + 2500 * 0.05, rtol=0.03)
    assert power[-1] == pytest.approx(10, rel=1e-4)
