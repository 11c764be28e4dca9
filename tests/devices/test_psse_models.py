"""The models that have no PSS/E trace, against the closed forms of the standards' diagrams.

Each is made from its values in the order of its record, so that order is under test too.
"""

from dataclasses import fields, replace

import numpy as np
import pytest

from jaxgrid import devices as d

S = 1j * np.logspace(-2, 3, 11)
V, CURRENT, EFD = 1.02 * np.exp(0.3j), 0.8 - 0.1j, 2.4
POWER = V * np.conj(CURRENT)
TERMINAL = {
    "voltage": d.Phasor(V.real, V.imag),
    "injection": d.Phasor(CURRENT.real, CURRENT.imag),
    "field_voltage": EFD,
    "field_current": EFD,
    "stabiliser_voltage": 0.0,
    "mechanical_power": POWER.real,
    "speed": 1.0,
    "frame_speed": 1.0,
    "rating": 200.0,
}
DRIVES = {
    "V": lambda u: {"voltage": TERMINAL["voltage"] * (1 + u / abs(V))},
    "angle": lambda u: {"voltage": TERMINAL["voltage"] * d.Phasor.unit(u)},
    "P": lambda u: {"injection": TERMINAL["injection"] + TERMINAL["voltage"] * (u / abs(V) ** 2)},
    "Vs": lambda u: {"stabiliser_voltage": u},
    "Ifd": lambda u: {"field_current": EFD + u},
    "w": lambda u: {"speed": 1 + u},
}


def made(record):
    name, *values = record.split()
    kind = getattr(d.psse, name)
    given = dict(zip(kind.record.split(), map(float, values), strict=True))
    chosen = [f for f in fields(kind) if f.name in given]
    return kind(
        **{f.name: (int if f.metadata.get("static") else float)(given[f.name]) for f in chosen}
    )


def lag(T):
    return 1 / (1 + S * T)


def lead(top, bottom):
    return (1 + S * top) / (1 + S * bottom)


def closed(forward, back):
    return forward / (1 + forward * back)


CURVE = "2.3 0.1 3.1 0.33"


def curve(x):
    """Return $x S(x)$ and its slope."""
    r = np.sqrt(2.3 * 0.1 / (3.1 * 0.33))
    a = (2.3 - r * 3.1) / (1 - r)
    b = 3.1 * 0.33 / (3.1 - a) ** 2
    return b * (x - a) ** 2, 2 * b * (x - a)


def supply(kp, ki, xl=0.0, kc=0.1):
    return abs(kp * V + 1j * (ki + kp * xl) * CURRENT) - kc * EFD / np.sqrt(3)


def dc(compensation=1.0, ke=0.9):
    forward = 60 * lag(0.05) * compensation / (ke + curve(EFD)[1] + 0.5 * S)
    return -lag(0.02) * closed(forward, 0.04 * S * lag(0.8))


