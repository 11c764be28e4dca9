"""Faults along a line and unbalanced faults, against explicit networks and textbook values."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxgrid as jg
from jaxgrid import devices as d

TS = np.linspace(0, 2, 201)
LINE = {"r": 0.02, "x": 0.4, "b": 0.1}
FINE = {"rtol": 1e-9, "atol": 1e-9, "max_step": 0.004}
OUTPUTS = ["gen_2_1.rotor_angle", "bus_1.voltage_magnitude", "bus_2.voltage_magnitude"]


def grid(*branches, buses=()):
    machine = d.SynchronousGenerator(shaft=d.Shaft(H=5.0, D=4.0), machine=d.ClassicalMachine(0.3))
    return jg.Case(
        [jg.Bus(1, slack=True), jg.Bus(2), *map(jg.Bus, buses)],
        generators=[jg.Generator(1, d.IdealSource(0.0, 0.1)), jg.Generator(2, machine, p=0.6)],
        branches=[jg.Line(1, 2, x=0.5, circuit="2"), *branches],
    )


@pytest.fixture(scope="module")
def system():
    return grid(jg.Line(1, 2, **LINE, b_to=-0.03)).build()


def run(system, *events, ts=TS, **options):
    return jg.simulate(system, ts, events, outputs=OUTPUTS, **FINE | options)


def test_a_line_fault_is_a_bus_fault_on_a_split_line_with_a_breaker_at_each_end(system):
    """The line has no charging, so that both forms start from one power flow."""
    system, m = system.set({"branch_1_2_1.b": 0.0}), 0.3
    first, second = ({k: share * LINE[k] for k in "rx"} for share in (m, 1 - m))
    breakers = jg.Line(1, 4, x=1e-7), jg.Line(5, 2, x=1e-7)
    sections = jg.Line(4, 3, **first), jg.Line(3, 5, **second, b_to=-0.03)
    split = grid(*breakers, *sections, buses=(3, 4, 5)).build()
    expected = run(
        split,
        jg.BusFault("bus_3", 0.1, 0.4, r=0.01, x=0.02),
        jg.TripBranch("branch_1_4_1", 0.25, reclose=1.0),
        jg.TripBranch("branch_5_2_1", 0.18, reclose=1.0),
    )
    options = {"reclose": 1.0, "r": 0.01, "x": 0.02}
    sol = run(
        system, jg.LineFault("branch_2_1_1", 0.1, 0.18, where=1 - m, remote_clear=0.25, **options)
    )
    assert np.ptp(expected["gen_2_1.rotor_angle"]) > 0.2
    # The breakers of 1e-7 pu cost the reference that much in rounding.
    np.testing.assert_allclose(sol["*"], expected["*"], atol=1e-5)
    assert sol.log()[["time", "event", "target"]].to_numpy().tolist() == [
        [0.1, "fault", "branch_1_2_1"],
        [0.18, "open", "branch_1_2_1 at bus_2"],
        [0.25, "open", "branch_1_2_1 at bus_1"],
        [0.25, "clear", "branch_1_2_1"],
        [0.25, "trip", "branch_1_2_1"],
        [1.0, "reclose", "branch_1_2_1"],
    ]


@pytest.mark.parametrize("m", [0.0, 0.3, 1.0])
def test_the_faulted_line_is_two_pi_sections_with_the_node_between_eliminated(m):
    from jaxgrid.devices._network import FaultedBranch

    z, b, fault, v = 0.02 + 0.4j, 0.1, 2 - 30j, np.array([1.0 + 0.1j, 0.9 - 0.2j])
    near = np.clip(m, 1e-7, 1 - 1e-7)
    y1, y2, c1, c2 = 1 / (near * z), 1 / ((1 - near) * z), 0.5j * m * b, 0.5j * (1 - m) * b
    y = np.diag([y1 + c1, y2 + c2]) - np.outer([y1, y2], [y1, y2]) / (y1 + y2 + c1 + c2 + fault)
    branch = FaultedBranch(**LINE, fault_where=m, fault_g=fault.real, fault_b=fault.imag)
    found = branch.currents(*(d.Phasor(x.real, x.imag) for x in v))[1:]
    np.testing.assert_allclose([complex(x.real, x.imag) for x in found], -y @ v, atol=1e-4)


@pytest.mark.long
def test_position_and_times_have_gradients(system):
    def swing(x, **options):
        fault = jg.LineFault(
            "branch_1_2_1",
            x[0],
            x[1],
            where=x[2],
            remote_clear=x[3],
            reclose=x[4],
            kind="slg",
            z0=x[5],
        )
        return jnp.sum(
            run(system.set({"branch_1_2_1.x": x[6]}), fault, **options)["gen_2_1.rotor_angle"][-50:]
            ** 2
        )

    x = np.array([0.105, 0.185, 0.7, 0.255, 0.905, 2.0, 0.4])
    differences = [(swing(x + h) - swing(x - h)) / 2e-4 for h in 1e-4 * np.eye(7)]
    assert np.abs(differences).min() > 0.01
    np.testing.assert_allclose(jax.grad(swing)(x), differences, rtol=2e-5)
    # Reverse mode is within the manual's 0.1% at the default tolerance, with an infinite bus too.
    usual = jax.grad(swing)(x, rtol=5e-7, atol=5e-7, max_step=np.inf)
    np.testing.assert_allclose(usual, differences, rtol=1e-3)


@pytest.mark.parametrize(
    ("kind", "z0", "left"),
    [("3ph", None, 0), ("slg", 3.0, 0.8), ("ll", None, 0.5), ("llg", 3.0, 3 / 7)],
)
def test_the_voltage_that_each_kind_leaves(system, kind, z0, left):
    """With Z2 = Z1, Z0 = 3 Z1 and no fault impedance, from the sequence networks."""
    sol = run(system, jg.BusFault("bus_2", 0.01 - 1e-7, 0.05, kind=kind, z0=z0, x=0))
    before, during = sol["bus_2.voltage_magnitude"][:2]
    assert float(during / before) == pytest.approx(left, abs=1e-5)


def test_an_unbalanced_fault_on_a_line_sees_the_impedance_at_its_own_point(system):
    """Half the voltage is left at a line-to-line fault, so each end falls half as far as in a
    three-phase one.
    """
    system, outputs = (
        system.set({"branch_1_2_1.b": 0.0}),
        ["bus_?.voltage_real", "bus_?.voltage_imag"],
    )
    bolted, half = (
        np.diff(
            jg.simulate(
                system,
                [0, 1e-7],
                jg.LineFault("branch_1_2_1", 0.0, x=0, where=0.6, kind=kind),
                outputs=outputs,
            )["*"]
        )
        for kind in ("3ph", "ll")
    )
    assert np.abs(bolted).max() > 0.3
    np.testing.assert_allclose(half, bolted / 2, atol=1e-5)


@pytest.mark.slow
def test_a_batch_of_lines_and_places_equals_its_single_runs(system):
    def lowest(branch, where):
        fault = jg.LineFault(branch, 0.1, 0.2, where=where, kind="ll")
        return run(system, fault, throw=False)["bus_2.voltage_magnitude"][15]

    lines, places = (
        np.append(system.index("branch_*"), system.index("bus_1")),
        np.array([0.2, 0.9, 0.5]),
    )
    single = [lowest("branch_1_2_2", 0.2), lowest("branch_1_2_1", 0.9)]
    found = jax.vmap(lowest)(lines, places)
    np.testing.assert_allclose(found[:2], single, atol=1e-8)
    assert single[1] < single[0] - 0.1 and found[2] == pytest.approx(1)  # That run never starts.


def test_a_permanent_fault_trips_the_line_again(system):
    sol = run(system, jg.LineFault("branch_1_2_1", 0.1, 0.15, reclose=0.8, permanent=True))
    log = sol.log()
    assert log.event.tolist() == ["fault", "clear", "trip", "reclose", "fault", "clear", "trip"]
    np.testing.assert_allclose(log.time, [0.1, 0.15, 0.15, 0.8, 0.8, 0.85, 0.85])


@pytest.mark.long
def test_a_run_goes_on_into_and_out_of_a_line_fault(system, tmp_path):
    fault, step = jg.LineFault("branch_1_2_1", 0.5, 0.62), jg.Step("gen_2_1.p_ref", by=0.1, at=0.1)
    whole = run(system, step, fault)
    first = run(system, step, ts=TS[:41])
    second = run(system, fault, ts=TS[40:56], initial=first.final)
    jg.save(tmp_path / "state.npz", second.final)
    third = run(system, ts=TS[55:], initial=jg.load(tmp_path / "state.npz"))
    np.testing.assert_allclose(third["*"], whole["*"][:, 55:], atol=1e-6)
    equations = system.equations(second.final)
    assert np.abs(equations.f(0.0, equations.y0)[equations.mass == 0]).max() < 1e-5
    stepper = jg.Stepper(system, 0.2, observations=OUTPUTS, **FINE)
    state, _ = stepper.reset([step, fault])
    for _ in range(4):
        state, seen = stepper.step(state)
    np.testing.assert_allclose([seen[x] for x in OUTPUTS], whole["*"][:, 80], atol=1e-6)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: jg.BusFault("bus_1", 0.1, kind="slg"), "needs `z0`"),
        (lambda: jg.BusFault("bus_1", 0.1, z0=3.0), "no zero sequence"),
        (lambda: jg.BusFault("bus_1", 0.1, kind="2ph"), "Use '3ph'"),
        (lambda: jg.BusFault("bus_1", 0.1, kind="slg", z0=-1.0), "must be positive"),
        (lambda: jg.LineFault("branch_1_2_1", 0.1, 0.2, where=30), "from 0 to 1"),
        (lambda: jg.LineFault("branch_1_2_1", 1.0, 0.1), "not its duration"),
        (lambda: jg.LineFault("branch_1_2_1", 0.1, 0.3, reclose=0.2), "before it is cleared"),
        (lambda: jg.LineFault("branch_1_3_1", 0.1, 0.3), "No branch in service"),
    ],
)
def test_bad_faults(system, make, message):
    with pytest.raises(ValueError, match=message):
        run(system, make())


def test_dynamic_lines_are_refused():
    case = grid(jg.Line(1, 2, **LINE))
    system = replace(case, loads=[jg.Load(2, p=0.1)]).build(lines="dynamic")
    with pytest.raises(ValueError, match="needs a static branch"):
        run(system, jg.LineFault("branch_1_2_1", 0.1, 0.2))
    with pytest.raises(ValueError, match="needs phasor models"):
        run(system, jg.BusFault("bus_2", 0.1, 0.2, r=1e-3, kind="ll"))
