"""Motors, air conditioners and the composite load, each on its own bus beside an infinite one."""

import jax
import numpy as np
import pytest
import scipy

import jaxgrid as jg
from jaxgrid import devices as d
from jaxgrid.devices import psse
from jaxgrid.devices._loads import admittance_share

pytestmark = [pytest.mark.xdist_group("dynamic loads"), pytest.mark.long]

CAGE = {
    "RA": 0.01,
    "XA": 0.06,
    "XM": 4.0,
    "R1": 0.03,
    "X1": 0.04,
    "R2": 0.0,
    "X2": 0.0,
    "MBASE": 100.0,
}
DOUBLE = CAGE | {"R1": 0.012, "X1": 0.1, "R2": 0.06, "X2": 0.08}
BARE = {"Rfdr": 0.0, "Xfdr": 0.0, "Xxf": 0.0, "Vmin": 1.0, "Vmax": 1.0}
LOADS = {
    1: psse.CIM5BL.typical(**CAGE),
    2: psse.CIM5BL.typical(**DOUBLE, VI=0.7, TI=6.0, TB=3.0),
    3: psse.CIM5BL.typical(**DOUBLE | {"IT": 2}),
    4: psse.ACMTBLU1.typical(Vc1off=0.2, Vc2off=0.1, Vc1on=0.3, Vc2on=0.2, Fuvr=0.0, Tth=2.0),
    5: psse.ACMTBLU1.typical(Tstall=9999.0),
    6: psse.CMLDBLU2.typical(**BARE, FmA=1.0, FmB=0.0, FmC=0.0, FmD=0.0, Fel=0.0),
    7: psse.CMLDBLU2.typical(Fb=0.5, Bss=0.04),
    8: psse.CMLDBLU2.typical(**BARE, FmA=0.0, FmB=0.0, FmC=0.0, FmD=0.0, Fel=1.0),
    9: psse.IEELBL.typical(),
    10: psse.CIM6BL.typical(**CAGE, A=0.4, B=0.3, C0=0.2, D=0.1, E=5.0),
    11: psse.CMLDBLU1.typical(**BARE, FmA=0.0, FmB=0.0, FmC=0.0, FmD=0.0, Fel=1.0),
}


@pytest.fixture(scope="module")
def system():
    loads = [jg.Load(1, p=0.8, q=0.2, id=str(k), model=model) for k, model in LOADS.items()]
    source = jg.Generator(1, d.IdealSource(r=0, x=1e-7))
    return jg.Case([jg.Bus(1, slack=True)], generators=[source], loads=loads).build()


def sag(system, ts, depth, length, after=1.0, **options):
    steps = [
        jg.Step("gen_1_1.v_ref", to=depth, at=0.0),
        jg.Step("gen_1_1.v_ref", to=after, at=length),
    ]
    return jg.simulate(system, ts, steps, outputs="load_*", **options)


TS = np.arange(801) * 0.01


@pytest.fixture(scope="module")
def deep(system):
    return sag(system, TS, 0.45, 0.2)


def test_a_single_cage_and_motor_a_start_at_the_check_values(system, deep):
    assert 1 - deep["load_1_1.speed"][0] == pytest.approx(0.02506548, abs=1e-7)
    assert 1 - deep["load_1_6.speed_A"][0] == pytest.approx(0.04120654, abs=1e-7)
    found = {k: float(x) for k, x in system.get("load_1_1.b0", "load_1_6.b_end").items()}
    assert found["load_1_1.b0"] == pytest.approx(0.30802267 - 0.2, abs=1e-7)
    assert found["load_1_6.b_end"] == pytest.approx(0.59276257 / 0.75 * 0.8 - 0.2, abs=1e-6)
    np.testing.assert_allclose(deep["load_*.active_power"][:, 0], 0.8, atol=1e-9)
    np.testing.assert_allclose(deep["load_*.reactive_power"][:, 0], 0.2, atol=1e-9)


@pytest.mark.parametrize("name", ["2", "3"])
def test_two_cages_are_their_equivalent_circuit(system, deep, name):
    s = 1 - float(deep[f"load_1_{name}.speed"][0])
    first, second = 0.012 / s, 0.06 / s + 0.08j
    rotor = (
        1 / (1 / (first + 0.1j) + 1 / second)
        if name == "2"
        else 0.1j + 1 / (1 / first + 1 / second)
    )
    power = np.conj(1 / (0.01 + 0.06j + 1 / (1 / 4j + 1 / rotor)))
    balance = float(system.get(f"load_1_{name}.b0")[f"load_1_{name}.b0"])
    assert power == pytest.approx(0.8 + 1j * (0.2 + balance), abs=1e-9)


