"""Four PSCAD cases from the test suite of PowerSimulationsDynamics.jl, at that suite's limits.

The eigenvalues and initial values are those of PowerSimulationsDynamics.jl.
"""

from functools import cache
from math import pi

import numpy as np
import pytest

import jaxgrid as jg
from jaxgrid import devices as d

FILTER = d.LCLFilter(lf=0.08, rf=0.003, cf=0.074, lg=0.2, rg=0.01)
INNER = d.VoltageModeControl(
    kpv=0.59, kiv=736, kffv=0, rv=0, lv=0.2, kpc=1.27, kic=14.3, kffi=0, wad=50, kad=0.2
)
INVERTERS = {
    "Test08": d.Inverter(
        filter=FILTER,
        pll=d.KauraPLL(wlp=500, kp=0.084, ki=4.69),
        outer=d.VirtualInertiaControl(Ta=2, kd=400, kw=20, kq=0.2, wf=1000),
        inner=INNER,
    ),
    "Test23": d.Inverter(
        filter=FILTER, outer=d.DroopControl(Rp=0.05, wz=10 * pi, kq=0.2, wf=1000), inner=INNER
    ),
    "Test24": d.Inverter(
        filter=d.LCLFilter(lf=0.009, rf=0.016, cf=2.5, lg=0.002, rg=0.003),
        pll=d.ReducedPLL(wlp=132 * pi, kp=2, ki=20),
        outer=d.PowerControl(
            Kpp=2, Kip=30, Kpq=2, Kiq=30, wz=13.2 * pi, wf=13.2 * pi, crossed=True
        ),
        inner=d.CurrentModeControl(kpc=0.37, kic=0.7, kffv=1),
    ),
}
# fmt: off
EIGENVALUES = {
    "Test08": [
        -2285.959 + 6825.400j, -2095.818 + 6533.141j, -1595.456 + 233.888j, -986.737, -500.000,
        -471.900, -220.891, -50.321, -50.246, -34.245 + 260.531j, -11.303, -11.190,
        -7.692 + 28.802j, -4.514,
    ],
    "Test23": [
        -2285.985 + 6825.410j, -2095.829 + 6533.140j, -1596.153 + 233.601j, -986.970, -50.616,
        -50.244, -33.841 + 255.466j, -16.353 + 35.193j, -11.403, -11.303,
    ],
    "Test24": [
        -16167.452 + 8.043j, -306.822 + 5867.887j, -258.578 + 4795.264j, -202.177 + 520.532j,
        -26.898 + 74.826j, -14.147 + 5.186j, -10.132, -1.8915 + 0.0055j,
    ],
}
# fmt: on


@cache
def on_infinite_bus(name):
    return jg.Case(
        [jg.Bus(101, slack=True), jg.Bus(102)],
        generators=[
            jg.Generator(101, d.IdealSource(r=0, x=5e-6), v_set=1.00001),
            jg.Generator(102, INVERTERS[name], rating=2.75, p=0.5 * 2.75 / 100),
        ],
        branches=[jg.Line(101, 102, x=0.075)],
    ).build()


@cache
def two_machines():
    def generator(**governor):
        # fmt: off
        machine = d.MarconatoMachine(
            xd=1.3125, xq=1.2578, xd1=0.1813, xq1=0.25, xd2=0.14, xq2=0.18,
            Td1=5.89, Tq1=0.6, Td2=0.5, Tq2=0.023,
        )
        # fmt: on
        return d.SynchronousGenerator(
            shaft=d.Shaft(H=3.01), machine=machine, exciter=d.IntegratorExciter(Kv=1), **governor
        )

    ends = [(101, 103), (101, 102), (102, 103)]
    return jg.Case(
        [jg.Bus(101, slack=True), jg.Bus(102), jg.Bus(103)],
        generators=[
            jg.Generator(101, generator(governor=d.GovernorTypeII(R=0.05, T1=1, T2=2)), v_set=1.02),
            jg.Generator(102, generator(), p=0.8, v_set=1.0142),
        ],
        loads=[jg.Load(103, p=1.8, q=0.3)],
        branches=[jg.Line(*pair, r=0.01, x=0.12, b=0.05) for pair in ends],
    ).build(lines="dynamic")


@pytest.mark.parametrize(
    ("name", "file", "output", "limit"),
    [
        ("Test08", "omega", "gen_102_1.frequency", 1e-4),
        ("Test23", "theta", "gen_102_1.control_angle", 3e-2),
        ("Test24", "p", "gen_102_1.outer.pm", 5e-3),
        ("Test25", "v102", "bus_102.voltage_magnitude", 0.1),
    ],
)
def test_traces_match_pscad(reference_dir, documented, name, file, output, limit):
    path = reference_dir / "pscad" / name / f"{name}_{file}.csv"
    ts, expected = np.loadtxt(path, delimiter=",").T
    system, p_ref = (two_machines(), 0.9) if name == "Test25" else (on_infinite_bus(name), 0.7)

    step = jg.Step("gen_102_1.p_ref", to=p_ref, at=1.0)
    found = jg.simulate(system, ts - ts[0], [step], outputs=output)[output]

    print(f"{name}: {np.linalg.norm(found - expected):.4g}")
    assert np.linalg.norm(found - expected) < limit < np.linalg.norm(expected - expected[0])
    assert np.linalg.norm(found - expected) < documented(name, column=-2)


@pytest.mark.parametrize("name", INVERTERS)
def test_inverter_eigenvalues(name):
    found = jg.modes(on_infinite_bus(name)).eigenvalues
    upper = np.sort_complex(found[found.imag >= 0])
    np.testing.assert_allclose(upper, np.sort_complex(EIGENVALUES[name]), rtol=0, atol=1e-3)


def test_inverter_set_points():
    found = on_infinite_bus("Test23").get(*(f"gen_102_1.{x}_ref" for x in "pqv"))
    np.testing.assert_allclose(list(found.values()), [0.5025, 0.045414, 1.022915], atol=1e-6)


def test_marconato_initial_values():
    system = two_machines()
    states = [
        "shaft.delta",
        *(f"machine.{x}" for x in ["psi_q", "psi_d", "eq1", "ed1", "eq2", "ed2"]),
    ]
    start = dict(zip(system._layout.unknown_names, jg.grid.assembly.start(system).y, strict=True))
    found = [[start[f"gen_{b}_1.{x}"] for x in [*states, "exciter.vf"]] for b in (101, 102)]
    expected = [
        [0.759021, -0.701976, 0.740020, 0.959838, 0.546928, 0.860491, 0.601518, 1.869431],
        [0.705062, -0.663322, 0.767206, 0.919479, 0.516811, 0.850659, 0.568396, 1.549577],
    ]
    np.testing.assert_allclose(found, expected, atol=1e-6)
    assert len(system.differential) == 31