DC = f"0.02 60 0.05 0.4 0.2 7 -7 0.9 0.5 0.04 0.8 0 {CURVE}"
FIELD = 1.1 + curve(EFD + 0.1 * EFD / np.sqrt(3))[1]  # The slope of an alternator's VFE.
AC2 = 200 * lag(0.03) * lead(0.3, 0.5)
KP = 4.5 * np.exp(1j * np.radians(10))
COMPOUND = supply(KP, 0.5, 0.08)
PIC = closed(3 * (0.8 + 1 / S) * lead(0.2, 0.3) * lag(0.05), 0.02 * S * lag(0.7) * lag(0.1))
ROTATING = 0.9 + curve(EFD)[1] + 0.5 * S
ST6B = "ST6B 1 0.02 12 9 0.6 0.05 4 -3 0.7 1.5 1.1 8 3 4.5 -3.5 0.8 0.03"
INNER = 1 + 1.02 * 1.5 * 0.8 * lag(0.03)
ST8C = (
    "ST8C 1 1 1 {} 0.02 6 4 3 0.5 2 1.5 1.2 -1 1.3 0.01 1.4 -1.1 0.7 0.03 0.1 4.5 0.5 0.08 10 {} "
    "0.05 0.6 {}"
)
BRIDGE = (2 + 1.5 / S) * 1.3 * lag(0.01)
EXCITERS = [
    (f"IEEET1 0.02 60 0.05 7 -7 0.9 0.5 0.04 0.8 0 {CURVE}", "V", dc()),
    (
        f"IEEET1 0.02 60 0.05 7 -7 0 0.5 0.04 0.8 0 {CURVE}",
        "V",
        dc(ke=(0.7 - curve(EFD)[0]) / EFD),
    ),
    *(
        (f"{name} {DC}", "V", dc(lead(0.2, 0.4)))
        for name in ("IEEEX1", "EXDC1", "EXDC2", "ESDC1A", "ESDC2A")
    ),
    ("ESDC1A 0 60 0 0 0.2 7 -7 0.9 0 0 0 0 0 0 0 0", "V", -60 / 0.9 + 0 * S),
    (
        f"EXAC2 0.02 0.5 0.3 200 0.03 9 -9 10 12 -10 0.6 4 0.8 0.04 0.9 0.1 0.35 1.1 9 {CURVE}",
        "V",
        -lag(0.02) * 10 * AC2 / (0.6 * S + FIELD * (1 + 10 * (0.8 + AC2 * 0.04 * S * lag(0.9)))),
    ),
    (
        f"ESAC6A 0.02 300 0.1 0.2 9 3 75 -75 44 -36 0.7 3 5 75 0.08 0.03 0.1 0.35 1.1 {CURVE}",
        "V",
        (-lag(0.02) * 300 * lead(0.2, 0.1) * lead(3, 9))
        / (0.7 * S + FIELD * (1 + 5 * lead(0.03, 0.08))),
    ),
    (
        "ESST3A 0.02 0.2 -0.2 8 1 5 100 0.03 9 -9 0.9 4.5 0.5 8 0.1 0.08 6 10 0.4 1 0",
        "Vs",
        100 * lag(0.03) * lead(1, 5) * closed(8 * lag(0.4) * COMPOUND, 0.9),
    ),
    *(
        (
            f"ESST4B 0.02 10 7 4 -3 0.03 0.3 {kim} 1 -1 {kg} 4.5 0.5 8 0.1 0.08 10",
            "Vs",
            (10 + 7 / S) * lag(0.03) * closed((0.3 + kim / S) * COMPOUND, kg),
        )
        for kim, kg in ((2, 0.9), (0, 0), (0, 0.5))
    ),
    (
        f"EXPIC1 0.02 3 0.8 2 -2 0.3 0.2 0.05 2 -2 0.02 0.7 0.1 9 0 0.9 0.4 {CURVE} 5 0.6 0.1",
        "Vs",
        PIC * supply(5, 0.6) / (0.9 + curve(EFD)[1] + 0.4 * S),
    ),
    ("EXPIC1 0.02 3 0.8 5 -5 0.3 0.2 0.05 5 -5 0.02 0.7 0.1 9 0 1 0 0 0 0 0 0 0 0", "Vs", PIC),
    (
        f"IEEET2 0.02 60 0.05 7 -7 0.9 0.5 0.04 0.8 0.3 {CURVE}",
        "V",
        -lag(0.02) * closed(60 * lag(0.05), 0.04 * S * lag(0.8) * lag(0.3)) / ROTATING,
    ),
    *(
        (
            f"ESAC8B 0.02 40 {ki} 5 0.03 2 0.05 9 -9 0.5 0.9 {CURVE}",
            "V",
            -lag(0.02) * 2 * (40 + ki / S + 5 * S * lag(0.03)) * lag(0.05) / ROTATING,
        )
        for ki in (14, 0)
    ),
    (
        f"DC4B 1 1 0.02 40 14 5 0.03 9 -9 2 0.05 0.9 0.5 0.04 0.8 0 {CURVE}",
        "Vs",
        closed(
            2.04 * (40 + 14 / S + 5 * S * lag(0.03)) * lag(0.05) / ROTATING, 0.04 * S * lag(0.8)
        ),
    ),
    (
        "ST5B 0.02 0.8 6 0.08 0.01 200 5 -4 0.004 0.1 2 10 0.1 0.05 0.1 2 0.08 0.08",
        "V",
        -lag(0.02) * 200 * lead(0.8, 6) * lead(0.08, 0.01) * lag(0.004),
    ),
    ("SCRX 0.1 10 100 0.05 -4 5 1 10", "V", -100 * lead(1, 10) * lag(0.05)),
    ("SCRX 0.1 10 100 0.05 -4 5 0 0", "V", EFD / abs(V) - 102 * lead(1, 10) * lag(0.05)),
    (
        ST6B,
        "V",
        (EFD / 1.02 - 1.02 * 2.2 * (12 + 9 / S + 0.6 * S * lag(0.05)) * lag(0.02)) / INNER,
    ),
    (ST8C.format(1, 8, 2), "Vs", (6 + 4 / S) * BRIDGE * COMPOUND),
    (ST8C.format(2, 3.5, 0.2), "Ifd", -0.7 * lag(0.03) * BRIDGE * 3.5),
]


