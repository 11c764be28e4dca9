"""Write docs/model-reference.md from the models' classes.

python tools/model_reference.py
"""

import dataclasses
import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from jaxgrid import devices as d
from jaxgrid.formats._dyr_layouts import COMPENSATOR, RecordLayout, record_layouts
from jaxgrid.formats._dyr_names import _ALIASES, SCOPES, USER_LOADS

PAGE = Path(__file__).parents[1] / "docs" / "model-reference.md"
LEADS = {
    "PSS/E trace": "A simulation matches one that PSS/E computed, with no fault in it.",
    "PSCAD trace": "A simulation matches one that PSCAD computed.",
    "ANDES trace": "A simulation matches one that ANDES computed.",
    "Separate implementation": "A simulation matches another program for the same equations.",
    "Closed form": "The model matches transfer functions, check values or an equivalent circuit "
    "that the tests work out. This does not show that PSS/E uses the same equations.",
}
INTRODUCTION = r"""# Model reference

`python tools/model_reference.py` writes this page from the models' classes. Edit those, not this.

[PSS/E models](psse-models.md) explains how records are read, and [Models](models.md) how to
assemble a unit in Python. [Validation](validation.md) gives the errors against each trace.

- A record may also be given in a `USRMDL` record, and under its name with a `U` before the last
  digit or with `U1` at the end. `REGCAU1` is read as `REGCA1`, for example.
- A model with typical values can be made with `typical()`, as in `psse.REGCA1.typical(Tg=0.01)`.
- In the equations, $[a, b]$ after a block marks non-windup limits, $\mathrm{clip}$ is a plain limit
  and $\mathrm{dead}$ a dead band. $w$ is the speed less 1, $\omega_b$ the nominal angular frequency
  and $\omega_s$ the speed of the network frame. $F$ is the rectifier curve of IEEE 421.5."""
SLOTS = "machine exciter compensator governor stabiliser converter control plant torque pitch "
SLOTS += "aerodynamics drive_train generator load hvdc"
# The slots of the models that are no record, by their module.
MODULES = {"_shafts": "shaft", "_machines": "machine", "_flux_machines": "machine"}
MODULES |= {"_exciters": "exciter", "_governors": "governor", "_step_up": "transformer"}
MODULES |= {"_filters": "filter", "_plls": "pll", "_outer_loops": "outer", "_inner_loops": "inner"}
MODULES |= {"_droop_units": "generator", "_units": "generator"}
MACHINES = {"GENCLS": d.ClassicalMachine, "GENROU": d.RoundRotorMachine}
MACHINES |= {"GENROE": d.RoundRotorMachine}
MACHINES |= dict.fromkeys(("GENSAL", "GENSAE"), d.SalientPoleMachine)
# The docstrings of these bases hold no equations.
SILENT = "Model Diagram Regulator Exciter LoadModel ElectricalControl SteamTurbine CurrentLoop"
# The paragraphs of a module's docstring that define symbols or units.
NOTATION = re.compile(r"\$|`code`|[Pp]er unit|kV|rad/s|subtransient")
COMPENSATION = "The unit's exciter measures $|V + (R_C + j X_C) I|$ instead of $|V|$."
COMPENSATION_EVIDENCE = (
    "Closed form: the transfer function of a SEXS with it. On an IEEEX1, it has also been compared "
    "with a PSS/E run of a fault in InterPSS's tests, which no test here repeats: the measured "
    "voltage agrees within 4.7e-6 pu of a 0.071 pu swing."
)


class Model(NamedTuple):
    """A section of the page. IEEEVC has no class, and only a PSS/E record has a layout."""

    name: str
    slot: str
    kind: Any
    layout: RecordLayout | None = None

    @property
    def evidence(self) -> str:
        return COMPENSATION_EVIDENCE if self.name == COMPENSATOR else self.kind.evidence

    @property
    def lead(self) -> str:
        return self.evidence.partition(":")[0]


def records() -> list[Model]:
    kinds = MACHINES | {name: getattr(d.psse, name) for name in d.psse.__all__}
    found = [Model(name, x.slot, kinds.get(name), x) for name, x in record_layouts().items()]
    return sorted(found, key=lambda model: (SLOTS.split().index(model.slot), model.name))


def others() -> list[Model]:
    kinds = [getattr(d, name) for name in d.__all__ if not name.startswith("Abstract")]
    kinds = [x for x in kinds if inspect.isclass(x) and issubclass(x, d.AbstractModel)]
    found = [Model(x.__name__, MODULES[x.__module__.rpartition(".")[2]], x) for x in kinds]
    return sorted(found, key=lambda model: [*MODULES.values()].index(model.slot))


def link(name: str) -> str:
    return f"[{name}](#{name.lower()})"


