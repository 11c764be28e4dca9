"""Every parameter of every model, at its usual value and at zero, against differences.

Each unit has a bus of its own beside an infinite one, so that one run tries a parameter of each.
"""

from dataclasses import replace
from itertools import zip_longest

import jax
import numpy as np
import pytest

import jaxgrid as jg
from jaxgrid import devices as d
from jaxgrid.cases._frequency_units import GRID_FOLLOWING, GRID_FORMING, machine
from jaxgrid.formats._dyr_layouts import record_layouts

TS, TOLERANCE = np.arange(1, 16) / 10, 1e-9
ROUND, FLUX = machine(0, 14), machine(0, 18)
OTHERS = [
    ROUND,
    FLUX,
    d.SynchronousGenerator(
        shaft=d.Shaft(H=3, D=1),
        machine=d.MarconatoMachine(**vars(FLUX.machine) | {"r": 0.01}, Taa=0.002),
        exciter=d.IntegratorExciter(Kv=1),
        governor=d.GovernorTypeII(R=0.05, T1=1, T2=2),
    ),
    GRID_FORMING,
    replace(GRID_FOLLOWING, outer=replace(GRID_FOLLOWING.outer, crossed=False)),
    replace(
        GRID_FORMING,
        pll=d.ReducedPLL(wlp=400, kp=0.08, ki=4),
        outer=d.VirtualInertiaControl(Ta=2, kd=400, kw=20, kq=0.2, wf=1000),
    ),
    d.DroopGenerator(R=0.05, kq=0.05, T=0.5, H=5),
]


def listed(text):
    """Return `Model.parameter` for rows of some models, a colon and some parameters."""
    rows = [row.split(":") for row in text.strip().splitlines()]
    return {
        f"{m}.{name}" for models, names in rows for m in models.split() for name in names.split()
    }


# At zero these leave the unit with no steady state, or with no stable one.
CANNOT_BE_ZERO = listed("""
    SynchronousGenerator ConverterPlant: p
    CurrentModeControl: kpc
    KauraPLL: kp
    ESST3A ESST4B ST8C: KP
    EXAC2: VLR
    GAST: AT
    GGOV1: Ldref
    IEEEST: A3
    ESAC8B DC4B: KP
    GENTPJ1: xq1
""")
# A zero in these switches a part of the model off or on, so the response jumps there.
SWITCHES = listed("""
    IEEET1 IEEEX1 EXDC2 ESDC1A ESDC2A EXAC1 EXAC2 ESAC1A ESAC6A EXPIC1: E1 E2 S1 S2
    RoundRotorMachine SalientPoleMachine: s10 s12
    IEEET1 IEEEX1 EXDC2 ESDC1A ESDC2A: KE
    IEEEX1 EXDC2 ESDC2A EXAC1 EXAC2 ESAC1A EXST1 ESST1A ESST3A: TB
    ESAC6A: TA TH
    EXPIC1: TA2 TE
    ExciterTypeII: T1 T3
    GovernorTypeII: T2
    TGOV1: T3
    IEEEG1: T1
    GGOV1: Ka Tb Trate
    IEEEST: A2 T2 T5 VCU VCL
    ST2CUT: T3 T6 T8 VCU VCL
    PSS2A PSS2B: T2 T4 T9 Tw1 Tw2 Tw3 Tw4
    REECB1: Vref0
    REPCA1: Tfv
    IEEET2 EXDC1 ESAC8B DC4B: E1 E2 S1 S2
    IEEET2 EXDC1: KE
    EXDC1: TB
    ESAC8B DC4B: KI
    ST5B: TB1 TB2
    GENTPJ1: s10 s12 Tq1
    IEESGO: T3
    IEEEG2: T1
    WSIEG1: T1 GV2 GV3 GV4 PGV2 PGV3 PGV4
    IEE2ST: T3 T6 T8 VCU VCL
    PSS2C: T2 T4 T9 T13 Tw1 Tw2 Tw3 Tw4 PSSON PSSOFF
    PIDGOV WPIDHY: G1 G2
    DEGOV1 DEGOV: T1 T5
""")
# Near zero these act through a limit or a dead band, and are linear only within the noise.
KINKED = listed("""
    ESST1A: TF
    GGOV1: Aset R db
    STAB1 STAB2A: HLIM
    WSIEG1: db1 db2
    REECB1: dbd1 dbd2
    REPCA1: dbd1 dbd2 fdbd1 fdbd2
""")
# A servo's time is at least 0.1 ms and a derivative's 1 µs, so their differences start there.
LEAST = dict.fromkeys(listed("GGOV1: Tact\nIEEEG1 WSIEG1: T3\nREECB1: Tiq Tpord\nREGCA1: Tg"), 1e-4)
LEAST |= dict.fromkeys(listed("IEEEST: T6\nST2CUT IEE2ST: T4\nEXPIC1: TF1\nGGOV1: Tdgov"), 1e-6)
LEAST |= dict.fromkeys(listed("IEEET1 IEEEX1 EXDC2 ESDC2A EXAC1 EXAC2 ESAC1A EXST1: TF"), 1e-6)

LEAST |= dict.fromkeys(listed("IEEET2 EXDC1 DC4B: TF\nESAC8B DC4B: TD"), 1e-6)
LEAST |= dict.fromkeys(listed("PIDGOV: Tb"), 1e-4)
LEAST |= dict.fromkeys(listed("PIDGOV WPIDHY: Ta\nWPIDHY: Tb"), 1e-6)
LEAST |= dict.fromkeys(listed("ST6B: TDA"), 1e-6)