def ggov1(select, flag, base):
    control = (10 + 0.5 * S * lag(0.9)) * (1 + 0.2 / S)
    fed_back = {-1: lag(0.4), -2: 1}.get(select, 0)
    valve = -closed(control, 0.04 * fed_back) * lag(0.4)
    fuel = valve + flag * (POWER.real / base / 1.5 + 0.2)
    return (
        f"GGOV1 {select} {flag} 0.04 1.2 0.05 -0.05 10 2 0.5 0.9 1 0.15 0.4 1.5 0.2 0.3 0.1 0 3 2 "
        f"0.67 1.1 0.25 0.1 -0.1 0 0.01 10 0.1 {200 * base * (base != 1)} 0 4 5 99 -99",
        "w",
        base * (1.5 * lead(0.1, 0.3) * fuel - 0.25),
    )


GATES, GATE = (
    "0.1 0.4 0.35 0.7 0.68 1.1",
    0.7 + (POWER.real - 0.68) / 1.4,
)  # The slope there is 1.4.
PID = (2.5 + 0.6 / S + 0.8 * S) * lag(0.05) ** 2
HYDRO = f"0.04 0.3 2.5 0.6 0.8 0.05 0.2 0.25 {GATES} 0.95 0.05 0.9 1.5 0.12 -0.15"
WATER = 1.4 * lead(-1.35, 0.675)
WPIDHY = f"WPIDHY 0.3 -0.04 2.5 0.6 0.8 0.05 0.2 0.12 -0.15 0.95 0.2 1.35 1.05 0.1 0.25 {GATES}"


DIESEL = "0.2 0.05 0.3 12 0.4 0.02 0.06 {} 1.1 0.05"
THROTTLE = 12 * lead(0.4, 0.02) * lag(0.06) / S * (1 + 0.3 * S) / (1 + 0.2 * S + 0.01 * S**2)


STAGES = lag(0.25) * (0.3 + lag(5) * (0.35 + lag(0.4) * (0.25 + lag(0.2) * 0.15)))
STEAM = "0 0 25 0.2 0.1 0.15 0.1 -0.15 1 0.3 0.25 0.3 0 5 0.35 0 0.4 0.25 0 0.2 0.15 0"
GOVERNORS = [
    *(ggov1(*choice) for choice in ((1, 1, 1), (-1, 0, 0.9), (-2, 0, 1), (0, 1, 1.2))),
    (
        ggov1(1, 0, 1)[0],
        "P",
        -0.04
        * lag(1.2)
        * (10 + 0.5 * S * lag(0.9))
        * (1 + 0.2 / S)
        * lag(0.4)
        * 1.5
        * lead(0.1, 0.3),
    ),
    (
        "IEEEG1 0 0 25 0.2 0.1 0.15 0.1 -0.15 1 0.3 0.25 0.3 0 5 0.35 0 0.4 0.25 0 0.2 0.15 0",
        "w",
        -25 * lead(0.1, 0.2) * lag(0.15) * STAGES,
    ),
    *(
        (f"WSIEG1 {STEAM} 0 0 0 {points} 0", "w", -25 * lead(0.1, 0.2) * lag(0.15) * STAGES * slope)
        for points, slope in (
            ("0 " * 10, 1),
            ("0 0 0.4 0.5 0.8 0.9 1 1 0 0", 1),
            ("0 0 1 1.2" + " 0" * 6, 1.2),
        )
    ),
    (
        "IEESGO 0.1 0.05 0.2 0.3 7 0.4 20 0.7 0.45 1 0",
        "w",
        -20
        * lag(0.1)
        * lead(0.05, 0.2)
        * lag(0.3)
        * (0.3 + 0.7 * lag(7) * (0.55 + 0.45 * lag(0.4))),
    ),
    ("IEEEG2 20 50 5 1 1.2 0 1.5", "w", -20 * lead(5, 50) * lag(1) * lead(-1.5, 0.75)),
    (
        "IEEEG3 0.2 0.04 0.2 -0.2 1 0 0.05 0.3 5 1.2 0.5 1 1.5 1.1",
        "w",
        -closed(lag(0.04) / (0.2 * S), 0.05 + 1.5 * S * lag(5)) * (1.1 - 0.95 * 1.2 * S) * lag(0.6),
    ),
    (f"PIDGOV 0 {HYDRO}", "P", -0.04 * lag(0.3) * PID * lag(0.2) * WATER),
    (f"PIDGOV 1 {HYDRO}", "w", -closed(PID * lag(0.2), 0.04 * lag(0.3)) * WATER - 0.25),
    (f"DEGOV1 0 {DIESEL.format(0)} 0.04 0.1", "w", POWER.real - closed(THROTTLE, 0.04)),
    (f"DEGOV {DIESEL.format(0)}", "w", POWER.real - THROTTLE),
    (WPIDHY, "P", -0.04 * lag(0.3) * PID * lag(0.2) * WATER),
    (WPIDHY, "w", -PID * lag(0.2) * WATER - 0.25),
]

