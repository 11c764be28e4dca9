"""The public names and signatures, which later releases keep.

After adding to them, rewrite the list with `python tests/test_interface.py`. A line that this
removes or changes breaks users' programs, unless it only gains an optional argument.
"""

import dataclasses
import inspect
import re
from pathlib import Path

import jaxgrid as jg
import jaxgrid.gym

PINNED = Path(__file__).parent / "data" / "interface.txt"
MODULES = jg, jg.cases, jg.dae, jg.devices, jg.devices.psse, jg.identification, jaxgrid.gym
STUDIES = {
    "jaxgrid.cases.frequency_study()": jg.cases._frequency.FrequencyStudy,
    "jaxgrid.cases.identification_study()": jg.cases._identification.IdentificationStudy,
}
# Users get these from functions, so their constructors are no promise.
RESULTS = {jg.System, jg.CTESN, jg.Calibration, jg.Modes, jg.Playback, jg.PowerFlow, jg.StateSpace}
RESULTS |= {jg.SweepResult, jg.NeuralDevice, jg.NeuralPart, jg.SimulationError, jg.dae.Report}
RESULTS |= {jg.identification.ARX, jg.identification.NeuralODE, *STUDIES.values()}
RESULTS |= {jg.identification.GreyBox, jg.identification.GraphODE}
RESULTS |= {jg.NeuralEquivalent, jg.State, jg.StepperState, jg.Equations}


def signature(function):
    found = inspect.signature(function)
    bare = [p.replace(annotation=p.empty) for p in found.parameters.values() if p.name != "self"]
    return str(inspect.Signature(bare))


def members(kind):
    fields = [f.name for f in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else []
    if kind in RESULTS or kind is jg.Solution:
        yield from (name for name in (*fields, *getattr(kind, "_fields", ())) if name[0] != "_")
    if issubclass(kind, jg.devices.AbstractModel) and not kind.__name__.startswith("Abstract"):
        yield from [f"fit{signature(kind.fit)}"] if hasattr(kind, "fit") else []
    elif "Kvaerno" not in kind.__name__ and kind not in (jg.dae.DAE, jg.dae.DAETerm):
        ours = [base for base in kind.__mro__ if base.__module__.startswith("jaxgrid")]
        for name in sorted({name for base in ours for name in vars(base)} - set(fields)):
            if name[0] != "_" or name == "__call__":
                if isinstance(member := getattr(kind, name, None), property):
                    yield name
                elif callable(member):
                    yield f"{name}{signature(member)}"


def interface():
    exported = {f"{m.__name__}.{name}": getattr(m, name) for m in MODULES for name in m.__all__}
    for name, item in (exported | STUDIES).items():
        if not inspect.ismodule(item):
            yield name if item in RESULTS else name + signature(item)
            if inspect.isclass(item):
                yield from (f"{name}.{member}" for member in members(item))


def test_the_interface_is_the_pinned_one():
    assert list(interface()) == PINNED.read_text().splitlines()


def test_nothing_is_exported_by_accident_or_without_a_docstring():
    for module in MODULES:
        for name, item in vars(module).items():
            if name[0] != "_" and not inspect.ismodule(item):
                assert name in module.__all__ and not item.__doc__.startswith(f"{name}(")
    packages = Path(jg.__file__).parent.glob("*/**/*.py")
    assert {path.parent.name for path in packages if path.name[0] != "_"} == set()


def test_the_reference_lists_every_name(root):
    listed = {
        name
        for page in root.glob("docs/api/*.md")
        for name in re.findall(r"^::: (\S+)", page.read_text(), re.MULTILINE)
    }
    listed.add("jaxgrid.devices.psse")  # The model reference has these, and a test of its own.
    for module in MODULES:
        names = {f"{module.__name__}.{n}" for n in module.__all__}
        missing = names - listed - {m.__name__ for m in MODULES}
        assert module.__name__ in listed or not missing


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in interface()))
