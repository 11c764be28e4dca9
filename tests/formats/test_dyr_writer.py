"""Written `.dyr` files read back as the case that they came from."""

import warnings

import equinox as eqx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxgrid as jg
from jaxgrid import devices as d

pytestmark = pytest.mark.filterwarnings("ignore")


def models(case):
    return [(g.model, g.remote_bus) for g in case.generators]


def test_every_model_reads_back(root, reference_dir, tmp_path):
    folders = [path.parent for path in sorted(reference_dir.glob("psse*/*/case.dyr"))]
    assert len(folders) > 20
    for folder in [*folders, root / "tests" / "data" / "andes"]:
        case = jg.read(folder / "case.raw", folder / "case.dyr")
        jg.write_dyr(tmp_path / "new.dyr", case)
        assert eqx.tree_equal(
            models(jg.read(folder / "case.raw", tmp_path / "new.dyr")), models(case)
        )


@given(H=st.floats(1e-7, 1e7), gain=st.floats(-1e20, 1e20))
def test_an_original_keeps_all_but_the_changed_values(reference_dir, tmp_path_factory, H, gain):
    folder, old = reference_dir / "psse" / "stab1", tmp_path_factory.getbasetemp() / "old.dyr"
    extra = "/ Vérifié\n102 'DISTR1' 1 0.5, 1.2 / a relay\n"
    old.write_text(extra + (folder / "case.dyr").read_text(), encoding="utf-16")
    with warnings.catch_warnings(action="ignore"):
        case, new = jg.read(folder / "case.raw", old), old.with_name("new.dyr")
        unit = next(g.name for g in case.generators if getattr(g.model, "stabiliser", None))
        params = {f"{unit}.H": H, f"{unit}.stabiliser.K_T": gain}
        with pytest.raises(ValueError, match=r"DISTR1.*`original=`"):
            jg.write_dyr(new, case, params)
        jg.write_dyr(new, case, params, original=old)
        assert eqx.tree_equal(models(jg.read(folder / "case.raw", new)), models(case.set(params)))
    before, after = old.read_text("utf-16").split(), new.read_text("utf-16").split()
    assert sum(a != b for a, b in zip(before, after, strict=True)) <= 2


@pytest.mark.parametrize("encoding", ["cp1252", "cp1251", "utf-8", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_an_original_keeps_its_bytes(root, tmp_path, encoding, end):
    folder, old = root / "tests" / "data" / "made", tmp_path / "old.dyr"
    text = "/ 20 °C\n" + (folder / "three_bus.dyr").read_text() + "\n/ no line end\x1a"
    text = "\ufeff" * (encoding in ("utf-8", "utf-16-be")) + text.replace("\n", end)
    old.write_bytes(text.encode(encoding))
    case = jg.read(folder / "three_bus.raw", old)
    jg.write_dyr(tmp_path / "new.dyr", case, {"gen_1_1.H": 7.25}, original=old)
    assert (tmp_path / "new.dyr").read_bytes() == text.replace("6.5", "7.25").encode(encoding)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"gen_1_1.machine.r": 0.1}, "not in a .dyr file"),
        ({"gen_1_1.p": 6.0}, "No parameter of a dynamic model"),
        ({"load_7_1.p": 6.0}, "No parameter of a dynamic model"),
        ({"gen_1_1.H": float("nan")}, "must be real"),
    ],
)
def test_what_a_file_cannot_hold_is_refused(tmp_path, params, message):
    with pytest.raises(ValueError, match=message):
        jg.write_dyr(tmp_path / "new.dyr", jg.cases.kundur(), params)
    assert not list(tmp_path.iterdir())


def test_a_model_that_psse_lacks_is_refused(tmp_path):
    case = jg.cases.kundur()
    unit = eqx.tree_at(lambda m: m.governor, case.generators[0].model, d.GovernorTypeII(0.05, 2, 5))
    with pytest.raises(ValueError, match="GovernorTypeII of 'gen_1_1'"):
        jg.write_dyr(tmp_path / "new.dyr", case.set({"gen_1_1.model": unit}))