ST2 = "15 -0.3 0.03 0.1 {} 4 0.2 0.05 0.3 0.1 0.15 0.08 0.05 -0.04 0.1 -0.1"
SHAPE = lag(4) * lead(0.2, 0.05) * lead(0.3, 0.1) * lead(0.15, 0.08)


def ieeest(code, drive, gain, a=(0.1, 0.002, 0.05, 0.001, 0.03, 0.004)):
    top, first, second = (1 + p * S + q * S**2 for p, q in (a[4:], a[:2], a[2:4]))
    return (
        f"IEEEST {code} 0 {' '.join(map(str, a))} 0.2 0.05 0.3 0.1 5 4 7 0.1 -0.1 1.2 0.8",
        drive,
        gain * top / (first * second) * lead(0.2, 0.05) * lead(0.3, 0.1) * 35 * S * lag(4),
    )


STABILISERS = [
    (f"ST2CUT 1 0 3 0 {ST2.format(5)}", "w", 15 * lag(0.03) * 5 * S * SHAPE),
    (f"ST2CUT 1 0 3 0 {ST2.format(5)}", "P", -0.3 * lag(0.1) * 5 * S * SHAPE),
    (f"ST2CUT 1 0 0 0 {ST2.format(0)}", "w", 15 * lag(0.03) * SHAPE),
    (
        f"IEE2ST 1 0 0 0 {ST2.format(5).removesuffix('0.1 -0.1')} 1.2 0.8",
        "w",
        75 * lag(0.03) * S * SHAPE,
    ),
    (
        "STAB2A 1.1 4 2 1.5 0.5 0.9 0.02 0.05",
        "P",
        -((4.4 * S * lag(4)) ** 3) * (0.5 + 2 * lag(1.5)) * (0.9 * lag(0.02)) ** 2,
    ),
    *(
        (
            "PSS2C 1 0 3 0 2 1 2 0 0.03 2 0 2 0.3 1 0.2 0.1 9 0.2 0.05 0.3 0.1 0.1 0.2 1 -1 "
            "9 -9 1 -1 "
            f"0.4 0.3 {on} 0.1 0 0",
            "w",
            acts
            * 18
            * S
            * lag(2)
            * lag(0.03)
            * lead(0.2, 0.1)
            * lag(0.1)
            * lead(0.2, 0.05)
            * lead(0.3, 0.1)
            * lead(0.1, 0.2)
            * lead(0.4, 0.3),
        )
        for on, acts in ((0.2, 1), (-1, 1), (0.9, 0))
    ),
    ("IEEEST 1 0 0 0 0 0 0 0 0 0 0 0 0 4 7 0.1 -0.1 0 0", "w", 7 * lag(4)),
    ieeest(2, "angle", S * lag(0.04) / (120 * np.pi)),
    ieeest(3, "P", 1, (0, 0, 0.05, 0.001, 0.03, 0.004)),
    ieeest(4, "P", -1, (0.1, 0, 0.05, 0, 0.03, 0.004)),
    ieeest(5, "V", 1, (0, 0, 0, 0, 0, 0)),
    ieeest(6, "V", S * lag(0.04), (0.1, 0, 0, 0, 0.03, 0)),
]

