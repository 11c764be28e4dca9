"""The two-area system of P. Kundur, Power System Stability and Control, 1994, example 12.6."""

from typing import Any

from .. import devices as d
from ..grid import Case
from ..grid.case import Bus, Generator, Line, Load, Shunt, Transformer

_UNITS = ((1, 6.5, 1.03, 5), (2, 6.5, 1.01, 6), (3, 6.175, 1.03, 11), (4, 6.175, 1.01, 10))
_LINES = ((5, 25, 1), (6, 10, 1), (7, 110, 2), (8, 110, 2), (9, 10, 1), (10, 25, 1))
_RATING = 900.0  # MVA


def _unit(H: float) -> d.SynchronousGenerator:
    reactances: dict[str, Any] = {
        "xd": 1.8,
        "xq": 1.7,
        "xd1": 0.3,
        "xq1": 0.55,
        "x2": 0.25,
        "xl": 0.2,
    }
    return d.SynchronousGenerator(
        shaft=d.PowerShaft(H=H),
        machine=d.RoundRotorMachine(
            **reactances, Td1=8, Td2=0.03, Tq1=0.4, Tq2=0.05, r=0.0025, s10=0.05, s12=0.3
        ),
        exciter=d.psse.SEXS(TA_TB=1, TB=0, K=200, TE=0.01, EMIN=-5, EMAX=6),
        stabiliser=d.psse.STAB1(K_T=20, T=10, T1_T3=2.5, T3=0.02, T2_T4=3 / 5.4, T4=5.4, HLIM=0.1),
        governor=d.psse.TGOV1(R=0.05, T1=0.49, VMAX=1.1, VMIN=0.3, T2=2.1, T3=7, Dt=0),
    )


def kundur() -> Case:
    """Return Kundur's two areas of two machines each, with 400 MW on the weak tie between them.

    The network, the dispatch, the machines, the fast exciters and the stabilisers are the book's.
    The saturation, the limits and the governors are typical ones.
    """
    lines = [
        Line(bus, bus + 1, r=1e-4 * km, x=1e-3 * km, b=1.75e-3 * km, circuit=str(circuit + 1))
        for bus, km, circuits in _LINES
        for circuit in range(circuits)
    ]
    return Case(
        [Bus(n, slack=n == 3, base_kv=20 if n <= 4 else 230) for n in range(1, 12)],
        generators=[Generator(n, _unit(H), rating=_RATING, p=7, v_set=v) for n, H, v, _ in _UNITS],
        loads=[Load(7, p=9.67, q=1), Load(9, p=17.67, q=1)],
        shunts=[Shunt(7, b=2), Shunt(9, b=3.5)],
        branches=lines + [Transformer(n, far, x=0.15 * 100 / _RATING) for n, *_, far in _UNITS],
    )
