"""A user's load, shunt, line and DC link, against closed forms and the built-in line."""

from dataclasses import replace
from typing import ClassVar, NamedTuple

import jax
import numpy as np
import pytest

import jaxgrid as jg
from jaxgrid import devices as d

TS = np.linspace(0, 2, 41)


class Level(NamedTuple):
    x: float


class Recovering(d.AbstractModel[Level]):
    T: float = d.positive()
    g0: float = d.set_point()
    b0: float = d.set_point()

    def initialize(self, s):
        y = -s.injection / s.voltage * abs(s.voltage) ** 2
        return d.Start(Level(abs(s.voltage) ** -2), {"g0": y.real, "b0": y.imag})

    def outputs(self, x, s):
        return {"injection": -s.voltage * d.Phasor(self.g0, self.b0) * x.x}

    def dynamics(self, x, s):
        return Level((1 - x.x * abs(s.voltage) ** 2) / self.T)


class Link(d.AbstractModel[Level]):
    T: float = d.positive()
    p_ref: float = d.set_point()
    kept: float = d.set_point()

    terminals: ClassVar = ("sending", "meter", "receiving")

    def initialize(self, s):
        sent, got = ((t.voltage * t.injection.conj()).real for t in (s.sending, s.receiving))
        return d.Start(Level(-sent), {"p_ref": -sent, "kept": -got / sent})

    def outputs(self, x, s):
        return {
            "sending.injection": -x.x / s.sending.voltage.conj(),
            "receiving.injection": self.kept * x.x / s.receiving.voltage.conj(),
            "seen": abs(s.meter.voltage),
        }

    def dynamics(self, x, s):
        return Level((self.p_ref - x.x) / self.T)


class Current(NamedTuple):
    i: d.Phasor


class Cable(d.AbstractModel[Current]):
    R: float
    X: float
    B: float

    terminals: ClassVar = ("near", "far")
    rotating: ClassVar = ("i",)
    zero_when_open: ClassVar = True

    def initialize(self, s):
        return d.Start(Current(s.far.injection + s.far.voltage.j * self.B / 2))

    def outputs(self, x, s):
        half = s.frame_speed * self.B / 2
        near, far = s.near.voltage.j * half, s.far.voltage.j * half
        return {"near.injection": -x.i - near, "far.injection": x.i - far}

    def dynamics(self, x, s):
        drop = d.Phasor(self.R, s.frame_speed * self.X) * x.i
        return Current(s.base_speed * (s.near.voltage - s.far.voltage - drop))

    def mass(self):
        return {"i": self.X, "near.voltage": self.B / 2, "far.voltage": self.B / 2}


def source(bus, **values):
    return jg.Generator(bus, d.IdealSource(r=0.0, x=1e-7), **values)


@pytest.fixture(scope="module")
def case():
    """Buses 1 and 2 are stiff islands. 3 and 5 feed like loads, by our line and by the user's."""
    ends = {"receiving": jg.Terminal(2, p=-0.76), "sending": jg.Terminal(1, p=0.8)}
    line = {"r": 0.05, "x": 0.2, "b": 0.1}
    feeder = jg.Generator(3, d.IdealSource(r=0.05, x=0.05))
    return jg.Case(
        [jg.Bus(n, slack=n in (1, 2, 3, 5)) for n in range(1, 7)],
        generators=[source(1, v_set=1.05), source(2), feeder, replace(feeder, bus=5)],
        loads=[
            jg.Load(1, p=0.3, q=0.1, p_current=0.2, model=Recovering(T=0.4)),
            *(jg.Load(n, p=0.8, q=0.1) for n in (4, 6)),
        ],
        shunts=[jg.Shunt(1, b=0.5, model=Recovering(T=0.2))],
        branches=[jg.Line(3, 4, **line), jg.Line(5, 6, **line, model=Cable(0.05, 0.2, 0.1))],
        units=[jg.Unit("link", Link(T=0.25), ends | {"meter": jg.Terminal(4)})],
    )


@pytest.fixture(scope="module")
def system(case):
    return case.build(lines="dynamic")


def run(system):
    events = [jg.Step("gen_1_1.v_ref", to=0.9, at=0.5), jg.Step("link.p_ref", by=0.2, at=0.5)]
    events += [jg.TripBranch(name, 0.7, 0.749) for name in ("branch_3_4_1", "branch_5_6_1")]
    events.append(jg.TripBranch("link", 1.52))
    return jg.simulate(system, TS, events, rtol=1e-8, atol=1e-8)