REECB1 = "0.9 1.1 0.02 0 0 2 1 -1 0 0.05 1 -1 1.2 0.8 0.3 0.5 4 9 0.03 9 -9 2 0 1.5 0.04"
REPCA1 = "0.02 3 4 0.1 0.2 0.7 0 0 0 1 -1 0 0 1 -1 0.5 2 0.25 0 0 1 -1 2 0 0.1 20 20"
REECA1 = (
    "0.9 1.1 0.02 0 0 2 1 -1 0 0.2 0.1 0.5 0.05 1 -1 1.2 0.8 0.3 0.5 4 9 0.1 0.03 9 -9 2 0 1.5 0.04"
)
TABLES, NO_TABLES = " 0.2 0.5 0.6 1.3 0 0 0 0  0.2 0 0.6 0.4 0.9 1.4 0 0", " 0" * 16
WIND = {"generator_speed": 1.0, "running": 1.0, "speed_reference": 1.0, "turbine_speed": 1.0}
WIND |= {"power_order": POWER.real, "ordered_power": 0.7, "speed_exponent": 0.0, "pitch_angle": 5.0}
DRIVES |= {name: lambda u, name=name: {name: WIND[name] + u} for name in WIND}
SHAFT = 2 * 4 * 1 * (2 * np.pi * 1.8) ** 2 / 5 / S + 1.5
OWN = 2 * 4 * S + POWER.real, 2 * 1 * S - POWER.real + 0.3  # Of each mass, for its own speed.
CONVERTERS = [
    (
        f"REECA1 0 0 0 0 0 0 {REECA1}{NO_TABLES}",
        "V",
        "iq_command",
        -lag(0.02) * 0.3 / 1.02 * lag(0.03),
    ),
    (f"REECA1 0 0 0 1 0 1 {REECA1}{TABLES}", "V", "iq_command", -lag(0.02) * (4 + 9 / S)),
    (f"REECA1 0 0 0 0 1 0 {REECA1}{NO_TABLES}", "generator_speed", "ip_command", 0.7 * lag(0.04)),
    (
        f"REECC1 0 0 0 1 1 {REECB1}{TABLES} 999 0.5 0.9 0.1",
        "V",
        "iq_command",
        -lag(0.02) * (6 + 9 / S),
    ),
    (
        "WTTQA1 1 1.9 0.5 0.04 60 2 0 0.2 1 0.4 1 0.6 1 0.8 1 0",
        "P",
        "power_order",
        -(1.9 + 0.5 / S) * lag(0.04),
    ),
    (
        "WTTQA1 0 1.9 0.5 0.04 60 2 0 0.2 1 0.4 1 0.6 1 0.8 1 0",
        "generator_speed",
        "power_order",
        1.9 + 0.5 / S + POWER.real,
    ),
    (
        "WTPTA1 25 150 30 3 0.2 0.3 27 -1 10 -10",
        "turbine_speed",
        "pitch_angle",
        (150 + 25 / S) * lag(0.3),
    ),
    (
        "WTPTA1 25 150 30 3 0.2 0.3 27 -1 10 -10",
        "ordered_power",
        "pitch_angle",
        (0.2 * (150 + 25 / S) + 3 + 30 / S) * lag(0.3),
    ),
    (
        "WTDTA1 5 0.3 0.8 1.8 1.5",
        "P",
        "generator_speed",
        -1 / (OWN[1] + 1 / (1 / SHAFT + 1 / OWN[0])),
    ),
    ("WTDTA1 5 0.3 0 0 0", "P", "generator_speed", -1 / (10 * S + 0.3)),
    (f"REECB1 0 0 0 0 0 {REECB1}", "V", "iq_command", -lag(0.02) * (2 + 0.3 / 1.02 * lag(0.03))),
    (f"REECB1 0 0 0 1 1 {REECB1}", "V", "iq_command", -lag(0.02) * (2 + 4 + 9 / S)),
    (f"REECB1 0 1 0 0 0 {REECB1}", "P", "iq_command", 0.3 / POWER.real * lag(0.05) * lag(0.03)),
    (f"REPCA1 0 0 0 0 1 1 1 {REPCA1}", "V", "q_order", -lag(0.02) * (3 + 4 / S) * lead(0.1, 0.2)),
    (f"REPCA1 0 0 0 0 0 0 1 {REPCA1}", "P", "p_order", -lag(0.25) * (0.5 + 2 / S) * lag(0.1)),
]
ORDERS = {"ip_command": 0.7, "iq_command": 0.3, "p_order": 0.7, "q_order": 0.3} | WIND
CASES = [
    (record, drive, output, expected)
    for output, rows in (
        ("field_voltage", EXCITERS),
        ("mechanical_power", GOVERNORS),
        ("stabiliser_voltage", STABILISERS),
    )
    for record, drive, expected in rows
] + CONVERTERS


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case[0].split()[0]} from {case[1]}")
def test_transfer_function(transfer_function, case):
    record, drive, output, expected = case
    found = transfer_function(made(record), TERMINAL | ORDERS, DRIVES[drive], output, S)
    np.testing.assert_allclose(found, expected, rtol=1e-7)


def test_a_compensated_exciter_measures_behind_its_impedance(transfer_function):
    exciter = replace(made("SEXS 0.1 10 100 0.05 -4 5"), RC=0.02, XC=0.1)
    found = transfer_function(exciter, TERMINAL, DRIVES["P"], "field_voltage", S)
    sensed, moved = V + (0.02 + 0.1j) * CURRENT, (0.02 + 0.1j) * V / abs(V) ** 2
    slope = (moved * np.conj(sensed)).real / abs(sensed)
    np.testing.assert_allclose(found, -slope * 100 * lead(1, 10) * lag(0.05), rtol=1e-7)


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ("CSVGN1 20 0.1 0.3 0.2 1 0.01 0 1 0 120", -20 * lead(0.1, 0.2) * lead(0.3, 1) * lag(0.01)),
        (
            "CSVGN5 0 0.01 0.15 0.1 4 0.2 0.3 400 0 1 1 -1 -1 0.05 0.15",
            -400 * lag(0.01) * lead(0.1, 4) * lead(0.2, 0.3) * lag(0.05),
        ),
    ],
)
def test_a_static_var_compensator(transfer_function, record, expected):
    found = transfer_function(made(record), TERMINAL, DRIVES["V"], "susceptance", S)
    np.testing.assert_allclose(found, expected, rtol=1e-7)


