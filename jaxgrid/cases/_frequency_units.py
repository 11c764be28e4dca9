"""The machines and inverters of the frequency study."""

import math

from .. import devices as d

_FILTER = d.LCLFilter(lf=0.08, rf=0.003, cf=0.074, lg=0.2, rg=0.01)

GRID_FORMING = d.Inverter(
    filter=_FILTER,
    outer=d.DroopControl(Rp=0.05, wz=10 * math.pi, kq=0.01, wf=10 * math.pi),
    inner=d.VoltageModeControl(
        kpv=0.59, kiv=736, kffv=0, rv=0, lv=0.2, kpc=1.27, kic=14.3, kffi=0, wad=50, kad=0.2
    ),
)

GRID_FOLLOWING = d.Inverter(
    filter=_FILTER,
    pll=d.KauraPLL(wlp=500, kp=0.84, ki=4.69),
    outer=d.PowerControl(
        Kpp=2, Kip=30, Kpq=2, Kiq=30, wz=13.2 * math.pi, wf=13.2 * math.pi, crossed=True
    ),
    inner=d.CurrentModeControl(kpc=0.37, kic=0.7, kffv=0),
)

_ROUND_ROTOR = {
    "machine": d.RoundRotorMachine(
        xd=1.8, xq=1.7, xd1=0.3, xq1=0.55, x2=0.25, xl=0.2, Td1=8, Tq1=0.4, Td2=0.03, Tq2=0.05
    ),
    "exciter": d.ExciterTypeII(
        K0=200, T1=4, T2=1, T3=0.006, T4=0.06, Te=1e-4, Tr=1e-4, vr_min=-50, vr_max=50
    ),
}

# fmt: off
_ANDERSON_FOUAD = {
    "machine": d.AndersonFouadMachine(
        xd=0.8979, xq=0.646, xd1=0.2995, xq1=0.646, xd2=0.23, xq2=0.4,
        Td1=3, Tq1=0.1, Td2=0.01, Tq2=0.033,
    ),
    "exciter": d.ExciterTypeI(
        Ka=20, Ke=1, Kf=0.001, Ta=0.02, Te=0.7, Tf=1, Tr=0.001,
        Ae=0.0006, Be=0.9, vr_min=-5, vr_max=5,
    ),
}
# fmt: on


def machine(position: int, buses: int) -> d.SynchronousGenerator:
    """Return the generator at a position, from 0, in the list of a published network.

    The authors draw H from [5, 6] s and D from [1.8, 2.3] at random. Here they are spread over
    those ranges by a fixed rule, so that every run is the same.
    """
    k = position + 1
    return d.SynchronousGenerator(
        shaft=d.Shaft(H=5 + 0.618034 * k % 1, D=1.8 + 0.5 * (0.414214 * k % 1)),
        governor=d.GovernorTypeI(R=0.02, Ts=0.1, Tc=0.45, T3=0, T4=0, T5=50, p_min=0.3, p_max=1.2),
        **(_ROUND_ROTOR if buses == 14 else _ANDERSON_FOUAD),
    )