@pytest.fixture(scope="module")
def sol(system):
    return run(system)


def recovered(T):
    """The share of its first power that a `Recovering` load draws as 1.05 pu falls to 0.9."""
    return np.where(TS > 0.5, 1 + ((0.9 / 1.05) ** 2 - 1) * np.exp(-0.81 * (TS - 0.5) / T), 1)


def test_a_load_and_a_shunt_start_from_the_power_flow_and_follow_their_equations(sol):
    np.testing.assert_allclose(sol["load_1_1.active_power"], 0.51 * recovered(0.4), atol=1e-6)
    expected = -0.5 * 1.05**2 * recovered(0.2)
    np.testing.assert_allclose(sol["shunt_1_1.reactive_power"], expected, atol=1e-6)


def test_a_link_moves_power_between_islands_until_it_is_opened(sol):
    sent = (1 - 0.2 * np.exp(-np.maximum(TS - 0.5, 0) / 0.25)) * (TS < 1.52)
    np.testing.assert_allclose(sol["link.sending.active_power"], sent, atol=1e-6)
    np.testing.assert_allclose(sol["gen_2_1.active_power"], -0.95 * sent, atol=1e-6)
    np.testing.assert_allclose(sol["link.seen"], sol["bus_4.voltage_magnitude"] * (TS < 1.52))
    assert "link.meter.active_power" not in sol


def test_a_users_dynamic_line_is_ours(sol):
    ours, theirs = sol["bus_4.voltage_magnitude"], sol["bus_6.voltage_magnitude"]
    assert abs(ours[15] - ours[0]) > 1e-3
    np.testing.assert_allclose(theirs, ours, atol=1e-9)
    np.testing.assert_allclose(
        sol["branch_5_6_1.i_real"], sol["branch_3_4_1.current_real"], atol=1e-9
    )


@pytest.mark.long
def test_gradients_in_a_terminal_and_a_users_load(system):
    def powers(system):
        sol = run(system)
        return sol["load_1_1.active_power"][16] + sol["link.sending.active_power"][16]

    slopes = jax.grad(powers)(system).get("load_1_1.T", "load_1_1.p", "link.T", "link.sending.p")
    expected = {
        "link.T": -0.2 * 0.3 / 0.25**2 * np.exp(-0.3 / 0.25),
        "link.sending.p": 1.0,
        "load_1_1.T": 0.51 * (recovered(0.4001) - recovered(0.3999))[16] / 2e-4,
        "load_1_1.p": recovered(0.4)[16],
    }
    for path, slope in expected.items():
        assert slopes[path] == pytest.approx(slope, rel=1e-4), path


def test_a_case_edits_and_counts_its_units(case):
    edited = case.set({"link.T": 0.5, "link.receiving.p": -0.7})
    assert (edited.units[0].model.T, edited.units[0].terminals["receiving"].p) == (0.5, -0.7)
    np.testing.assert_allclose(jg.power_flow(edited).p[1], -0.7)
    assert repr(case).endswith("1 units)") and "1 Link" in case.summary()
    assert not case.set({"bus_4.in_service": False})._in_service().units


class Misnamed(Link):
    def outputs(self, x, s):
        return {"sendin.injection": s.sending.voltage}


class Deaf(Link):
    def dynamics(self, x, s):
        return Level(s.meter.frequency)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"link.terminals": {"sending": jg.Terminal(1)}}, "dict with the keys .'sending', 'meter'"),
        ({"link.terminals": dict.fromkeys(Link.terminals, 1)}, "link.sending is 1, but must be"),
        ({"link.terminals": dict.fromkeys(Link.terminals, jg.Terminal(9))}, "sending.bus is 9"),
        ({"link.model": Recovering(T=1.0)}, "'link' has no `terminals`"),
        ({"load_1_1.model": Link(T=1.0)}, "the record has 1 bus. Put it in a `jg.Unit`"),
        ({"link.model": Misnamed(T=1.0)}, "gives 'sendin.injection', but its currents are"),
        ({"link.model": Deaf(T=1.0)}, "'link' reads the signal 'meter.frequency'"),
    ],
)
def test_a_unit_that_does_not_fit_is_named(case, changes, message):
    with pytest.raises(ValueError, match=message):
        case.set(changes).build(lines="dynamic")


def test_a_dyr_file_does_not_lose_a_users_load(case, tmp_path):
    with pytest.raises(ValueError, match="cannot hold the model of 'load_1_1'"):
        jg.write_dyr(tmp_path / "case.dyr", case)