def test_a_statcom(transfer_function):
    model = made("CSTATT 0.1 0.1 0.2 0.3 25 0.03 1 -1 1.2 1.2 0.2 1.3 0.1 0.5")
    forward = 25 * lead(0.1, 0.2) * lead(0.1, 0.3) / S
    current = -(forward + 1) / (0.1 + 0.03 * forward)
    found = transfer_function(model, TERMINAL, DRIVES["V"], "susceptance", S)
    np.testing.assert_allclose(found, current / 1.02 - POWER.imag / 1.02**3, rtol=1e-7)


def test_plant_droop(transfer_function):
    def turned(u):
        return DRIVES["angle"](u) | {"injection": TERMINAL["injection"] * d.Phasor.unit(u)}

    plant = made(f"REPCA1 0 0 0 0 0 0 1 {REPCA1}")
    found = transfer_function(plant, TERMINAL | ORDERS, turned, "p_order", S)
    expected = -20 * S * lag(0.04) / (120 * np.pi) * (0.5 + 2 / S) * lag(0.1)
    np.testing.assert_allclose(found, expected, rtol=1e-7)


@pytest.fixture
def moved(started):
    """Return a started model's outputs and rates, with some states and signals replaced."""

    def evaluate(record, states=None, **signals):
        model, start = started(made(record), TERMINAL | ORDERS)
        x = start.state._replace(**states or {})
        s = d.Signals(**TERMINAL | ORDERS | dict(start.signals) | signals)
        return {**model.dynamics(x, s)._asdict(), **model.outputs(x, s)}

    return evaluate


def test_the_field_limiter_of_exac2_takes_over(moved):
    record = "EXAC2 0 0 0 200 0.03 9 -9 2 12 -10 0.6 4 0.8 0 0 0 0 1 4 0 0 0 0"
    assert moved(record, {"ve": 3.9, "va": 9.0})["ve"] == pytest.approx(2 * 4 * 0.1 - 3.9)


def test_a_crowbar_meets_negative_field_current(moved):
    found = [moved(f"SCRX 0.1 10 100 0.05 -4 5 1 {r}", field_current=-0.2) for r in (10, 0)]
    assert [x["field_voltage"] for x in found] == pytest.approx([2, EFD])


def test_a_dc_exciter_computes_its_ceiling():
    for ke, ceiling in ((-0.05, 0.33 * 3.1), (1, 1.33 * 3.1)):
        exciter = made(f"IEEET1 0 60 0.05 0 0 {ke} 0.5 0.04 0.8 0 {CURVE}")
        assert pytest.approx((ceiling, -ceiling)) == (exciter.VRMAX, exciter.VRMIN)


def test_ggov1_s_load_and_acceleration_limiters_take_over(moved):
    record, valve = ggov1(1, 0, 1)[0], POWER.real / 1.5 + 0.2
    hot = moved(record, {"exhaust": 1.1 / 1.5 + 0.2 + 0.01})
    assert hot["last_order"] == pytest.approx(-2 * 0.01)
    racing = moved(record, {"acceleration": -0.003, "valve": valve})
    assert racing["last_order"] / 0.005 == pytest.approx(10 * (0.01 - 0.03))


def test_pidgov_s_gate_keeps_to_its_rates_and_its_ends(moved):
    record = f"PIDGOV 1 {HYDRO}"
    rates = [moved(record, {"order": GATE + by})["gate"] for by in (0.01, 0.1, -0.1)]
    assert rates == pytest.approx([0.05, 0.12, -0.15])
    for gate, power in ((0.96, 1.03), (0.04, -0.35 / 6)):
        found = moved(record, {"gate": gate, "order": 2 * gate - 0.5, "water": power})
        assert found["mechanical_power"] == pytest.approx(power)
        assert found["gate"] * (gate - 0.5) < 0


@pytest.mark.parametrize(
    ("points", "powers"),
    [
        (GATES, [0.175, 0.515, 0.89]),
        ("0.1 0 0 0 0 0.9", [0.15, 0.45, 0.75]),
        ("0.1 0.4 0.4 1 1 1", [0.2, 0.55, 0.85]),
        ("0.1 0 0 0.7 0.6 1.2", [0.15, 0.45, 0.9]),
    ],
)
def test_a_gate_curve_leaves_out_points_that_are_out_of_order(started, points, powers):
    governor = made(f"PIDGOV 1 {HYDRO}".replace(GATES, points))
    starts = [started(governor, TERMINAL | {"mechanical_power": p})[1].state for p in powers]
    assert [x.gate for x in starts] == pytest.approx([0.25, 0.55, 0.85])
    assert [x.water for x in starts] == pytest.approx(powers)


