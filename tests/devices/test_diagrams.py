"""A user's diagram in a `.dyr` file, and how often a diagram is traced."""

from dataclasses import replace
from typing import ClassVar

import jax
import pytest

import jaxgrid as jg
from jaxgrid import devices as d

NETWORK = """mpc.baseMVA = 100;
mpc.bus = [1 3 50 10 0 0 1 1 0 230 1 1.1 0.9];
mpc.gen = [1 50 0 100 -100 1 100 1 100 0];
mpc.branch = [];"""
MACHINE = "1 'GENSAL' 1  5 0.05 0.1 4 0 1.5 1.2 0.4 0.25 0.12 0 0 /\n"
PASSES = []


class Valve(d.AbstractDiagram):
    damped: int = d.flag(0, 1)
    R: float = d.positive()
    TOP: float = d.limit()
    T: float = d.non_negative(default=0.5)
    p_ref: float = d.set_point()

    slot: ClassVar = "governor"
    record: ClassVar = "damped delay R TOP T"
    unsupported: ClassVar = {"with a delay": "delay"}
    locks: ClassVar = ("TOP",)

    def rest(self, s):
        return d.Start({}, {"p_ref": s.mechanical_power})

    def diagram(self, b, s):
        PASSES.append(self)
        order = self.p_ref - (s.speed - 1) / self.R
        return {"mechanical_power": b.lag("valve", order, self.T, (None, "TOP"))}


class Emf(d.AbstractDiagram):
    X: float = d.positive()

    slot: ClassVar = "machine"
    record: ClassVar = "H D X"

    def diagram(self, b, s):
        return {}


@pytest.fixture
def read(tmp_path):
    def read(text, models=(Valve, Emf)):
        (tmp_path / "case.m").write_text(NETWORK)
        (tmp_path / "case.dyr").write_text(text)
        return jg.read(tmp_path / "case.m", tmp_path / "case.dyr", models=models)

    return read


def test_a_users_records_are_read_and_written(read, tmp_path):
    case = read("1 'EMF' 1  4 0.5 0.3 /\n1 'VALVE' 1  1 0 0.05 0.9 / kept\n")
    unit = case.generators[0].model
    assert (unit.shaft.H, unit.machine, unit.governor) == (4, Emf(0.3), Valve(1, 0.05, 0.9, 0.5))
    new, original = tmp_path / "new.dyr", tmp_path / "case.dyr"
    jg.write_dyr(new, case, {"gen_1_1.governor.R": 0.04}, original=original)
    assert new.read_text() == original.read_text().replace("0.05", "0.04")
    with pytest.raises(ValueError, match=r"line 2.*leaves out T, which has changed"):
        jg.write_dyr(new, case, {"gen_1_1.governor.T": 1.0}, original=original)
    jg.write_dyr(new, case)
    assert read(new.read_text()).generators == case.generators


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ("1 0 0.05", "VALVE takes 4 to 5 values after its id, but has 3"),
        ("1 0 0 0.9", "R of VALVE is 0, but must be positive"),
        ("2 0 0.05 0.9", "damped of VALVE is 2, but must be one of 0, 1"),
    ],
)
def test_its_fields_check_a_record(read, values, message):
    with pytest.raises(ValueError, match=f"line 2.*{message}"):
        read(f"{MACHINE}1 'VALVE' 1 {values} /")


def test_what_it_lacks_or_locks_is_named(read):
    for values, message in ("1 2 0.05 1", "VALVE with a delay"), ("1 0 0.05 0", "TOP = 0"):
        with pytest.warns(UserWarning, match=message):
            read(f"{MACHINE}1 'VALVE' 1 {values} /")
    with pytest.warns(UserWarning, match="VALVE"):
        assert read(f"{MACHINE}1 'VALVE' 1 1 0 0.05 1 /", ()).unsupported_models


@pytest.mark.parametrize(
    ("members", "message"),
    [({"slot": None}, "The `slot` of Odd is None"), ({"record": "damped TOP"}, "Odd has no R")],
)
def test_a_class_that_describes_no_record_is_refused(read, members, message):
    with pytest.raises(ValueError, match=message):
        read(MACHINE, [type("Odd", (Valve,), members)])


def test_a_state_without_a_start_or_an_equation_is_named(read):
    class Unstarted(Valve):
        def diagram(self, b, s):
            return {"mechanical_power": b.state("steam")}

    class Undriven(Unstarted):
        def rest(self, s):
            return d.Start({"steam": 0.5}, {"p_ref": 0.5})

    case = read(MACHINE)
    for kind, message in (Unstarted, "no starting value for its state"), (Undriven, "no equation"):
        unit = replace(case.generators[0].model, governor=kind(0, 0.05, 1.0))
        with pytest.raises(ValueError, match=f"{kind.__name__} .*{message}"):
            case.set({"gen_1_1.model": unit}).build()


def test_a_diagram_runs_once_at_rest_and_once_in_motion(read):
    def nadir(system):
        return jg.nadir(jg.simulate(system, [0.0, 1.0], [jg.Step("load_1_1.p", by=0.1, at=0.0)]))

    PASSES.clear()
    system = read(f"{MACHINE}1 'VALVE' 1 0 0 0.05 1 /").build()
    jax.eval_shape(jax.grad(nadir), system)
    jax.eval_shape(lambda s: jax.jvp(nadir, (s,), (s,)), system)
    assert len(PASSES) == 2
