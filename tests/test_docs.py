"""The code in the README and the docs runs, and so does the demo."""

import re
import runpy
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxgrid as jg

ROOT = Path(__file__).parents[1]
CODE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
SLOW = "surrogates.md", "wide-surrogates.md", "identification.md", "gradients.md"


@pytest.fixture(scope="module", autouse=True)
def shared_fits():
    """The manual and two examples make the same fit of the 14-bus study, so it is made once."""
    fit, made = jg.CTESN.fit, {}

    def once(study, samples, *, key, **options):
        if options:
            return fit(study, samples, key=key, **options)
        index = study, samples, tuple(jax.random.key_data(key).tolist())
        if index not in made:
            made[index] = fit(study, samples, key=key)
        return made[index]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jg.CTESN, "fit", staticmethod(once))
        yield


def with_its_programs(page):
    """A page runs on the worker that compiles the same programs for other tests."""
    code = "".join(CODE.findall(page.read_text()))
    groups = {"frequency_study": "14 buses", "playback": "playback", "kundur": "test_kundur"}
    group = next((groups[word] for word in groups if word in code), page.name)
    long = [pytest.mark.long] * (page.name not in ("README.md", "networks.md", "block-diagrams.md"))
    long += [pytest.mark.slow] * (page.name in SLOW)
    return pytest.param(page, marks=[pytest.mark.xdist_group(group), *long], id=page.name)


@pytest.mark.parametrize(
    "page", [with_its_programs(p) for p in PAGES if CODE.search(p.read_text())]
)
def test_page_runs_and_prints_what_it_says(page, tmp_path, monkeypatch, capsys):
    """A comment after a `print` is what it prints, and then perhaps a remark after " -- "."""
    monkeypatch.chdir(tmp_path)
    code = "\n".join(CODE.findall(page.read_text()))
    script = tmp_path / "page.py"
    script.write_text(code)
    runpy.run_path(str(script))
    promised = re.findall(r"^print\(.*\)  # (.*)$", code, re.MULTILINE)
    printed = capsys.readouterr().out.splitlines()
    assert promised and len(printed) == len(promised)
    for line, comment in zip(printed, promised, strict=True):
        assert comment.partition(" -- ")[0] == line


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"


@pytest.mark.xdist_group("14 buses")
@pytest.mark.slow
def test_frequency_example(tmp_path, capsys):
    runpy.run_path(str(ROOT / "examples" / "frequency_study.py"))["main"](
        ["--output", str(tmp_path)]
    )
    printed = capsys.readouterr()
    assert "59.628 Hz" in printed.out and not printed.err
    ctesn, plain = map(float, re.findall(r"^(?:CTESN|Plain \w+) +(\S+)", printed.out, re.M))
    assert 0 < ctesn < min(plain / 30, 0.05)
    assert len(jg.load(tmp_path / "surrogate.npz").names) == 47
    assert {path.name for path in tmp_path.glob("*.png")} == {"traces.png", "maps.png"}


@pytest.mark.xdist_group("14 buses")
@pytest.mark.slow
def test_least_grid_forming_example(tmp_path, capsys):
    """The full model meets the limits at the answer, and misses one just below it."""
    runpy.run_path(str(ROOT / "examples" / "least_grid_forming.py"))["main"](
        ["--output", str(tmp_path)]
    )
    printed = capsys.readouterr().out
    share = float(re.findall(r"share is (0\.\d+)", printed)[0])
    assert "model confirms" in printed and (tmp_path / "least_share.png").exists()
    below = jg.cases.frequency_study(14)({"cig": 0.7, "gfm": share - 0.002})
    assert jg.nadir(below) < 59.6 or jg.rocof(below) < -0.45


@pytest.mark.xdist_group("droop grids")
@pytest.mark.slow
def test_identification_examples(tmp_path, capsys):
    """Even a third of the default training meets the study's aims on voltage and frequency."""

    def run(name, *flags):
        runpy.run_path(str(ROOT / "examples" / name))["main"](["--output", str(tmp_path), *flags])
        return np.array(re.findall(r"\d+\.\d{3}", capsys.readouterr().out), float)

    linear, neural = run("identify_ieee9.py", "--steps", "800").reshape(2, 2, 3)
    assert np.all(neural[0] < 1.2 * linear[0]) and np.all(neural[1] < linear[1] / 10)
    plain, optimised = run("choose_set_points.py").reshape(2, 2)
    assert optimised[1] < plain[1] / 2
    np.testing.assert_allclose([plain[0], optimised[0]], [plain[1], optimised[1]], rtol=0.05)
    assert len(list(tmp_path.glob("*.png"))) == 3