@pytest.mark.parametrize(
    ("states", "current", "vr"),
    [
        ({"va": 9.0, "vg": 3.0}, EFD, 2.2 * 4 - 1.5 * 3),
        ({"va": -9.0, "vg": -3.0}, EFD, -2.2 * 3 + 1.5 * 3),
        ({"vg": -9.0}, EFD, 4.5),
        ({"vg": 9.0}, EFD, -3.5),
        ({}, 3.2, 8 * (1.1 * 3 - 3.2)),
        ({}, 5.0, -3.5),
    ],
)
def test_st6b_s_limits_and_its_field_current_limiter(moved, states, current, vr):
    assert moved(ST6B, states, field_current=current)["field_voltage"] == pytest.approx(1.02 * vr)


def test_st6b_has_to_start_below_its_field_current_limit(started):
    needs = {x.upper: x.value for x in started(made(ST6B), TERMINAL)[1].limits}
    vr = EFD / 1.02
    expected = {"VAMAX": (vr + 1.2 * EFD) / 2.2, "ILR": (EFD + vr / 8) / 1.1, "VRMAX": vr}
    assert needs == pytest.approx(expected)


def test_a_diesel_engine_s_dead_time_is_exact_at_low_frequencies(transfer_function):
    governor = made(f"DEGOV1 1 {DIESEL.format(0.5)} 0.04 0.1")
    found = transfer_function(governor, TERMINAL, DRIVES["P"], "mechanical_power", S)
    delay, slow = found / (-0.04 * lag(0.1) * THROTTLE), abs(0.5 * S) < 5.1
    np.testing.assert_allclose(delay[slow], np.exp(-0.5 * S[slow]), rtol=2e-4)
    np.testing.assert_allclose(abs(delay), 1, rtol=1e-7)


@pytest.mark.parametrize(
    "record", [f"DEGOV1 0 {DIESEL.format(0)} 0.04 0.1", f"DEGOV {DIESEL.format(0)}"]
)
@pytest.mark.parametrize(("end", "side"), [(1.1, 1), (0.05, -1)])
def test_a_diesel_engine_s_throttle_does_not_wind_up(moved, record, end, side):
    pushed = {"throttle": end + 0.01 * side, "actuator": 0.1 * side, "lead": 0.1 * side}
    found = moved(record, pushed, speed=0.98)
    assert found["mechanical_power"] == pytest.approx(0.98 * end)
    assert found["throttle"] * side < 0


def test_wpidhy_limits_its_gate_s_rate_its_gate_and_its_power(moved):
    rates = [moved(WPIDHY, {"order": GATE + by})["gate"] for by in (0.01, 0.1, -0.1)]
    assert rates == pytest.approx([0.05, 0.12, -0.15])
    for gate, power in ((1.5, 1.03), (0.0, 0.35 / 3)):
        found = moved(WPIDHY, {"gate": gate, "water": power})
        assert (found["mechanical_power"], found["gate"]) == pytest.approx((power, 0))
    powers = [moved(WPIDHY, {"water": x}, speed=1.02)["mechanical_power"] for x in (2.0, 0.0)]
    assert powers == pytest.approx([1.05 - 0.005, 0.1 - 0.005])


@pytest.mark.parametrize("switch", [0, 1, 2])
def test_st8c_s_supplies_and_its_bridge_s_limits(moved, switch):
    first = COMPOUND if switch == 1 else 4.5 - 0.1 * EFD / np.sqrt(3)
    second = 0.6 * abs(CURRENT) - 0.05 * EFD / np.sqrt(3)
    for ceilings, vb1, vb2 in (((8, 2), first, second), ((3.5, 0.2), 3.5, 0.2)):
        found = [moved(ST8C.format(switch, *ceilings), {"vr": x})["field_voltage"] for x in (2, -2)]
        assert found == pytest.approx([1.4 * vb1 + vb2, -1.1 * vb1 + vb2])


def test_st8c_s_regulators_are_limited(moved):
    record = ST8C.format(2, 8, 2)
    for side, order, va in ((1, 3, 1.2), (-1, 0.5, -1)):
        found = moved(record, {"iref": 9.0 * side, "feedback": order - 0.01, "va": 0.0})
        assert found["va"] == pytest.approx(1.5 * 0.01)
        found = moved(record, {"va": 9.0 * side, "vr": 0.0}, stabiliser_voltage=0.01 * side)
        assert (found["vr"], found["va"]) == pytest.approx((1.3 * va, 0))


@pytest.mark.parametrize(("v", "output"), [(1.02, 0.05), (1.15, 0), (0.9, 0)])
def test_a_stabiliser_is_limited_and_cut_off(moved, v, output):
    found = moved(f"ST2CUT 1 0 0 0 {ST2.format(5)}", {"lag1": 1.0}, voltage=d.Phasor(v, 0.0))
    assert found["stabiliser_voltage"] == pytest.approx(output)