@pytest.mark.parametrize(
    ("name", "load"),
    [("1", lambda w: w**2), ("10", lambda w: 0.4 * w**2 + 0.3 * w + 0.2 + 0.1 * w**5)],
    ids=["CIM5BL", "CIM6BL"],
)
def test_a_motor_in_a_sag_follows_its_flux_equations(deep, name, load):
    """The textbook's stator and rotor fluxes, with the stator's transient left out."""
    inductance, speed = np.array([[4.06, 4], [4, 4.04]]), 1 - 0.02506548

    def currents(flux, v):
        rows = [[0.01 + 4.06j, 4j], inductance[1]]
        return np.linalg.solve(rows, [v, flux])

    def rates(t, x):
        flux = x[0] + 1j * x[1]
        stator, rotor = currents(flux, 0.45 if t < 0.2 else 1)
        change = -120 * np.pi * (0.03 * rotor + 1j * (1 - x[2]) * flux)
        torque = (4j * rotor * np.conj(stator)).real
        return change.real, change.imag, (torque - 0.79265122 * load(x[2]) / load(speed)) / 1.2

    flux = inductance[1] @ np.linalg.solve(
        [[0.01 + 4.06j, 4j], [4j, 0.03 / (1 - speed) + 4.04j]], [1, 0]
    )
    options = {"t_eval": TS[:100], "rtol": 1e-9, "atol": 1e-11, "max_step": 0.002}
    expected = scipy.integrate.solve_ivp(rates, (0, 1), [flux.real, flux.imag, speed], **options).y[
        2
    ]
    assert np.ptp(expected) > 0.03
    np.testing.assert_allclose(deep[f"load_1_{name}.speed"][:100], expected, atol=2e-5)


def test_a_motor_trips_after_its_pick_up_and_breaker_times(system, deep):
    np.testing.assert_allclose(
        deep["load_1_2.connected"][np.array([14, 16, -1])], [1, 0, 0], atol=1e-9
    )
    assert sag(system, TS, 0.45, 0.09)["load_1_2.connected"].min() == 1
    assert sag(system, TS, 0.45, 0.11)["load_1_2.connected"][-1] == 0


def test_air_conditioners_stall_restart_and_overheat(deep):
    stalled, power = (np.asarray(deep[f"load_1_4.{x}"]) for x in ("stalled", "active_power"))
    np.testing.assert_allclose(stalled[[2, 4, 30]], [0, 1, 1], atol=1e-6)
    assert power[25] == pytest.approx(0.8 * 5, rel=1e-5)  # 1 / (0.1 + 0.1j) at 1 pu
    # The heat goes from 0.104 towards 1.01 in the sag, and towards 5 after it.
    heat = 5 + (1.0125 + (0.1 / 0.98**2 - 1.0125) * np.exp(-0.1) - 5) * np.exp(-(TS - 0.2) / 2)
    np.testing.assert_allclose(
        stalled[55:], 0.8 * np.clip((1.9 - heat) / 1.2, 0, 1)[55:], atol=5e-3
    )
    left = 0.2 * (1.9 - heat[50]) / 1.2  # Those that restart at 0.5 s have begun to trip by then.
    assert float(deep["load_1_4.connected"][-1]) == pytest.approx(left, abs=1e-3)
    assert power[-1] / 0.8 == pytest.approx(left, abs=1e-3)


def test_contactors_return_and_the_relay_s_share_does_not(deep):
    connected = np.asarray(deep["load_1_5.connected"])
    np.testing.assert_allclose(connected[[19, -1]], [0.5 * 0.9, 0.9], atol=3e-3)


def test_running_air_conditioners_follow_their_curves(system):
    sol = sag(system, TS, 0.75, 4.0, 0.95)
    expected = [1 + 12 * 0.11**3.2, 1]
    np.testing.assert_allclose(
        sol["load_1_5.active_power"][np.array([399, -1])] / 0.8, expected, rtol=1e-5
    )
    zip_load = [0.3 * v**2 + 0.4 * v + 0.3 for v in (0.75, 0.95)]
    np.testing.assert_allclose(
        sol["load_1_9.active_power"][np.array([399, -1])] / 0.8, zip_load, rtol=1e-5
    )


