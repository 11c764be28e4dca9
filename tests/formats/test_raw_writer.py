"""A written `.raw` file reads back to the same records and the same power flow."""

import dataclasses
import warnings
from dataclasses import replace

import numpy as np
import powerio
import pytest

import jaxgrid as jg

pytestmark = pytest.mark.filterwarnings("ignore")
PUBLIC = [
    "readers/IEEE_24_bus_rev35.raw",
    "readers/ThreeMIB_T3W_modified.raw",
    "readers/case89pegase.m",
    "psse-large/wecc240/case.raw",
    "grids/ieee300_composite/case.raw",
    "grids/savnw/case.raw",
]


def written(case, path, **options):
    jg.write_raw(path / "out.raw", case, **options)
    return jg.read(path / "out.raw")


def numbers(record):
    """Return all fields but those that a solution replaces, with infinity as the format has it."""
    if dataclasses.is_dataclass(record):
        solved = ("voltage", "angle", *"pq" * isinstance(record, jg.Generator))
        return [y for k, x in vars(record).items() if k not in solved for y in numbers(x)]
    return [y for x in record for y in numbers(x)] if isinstance(record, tuple | list) else [record]


@pytest.mark.parametrize("revision", [33, 35])
@pytest.mark.parametrize("name", PUBLIC)
def test_public_cases(reference_dir, tmp_path, name, revision):
    case = jg.read(reference_dir / name)
    again, flow = written(case, tmp_path, revision=revision), jg.power_flow(case)
    stored = [bus.voltage * np.exp(1j * bus.angle) for bus in again.buses]
    np.testing.assert_allclose(jg.power_flow(again).voltage, flow.voltage, atol=1e-9)
    np.testing.assert_allclose(stored, flow.voltage[: len(stored)], atol=1e-12)
    if any(isinstance(b, jg.Transformer) and b.b for b in case.branches) or name.endswith(".m"):
        return  # Their records are put in other terms.
    for kind in ("buses", "loads", "generators", "branches", "shunts"):
        old, new = ({r.name: r for r in getattr(x, kind)} for x in (case, again))
        assert old.keys() == new.keys()
        for key in old:
            assert numbers(new[key]) == pytest.approx(numbers(old[key])), key


@pytest.mark.parametrize("revision", [33, 35])
@pytest.mark.parametrize("name", [*(PUBLIC[k] for k in (0, 2, 5)), "grids/hawaii40/case.raw"])
def test_another_reader_finds_the_stored_solution_balanced(reference_dir, tmp_path, name, revision):
    """powerio forms the admittance matrix and the injections from the file by itself."""
    jg.write_raw(tmp_path / "out.raw", jg.read(reference_dir / name), revision=revision)
    network = powerio.parse(str(tmp_path / "out.raw")).value
    v = np.array([bus["vm"] * np.exp(1j * np.radians(bus["va"])) for bus in network.buses])
    at, given = {bus["id"]: i for i, bus in enumerate(network.buses)}, np.zeros(len(v), complex)
    for records, p, q, sign in ((network.generators, "pg", "qg", 1), (network.loads, "p", "q", -1)):
        for x in records:
            given[at[x["bus"]]] += sign * x["in_service"] * complex(x[p], x[q]) / network.base_mva
    assert np.abs(given).max() > 1
    np.testing.assert_allclose(v * (network.calc_admittance_matrix() @ v).conj(), given, atol=1e-7)


@pytest.mark.parametrize("revision", [33, 35])
def test_what_the_format_lacks_is_put_in_other_terms_and_named(tmp_path, revision):
    steps = jg.Regulation(low=0.95, high=1.05, positions=[-0.2, 0, 0.1, 0.2, 0.5])
    taps = jg.Regulation(bus=12, low=0.99, high=1.01, positions=np.linspace(0.9, 1.1, 17))
    case = jg.cases.kundur().add(
        jg.Bus(12, label="O'Brien, Zürich / 北"),
        jg.Transformer(9, 12, x=0.1, b=0.02, ratio=1.05, shift=0.1, circuit="new", regulation=taps),
        jg.Load(12, p=0.2, q_current=0.1, q_impedance=-0.1, area=4),
        jg.Generator(12, p=-0.3, q=0.1, v_set=None),
        jg.Generator(1, q=0.2, v_set=None, id="2"),
        jg.Shunt(12, b=0.2, regulation=steps),
    )
    with pytest.warns(UserWarning, match="becomes circuit 1.*becomes a fixed shunt.*letters"):
        again = written(case, tmp_path, revision=revision)
    np.testing.assert_allclose(jg.power_flow(again).voltage, jg.power_flow(case).voltage, atol=1e-9)
    assert again.buses[-1].label == "O Brien, Zürich / ?" and again.loads[-1].area == 4
    assert numbers(again.shunts[-1].regulation) == pytest.approx(numbers(steps))
    assert numbers(again.branches[-1].regulation) == pytest.approx(numbers(taps))


def test_a_solution_at_reactive_limits_is_stored(tmp_path):
    case = jg.cases.kundur().set({"gen_2_1.q_max": 1.5})
    flow = jg.power_flow(case, reactive_limits=True)
    again = written(case, tmp_path, flow=flow)
    assert again.generators[1].q == pytest.approx(1.5)
    with warnings.catch_warnings(action="error"):
        np.testing.assert_allclose(jg.power_flow(again, reactive_limits=True).voltage, flow.voltage)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda case: case.add(jg.Load(7, p=0.1, id="big")), "more than 2 characters"),
        (lambda case: case.add(jg.Unit("x", None, {"a": jg.Terminal(7)})), "no record for 'x'"),
        (lambda case: replace(case, unsupported=("a FACTS device",)), "unsupported='drop'"),
        (lambda case: case.scale_load(10), "did not converge"),
    ],
)
def test_a_case_that_cannot_be_written_leaves_the_old_file(tmp_path, change, message):
    (tmp_path / "out.raw").write_text("old")
    with pytest.raises(ValueError, match=message):
        written(change(jg.cases.kundur()), tmp_path)
    assert (tmp_path / "out.raw").read_text() == "old"