@pytest.mark.parametrize(("priority", "ip", "iq"), [(0, np.sqrt(2.25 - 1.3**2), 1.3), (1, 1.5, 0)])
def test_in_a_dip_the_current_limit_holds_and_the_states_freeze(moved, priority, ip, iq):
    signals = {"voltage": d.Phasor(0.4, 0.0), "p_order": 1.0}
    found = moved(f"REECB1 0 0 0 0 {priority} {REECB1}", {"measured": 0.4}, **signals)
    assert (found["ip_command"], found["iq_command"]) == pytest.approx((ip, iq))
    assert found["po"] == found["iq"] == 0


@pytest.mark.parametrize(
    ("v", "left", "ip", "iq"),
    [
        (0.4, 0.0, 0.2, 0.9),  # In a dip both tables limit.
        (1.02, 0.455, 0.1, 0.5),  # 0.05 s after it, both holds last.
        (1.02, 0.205, 0.1, 0.3),
        (1.02, 0.0, 0.7, 0.3),
    ],
)
def test_reeca1_in_a_dip_and_after_it(moved, v, left, ip, iq):
    states = {"measured": v, "dip_timer": left, "kept": 0.1}
    found = moved(f"REECA1 0 0 0 0 0 0 {REECA1}{TABLES}", states, voltage=d.Phasor(v, 0.0))
    assert (found["ip_command"], found["iq_command"]) == pytest.approx((ip, iq))


@pytest.mark.parametrize(
    ("soc", "order", "ip"), [(0.5, -0.51, -0.5), (0.9, -0.51, 0), (0.1, 0.51, 0)]
)
def test_a_battery_stops_when_full_or_empty(moved, soc, order, ip):
    record = f"REECC1 0 0 0 0 0 {REECB1.replace('2 0 1.5', '2 -2 1.5')}{NO_TABLES} 100 0.5 0.9 0.1"
    found = moved(record, {"soc": soc, "po": order})
    assert (found["ip_command"], found["soc"]) == pytest.approx((ip, -POWER.real / 100))


def test_wsieg1_s_dead_band_backlash_and_blocked_valve(moved):
    record, valve = f"WSIEG1 {STEAM} 0.001 0 0.02{' 0' * 10} 0", POWER.real / 1.05
    assert moved(record, speed=1.0009)["lead"] == 0
    assert moved(record, speed=1.003)["lead"] == pytest.approx(25 * 0.002)
    assert moved(record, {"valve": valve + 0.019})["play"] == 0
    assert moved(record, {"valve": valve + 0.03})["play"] == pytest.approx(0.01)
    blocked = record.replace("1 0.3 0.25", "0 0.3 0.25")[:-1] + "2"
    assert moved(blocked, {"valve": valve + 0.1})["play"] == 0


def test_pitch_spills_wind(moved):
    assert moved("WTARA1 0.007 2", pitch_angle=10.0)["mechanical_power"] == pytest.approx(
        POWER.real - 0.56
    )


@pytest.mark.parametrize(
    ("v", "ip", "iq"), [(0.3, 0, 0), (0.65, 0.5 * 0.6, 0), (1.3, None, -0.07), (4, None, None)]
)
def test_a_converter_at_low_and_high_voltage(moved, v, ip, iq):
    record = "REGCA1 1 0.02 10 0.9 0.4 1.2 1.2 0.9 0.4 -1.3 0.02 0.7 99 -99 0.7"
    current = moved(record, {"measured": v, "theta": 0.0}, voltage=d.Phasor(v, 0.0))["injection"]
    assert current.real == pytest.approx(POWER.real / 1.02 if ip is None else ip)
    assert -current.imag == pytest.approx(-1.3 if iq is None else POWER.imag / 1.02 + iq)


@pytest.mark.parametrize("flags", ["0 0", "0 1", "1 1"])
@pytest.mark.parametrize("v", [0.5, 1.0, 1.4])
def test_regcb1_s_active_priority_holds_when_the_voltage_jumps(moved, flags, v):
    voltage = TERMINAL["voltage"] * (v / 1.02)
    injection = moved(f"REGCB1 {flags} 0.02 0.02 99 -99 10 0.01 1.1", voltage=voltage)["injection"]
    # The inner voltage has not moved yet, so the whole jump lies across x = 0.15.
    ip, iq = POWER.real / 1.02, POWER.imag / 1.02 + (1.02 - v) / 0.15
    if flags.endswith("1"):
        expected = ip + 1j * np.sign(iq) * min(abs(iq), np.sqrt(1.1**2 - ip**2))
    else:
        expected = (ip + 1j * iq) * min(1, 1.1 / np.hypot(ip, iq))
    found = voltage * injection.conj()
    assert complex(found.real, found.imag) / v == pytest.approx(expected)
