"""The model reference, and the evidence that each model states."""

import dataclasses
import re
import runpy
from typing import ClassVar

import jax
import pytest

from jaxgrid import devices as d
from jaxgrid.formats._dyr_layouts import record_layouts
from jaxgrid.formats._dyr_names import _known_as

EXPORTED = [getattr(m, name) for m in (d, d.psse) for name in m.__all__ if "Abstract" not in name]
MODELS = [x for x in EXPORTED if isinstance(x, type) and issubclass(x, d.AbstractModel)]


@pytest.fixture(scope="module")
def tool(root):
    return runpy.run_path(str(root / "tools" / "model_reference.py"))


@pytest.fixture(scope="module")
def page(tool):
    return tool["page"]()


def test_the_committed_page_is_what_the_tool_writes(tool, page):
    assert tool["PAGE"].read_text("utf-8") == page, "Run `python tools/model_reference.py`."


def test_every_model_states_its_own_evidence(tool, page):
    for kind in MODELS:
        lead, _, rest = (vars(kind)["evidence"] or "").partition(": ")
        assert lead in tool["LEADS"] and rest.endswith("."), kind
        assert "evidence" not in {field.name for field in dataclasses.fields(kind)}
        assert f"\n### {kind.__name__}\n" in page


def test_evidence_is_not_inherited_and_is_no_parameter():
    class Changed(d.psse.REGCA1):
        pass

    class Checked(Changed):
        evidence: ClassVar = "A field test."

    assert (Changed.evidence, Checked.evidence) == (None, "A field test.")
    assert Changed.typical().evidence is None and d.psse.REGCA1.evidence
    assert jax.tree.leaves(Checked.typical()) == jax.tree.leaves(d.psse.REGCA1.typical())
    assert Checked.record == d.psse.REGCA1.record


def test_the_reader_knows_every_name_on_the_page(page):
    layouts = record_layouts()
    sections = dict(text.split("\n", 1) for text in page.split("\n### ")[1:])
    for name in layouts:
        for line in re.findall(r"Also read as:\*\* (.*)", sections[name]):
            assert {_known_as(x, layouts)[0] for x in re.findall(r"[A-Z]\w+", line)} == {name}


def test_display_equations_are_paragraphs_and_links_have_targets(page):
    for paragraph in page.split("\n\n"):
        assert "$$" not in paragraph or re.fullmatch(r"\$\$[^$\n]+\$\$", paragraph)
        assert paragraph.count("$") % 2 == 0 and "Attributes:" not in paragraph
    headings = {name.lower() for name in re.findall(r"^### (.*)", page, re.M)}
    assert set(re.findall(r"\]\(#(\w+)\)", page)) == headings
