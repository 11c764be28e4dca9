import pytest

import jaxgrid as jg
from jaxgrid import devices as d
from jaxgrid.cases._frequency_units import machine


@pytest.fixture(scope="session")
def case():
    """Three machines, two of them on one bus, and a load behind a transformer."""

    def generator(H):
        return d.SynchronousGenerator(
            shaft=d.Shaft(H=H, D=2),
            machine=machine(0, 14).machine,
            exciter=d.ExciterTypeI(Ka=20, Ta=0.05, Te=0.3, Kf=0.06, vr_min=-4, vr_max=4),
            governor=d.GovernorTypeI(R=0.05, Ts=0.1, Tc=0.3, T3=0, T4=2, T5=5, p_max=1.1),
        )

    return jg.Case(
        [jg.Bus(1, slack=True), jg.Bus(2), jg.Bus(3), jg.Bus(4)],
        generators=[
            jg.Generator(1, generator(5), rating=200, v_set=1.03),
            jg.Generator(2, generator(4), rating=100, p=0.6, v_set=1.02),
            jg.Generator(2, generator(3), rating=20, p=0.1, v_set=1.02, id="2"),
            jg.Generator(3, p=9.0, in_service=False),
        ],
        loads=[jg.Load(4, p=1.5, q=0.4)],
        shunts=[jg.Shunt(3, g=0.01, b=0.1)],
        branches=[
            jg.Line(1, 3, r=0.01, x=0.1, b=0.05),
            jg.Line(2, 3, r=0.02, x=0.15, b=0.04),
            jg.Line(1, 2, r=0.02, x=0.2),
            jg.Transformer(3, 4, r=0.002, x=0.05, ratio=0.97, shift=0.1),
        ],
    )


@pytest.fixture(scope="session")
def system(case):
    return case.build()