@pytest.mark.parametrize(("name", "share"), [("8", 0.8), ("11", 1)], ids=["CMLDBLU2", "CMLDBLU1"])
def test_electronics_drop_out_and_a_share_returns(system, name, share):
    power = sag(system, TS, 0.55, 0.2)[f"load_1_{name}.active_power"] / 0.8
    np.testing.assert_allclose(power[np.array([15, -1])], [0.25, 0.25 + share * 0.75], atol=1e-4)


def test_a_composite_load_starts_behind_its_tap_and_feeder(system, deep):
    """Its base is 1 pu. It then loses the shares of its motors that trip for good."""
    tap, b_low = (float(x) for x in system.get("load_1_7.tap0", "load_1_7.b_low").values())
    low = (1 - 0.08j * (0.8 - 0.2j)) * tap
    end = low - (0.04 + 0.04j) * ((0.8 - 0.2j) / tap - 1j * b_low * low)
    assert abs(low) == pytest.approx(1.0325, abs=0.00625 / 2) and tap / 0.00625 % 1 < 1e-9
    assert deep["load_1_7.end_voltage"][0] == pytest.approx(abs(end))
    assert b_low - 0.04 == pytest.approx(
        float(system.get("load_1_7.b_end")["load_1_7.b_end"]), abs=1e-5
    )
    assert deep["load_1_6.active_power"][-1] == pytest.approx(0.8 * 0.8, rel=1e-4)


@pytest.mark.slow
def test_gradients_through_a_stall(system):
    """In a threshold's delay, a thermal time, a motor's inertia and a share.

    A trip takes a few milliseconds. Samples 10 ms apart would make the sum a staircase in its time.
    """
    start = system.get("load_1_2.TI", "load_1_4.Tth", "load_1_1.H", "load_1_7.FmD")
    ts = (np.arange(40_000) + 0.5) * 2e-4

    def energy(values):
        sol = sag(system.set(values), ts, 0.45, 0.2, start=0.0, rtol=1e-8, atol=1e-8)
        return sol["load_*.reactive_power"].sum() * 2e-4

    for path, slope in jax.grad(energy)(start).items():
        ends = [energy(start | {path: start[path] * x}) for x in (1.002, 0.998)]
        expected = float((ends[0] - ends[1]) / (0.004 * start[path]))
        assert abs(expected) > 1e-3 and float(slope) == pytest.approx(expected, 0.005), path


def test_psse_s_curves_at_low_voltage():
    v = np.array([0.2, 0.5, 0.7])
    np.testing.assert_allclose(v**2 * admittance_share(v, 1.0, 0, 0.7), [0.16327, 0.83673, 1], 1e-4)
    current = 1.502 * 1.769 * 0.2**0.769 * np.exp(-1.502 * 0.2**1.769)
    np.testing.assert_allclose(v * admittance_share(v, 1.0, 1, 0.7), [current, 1, 1], 4e-3)


@pytest.mark.parametrize(
    ("options", "p", "q"),
    [
        ({"loads": ("power", 3)}, 0.5102, 0.125),
        ({"loads": (0, "current"), "low_voltage": "psse"}, 0.8367, 0.5),
    ],
)
def test_static_loads_with_two_exponents(options, p, q):
    loads = [jg.Load(1, p=1.0, q=1.0)]
    case = jg.Case(
        [jg.Bus(1, slack=True)], generators=[jg.Generator(1, d.IdealSource(0, 1))], loads=loads
    )
    equations = case.build(**options).equations()
    y = np.where(np.isin(equations.names, ["load_1_1.v", "bus_1.voltage_real"]), 0.5, equations.y0)
    y[equations.names.index("bus_1.voltage_imag")] = 0
    source = (2 + 1j - 0.5) / 1j  # Its EMF is 1 + j (1 - j).
    drawn = 0.5 * (np.array([source.real, source.imag]) - equations.f(0, y)[-3:-1])
    np.testing.assert_allclose(drawn, [p, -q], atol=1e-4)


def test_typical_values_and_their_mistakes():
    case = jg.cases.kundur().set({"load_*.model": psse.CIM6BL.typical(H=0.9)})
    assert [load.model.H for load in case.loads] == [0.9, 0.9]
    with pytest.raises(ValueError, match=r"No parameter of CIM6BL matches 'h'"):
        psse.CIM6BL.typical(h=1.0)
    with pytest.raises(ValueError, match="needs its `MBASE`"):
        psse.CIM5BL.typical(PMULT=0.0)
    with pytest.raises(ValueError, match="TGOV1 has no typical values"):
        psse.TGOV1.typical()
