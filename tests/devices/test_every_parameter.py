"""Every parameter of every model, at its usual value and at zero, against differences.

Each unit has a bus of its own beside an infinite one, so that one run tries a parameter of each.
"""

from dataclasses import replace

import jax
import numpy as np
import pytest

import jaxgrid as jg
from jaxgrid import devices as d
from jaxgrid.cases._frequency_units import GRID_FOLLOWING, GRID_FORMING, machine
from jaxgrid.formats._dyr_models import SLOTS

pytestmark = pytest.mark.xdist_group("every parameter")
TS = np.arange(1, 16) / 10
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
# At zero these leave the unit with no steady state, or with no stable one.
CANNOT_BE_ZERO = set()
# A zero in these switches a part of the model off, or on, so the response jumps there.
SWITCHES = set()


@pytest.fixture(scope="module")
def case(root, tmp_path_factory):
    buses = range(1, 24 + len(OTHERS))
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
    assert all(f"'{model}'" in dyr.read_text() for model in SLOTS)
    return jg.read(raw, dyr).set({f"gen_{n}_1.model": m for n, m in enumerate(OTHERS, 24)})


@pytest.fixture(scope="module")
def rounds(case):
    """Return the paths to try together, and a function that compares their derivatives."""
    system, units = case.build(), [g.name for g in case.generators[:-1]]
    events = [
        jg.Step("gen_99_1.v_ref", by=-0.01, at=0.05),
        jg.Step("gen_99_1.angle", by=0.02, at=0.05),
    ]
    quantities = ("active_power", "reactive_power", "speed", "mechanical_*", "field_voltage")
    slots, usual = system._layout.parameters, np.asarray(system._values)
    outputs = [f"gen_*.{quantity}" for quantity in quantities]

    def run(values):
        changed = jg.System(values, system._layout)
        options = {"start": 0.0, "rtol": 1e-9, "atol": 1e-9, "throw": False, "max_steps": 5000}
        return jg.simulate(changed, TS, events, outputs=outputs, **options)

    def traces(values):
        return run(values)["*"]

    owner = np.array([name.partition(".")[0] for name in run(usual).names])

    def compare(paths, at_zero):
        """Yield each path, its error as a share of that allowed, and whether the response jumps."""
        places, values, step = [slots[path].place for path in paths], usual.copy(), 0 * usual
        values[places] *= not at_zero
        signs = np.where(usual[places] < 0, -1, 1)
        step[places] = signs * 1e-4 if at_zero else 1e-3 * usual[places]
        assert run(values).ok, paths
        found, slope = map(np.asarray, jax.jvp(traces, (values,), (step,)))
        near, far = (
            np.asarray(traces(values + k * step)) - found for k in (1, 2 if at_zero else -1)
        )
        expected = 2 * near - far / 2 if at_zero else (near - far) / 2
        for path in paths:
            rows = owner == path.partition(".")[0]
            size, floor = np.abs(expected[rows]).max(), 3e-9
            jumps = at_zero and np.abs(far - 2 * near)[rows].max() > 0.5 * size + floor
            yield path, np.abs(slope - expected)[rows].max() / (0.02 * size + floor), jumps

    paths = [[p for p in system.get(f"{unit}.*") if not slots[p].place.ndim] for unit in units]
    order = np.random.default_rng(0).permutation
    return [order(own).tolist() for own in paths], slots, usual, compare


def together(paths):
    return [[own[i] for own in paths if i < len(own)] for i in range(max(map(len, paths)))]


def named(case, path):
    """Return a path as its model's class and the parameter."""
    unit, *slot, name = path.split(".")
    model = next(g.model for g in case.generators if g.name == unit)
    return f"{type(getattr(model, slot[0]) if slot else model).__name__}.{name}"


def test_at_their_usual_values(rounds):
    paths, _, usual, compare = rounds
    paths = [
        [p for p in own if usual[rounds[1][p].place] not in (0, np.inf, -np.inf)] for own in paths
    ]
    found = [row for chosen in together(paths) for row in compare(chosen, False)]
    assert len(found) > 800 and not {path: error for path, error, _ in found if not error < 1}


def test_at_zero_from_one_side(case, rounds):
    paths, slots, _, compare = rounds

    def may_be_zero(path):
        return (
            slots[path].kind not in ("positive", "limit")
            and named(case, path) not in CANNOT_BE_ZERO
        )

    paths = [list(filter(may_be_zero, own)) for own in paths]
    found = [row for chosen in together(paths) for row in compare(chosen, True)]
    assert len(found) > 400 and {named(case, path) for path, _, jumps in found if jumps} == SWITCHES
    assert not {path: error for path, error, jumps in found if not (jumps or error < 1)}