def paragraphs(docstring: str) -> Iterator[str]:
    """Return a docstring as Markdown, with each paragraph or item of a list on one line."""
    text, _, attributes = inspect.cleandoc(docstring).partition("\nAttributes:\n")
    text = re.sub(r"\$\$.*?\$\$", lambda x: f"\n\n{' '.join(x[0].split())}\n\n", text, flags=re.S)
    items = re.sub(r"^(\w+):", r"- `\1`:", textwrap.dedent(attributes), flags=re.M)
    for paragraph in re.split(r"\n\s*\n", f"{text}\n\n{items}"):
        if paragraph.strip():
            yield "\n".join(" ".join(item.split()) for item in re.split(r"\n(?=- )", paragraph))


def equations(kind: Any) -> Iterator[str]:
    """Return the docstrings of a class and its abstract bases, and their modules' notation."""
    silent = {f"Abstract{name}" for name in SILENT.split()}
    bases = [x for x in kind.__mro__[1:] if x.__name__.startswith("Abstract")]
    yield from paragraphs(kind.__doc__)
    for base in bases:
        if base.__name__ not in silent and not base.__doc__.startswith(f"{base.__name__}("):
            yield f"**Shared equations, from `{base.__name__}`**"
            yield from paragraphs(base.__doc__)
    modules = dict.fromkeys(inspect.getmodule(x) for x in (kind, *bases))
    own, *inherited = ([*paragraphs(module.__doc__ or "")] for module in modules)
    notes = dict.fromkeys([*own, *(text for texts in inherited for text in texts[1:])])
    if notes := [*filter(NOTATION.search, notes)]:
        yield from ("**Notation**", *notes)


def record(name: str, layout: RecordLayout) -> str:
    start = f"'NAME' '{name}'" if layout.slot == "hvdc" else f"BUS '{name}' ID"
    if name in USER_LOADS:
        start = f"BUS 'USRLOD' ID '{name}' {' '.join(map(str, USER_LOADS[name]))}"
    text = textwrap.fill(f"{start} {' '.join(layout.names)} /", 90, subsequent_indent="    ")
    return f"```text\n{text}\n```"


def facts(model: Model) -> Iterator[tuple[str, str]]:
    yield "Slot", f"`{model.slot}`"
    if (layout := model.layout) is not None:
        name, kind = model.name, layout.kind
        if name in MACHINES:
            yield "Classes", f"{link(model.kind.__name__)} on a {link('PowerShaft')}"
        if name == "GENCLS":
            yield "With `H` = 0", f"An {link('IdealSource')}"
        names = [alias for alias, own in _ALIASES.items() if own == name]
        if layout.slot == "load":
            names += [f"{name[:4]}{x}{name[6:]} ({y})" for x, y in SCOPES.items() if x != "BL"]
        yield "Also read as", ", ".join(names)
        yield "May be left off the end", ", ".join(f"`{x}`" for x in layout.defaults())
        if kind is not d.AbstractDiagram:
            used = {field.name for field in dataclasses.fields(kind)}
            used |= {"H", "D", "bus", "bus1", "bus2", "from", "to", "circuit"}
            used |= {x for values in kind.unsupported.values() for x in values.split()}
            yield "Read but not used", ", ".join(f"`{x}`" for x in layout.names if x not in used)
        forms = [f"{name} {form} (`{x}` is not 0)" for form, x in kind.unsupported.items()]
        yield "Not supported", "; ".join(forms)
        yield "Typical values", "Yes" if kind.example else "No"
    yield "Evidence", model.evidence


def section(model: Model) -> Iterator[str]:
    yield f"### {model.name}"
    if model.layout is not None:
        yield record(model.name, model.layout)
    yield "\n".join(f"- **{label}:** {text}" for label, text in facts(model) if text)
    yield from equations(model.kind) if model.kind else [COMPENSATION]


def table(*rows: tuple[Any, ...]) -> str:
    lines = [f"| {' | '.join(map(str, row))} |" for row in rows]
    return "\n".join([lines[0], "|---" * len(rows[0]) + "|", *lines[1:]])


def page() -> str:
    groups = {"PSS/E records": records(), "Other models": others()}
    counts = [
        (lead, meaning, *(sum(x.lead == lead for x in group) for group in groups.values()))
        for lead, meaning in LEADS.items()
    ]
    rows = [(link(x.name), f"`{x.slot}`", x.lead) for group in groups.values() for x in group]
    parts = [INTRODUCTION, "## Summary", table(("Evidence", "What it means", *groups), *counts)]
    parts += [
        "The table counts what the tests check. Each model's section says what that covers, and "
        "gives any [comparison with a fault in PSS/E](validation.md#faults-in-psse)."
    ]
    parts += [table(("Model", "Slot", "Evidence"), *rows)]
    for title, group in groups.items():
        parts += [f"## {title}", *(text for model in group for text in section(model))]
    names = "|".join(x.name for group in groups.values() for x in group)
    return re.sub(f"`({names})`", lambda x: link(x[1]), "\n\n".join(parts)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