# The units with fast states are apart, since their short steps would slow the rest.
FAMILIES = [
    pytest.param("PSS/E", marks=[pytest.mark.xdist_group("every PSS/E"), pytest.mark.slow]),
    pytest.param("other", marks=pytest.mark.xdist_group("every other")),
]


@pytest.fixture(scope="module", params=FAMILIES)
def case(request, root, tmp_path_factory):
    buses = range(1, 35) if request.param == "PSS/E" else range(1, 1 + len(OTHERS))
    sections = [
        [*(f"{n},'',230,2" for n in buses), "99,'',230,3"],
        [f"{n},'1',1,1,1,10,2" for n in buses],
        [],
        [
            *(f"{n},'1',70,0,99,-99,1.02,0,100,0.003,0.25" for n in buses),
            "99,'1',0,0,9,-9,1,0,1e9,0,1",
        ],
        [f"{n},99,'1',0.02,0.15" for n in buses],
    ]
    raw = tmp_path_factory.mktemp("every") / "case.raw"
    raw.write_text("0,100,33\n\n\n" + "".join("\n".join([*rows, "0\n"]) for rows in sections) + "Q")
    dyr = root / "tests" / "data" / "every_model.dyr"
    if request.param == "PSS/E":
        slots = "machine", "exciter", "governor", "stabiliser", "compensator"
        models = [name for name, layout in record_layouts().items() if layout.slot in slots]
        assert all(f"'{model}'" in dyr.read_text() for model in models)
        return jg.read(raw, dyr)
    models = {f"gen_{n}_1.model": model for n, model in enumerate(OTHERS, 1)}
    return jg.read(raw).set(models | {"gen_99_1.model": d.IdealSource(r=0, x=1)})


@pytest.fixture(scope="module")
def system(case):
    return case.build()


@pytest.fixture(scope="module")
def compare(case, system):
    """Return a function from paths to each one's effect, and its error as a share of that allowed.

    The change of the traces over a step must be the mean of their slopes at its two ends.
    """
    events = [
        jg.Step("gen_99_1.v_ref", by=-0.01, at=0.05),
        jg.Step("gen_99_1.angle", by=0.02, at=0.05),
    ]
    quantities = ("active_power", "reactive_power", "speed", "mechanical_*", "field_voltage")
    options = {"outputs": [f"gen_*.{name}" for name in quantities], "start": 0.0, "throw": False}
    table, usual = system._layout.values, np.asarray(system._parameters)
    slots = table.slots

    @jax.jit
    def run(values, step, tolerance):
        def traces(values):
            changed = jg.System(values, system._setup)
            sol = jg.simulate(changed, TS, events, rtol=tolerance, atol=tolerance, **options)
            return sol["*"], sol

        return jax.jvp(traces, (values,), (step,), has_aux=True)

    rough, _, sol = run(usual, np.zeros_like(usual), TOLERANCE)
    noise = np.abs(rough - run(usual, np.zeros_like(usual), TOLERANCE / 30)[0])
    owner = np.array([name.partition(".")[0] for name in sol.names])

    def together(paths, at_zero):
        places, values = [table.among_parameters(path) for path in paths], usual.copy()
        step, beyond = np.zeros((2, len(usual)))
        if at_zero:
            values[places] = 0
            step[places] = np.where(
                usual[places] == 0, 1e-4, (usual[places] / 50).clip(-1e-4, 1e-4)
            )
            beyond[places] = [LEAST.get(named(case, path), 0) for path in paths]
        else:
            step[places] = 0.01 * usual[places]
        first, last = (run(x, step, TOLERANCE) for x in (values, values + beyond + step))
        assert first[2].ok and last[2].ok, paths
        change = np.asarray(last[0] - first[0])
        error = np.abs(2 * change - np.asarray(first[1] + last[1]))
        for path in paths:
            rows = owner == path.partition(".")[0]
            size, floor = np.abs(change[rows]).max(), 10 * np.asarray(noise)[rows].max() + 3e-9
            yield path, (size / floor, error[rows].max() / (0.02 * size + floor))

    def compare(wanted, at_zero):
        order = np.random.default_rng(0).permutation
        units = [system.get(f"{g.name}.*") for g in case.generators[:-1]]
        paths = [order([p for p in own if not slots[p].place.ndim and wanted(p)]) for own in units]
        limits = [str(p) for own in paths for p in own if slots[p].kind == "limit"]
        rounds = zip_longest(*([str(p) for p in own if p not in limits] for own in paths))
        rounds = [limits, *([p for p in some if p is not None] for some in rounds)]
        return dict(row for some in rounds if some for row in together(some, at_zero))

    return compare


def named(case, path):
    """Return a path as its model's class and the parameter."""
    unit, *slot, name = path.split(".")
    model = next(g.model for g in case.generators if g.name == unit)
    return f"{type(getattr(model, slot[0]) if slot else model).__name__}.{name}"


def assert_right(found):
    """Most must also move a trace by far more than the noise. Limits do not."""
    assert not {path: error for path, (_, error) in found.items() if not error < 1}
    assert sum(size > 10 for size, _ in found.values()) > len(found) / 2 > 30


@pytest.mark.slow
def test_at_their_usual_values(system, compare):
    usual, slots = system._values(), system._layout.values.slots
    assert_right(compare(lambda path: 0 < abs(usual[slots[path].place]) < np.inf, False))


def test_at_zero_from_one_side(case, system, compare):
    def smooth(path):
        kind, name = system._layout.values.slots[path].kind, named(case, path)
        return kind not in ("positive", "limit") and name not in CANNOT_BE_ZERO | SWITCHES | KINKED

    assert_right(compare(smooth, True))
