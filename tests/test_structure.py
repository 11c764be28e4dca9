"""The packages import only what the table in `docs/architecture.md` allows, and in no circle."""

import ast
import graphlib
import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import jaxgrid as jg

PACKAGE = Path(jg.__file__).parent
MODULES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}
GRID = ["grid.case", "grid.flow", "grid.assembly", "grid.run"]
SHARED = {"common", "compiling", "results"}


def imported(module):
    """Return the modules of ours that one imports, in a function or for its types too."""
    path, found = MODULES[module], set()
    home = module if path.name == "__init__.py" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            source = importlib.util.resolve_name("." * node.level + (node.module or ""), home)
            names = (f"{source}.{alias.name}" for alias in node.names)
            found |= {name if name in MODULES else source for name in names}
    return found & set(MODULES)


def package_of(module):
    name = module.removeprefix("jaxgrid.")
    return next((p for p in GRID if f"{name}.".startswith(f"{p}.")), name.partition(".")[0])


IMPORTS = {module: imported(module) for module in MODULES}
PACKAGES = {package_of(m) for m, path in MODULES.items() if path.parent != PACKAGE}
BETWEEN = {
    package: {package_of(x) for m in MODULES if package_of(m) == package for x in IMPORTS[m]}
    - {package, "_version"}
    for package in PACKAGES
}


def test_no_modules_and_no_packages_import_each_other():
    for graph in (IMPORTS, BETWEEN):
        assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(graph) > 10


def test_packages_import_what_the_table_says(root):
    text = (root / "docs/architecture.md").read_text()
    rows = re.findall(r"(?m)^\| `([\w.]+)` \|.*\|(.*)\|$", text)
    table = {package: set(re.findall(r"`([\w.]+)`", allowed)) for package, allowed in rows}
    assert {package: found - SHARED for package, found in BETWEEN.items()} == table


def test_the_parts_of_the_grid_and_the_shared_packages_have_one_way_in():
    for module, names in IMPORTS.items():
        for name in names:
            if package_of(name) in {*GRID, *SHARED, "grid", "studies", "sweeps"} - {
                package_of(module)
            }:
                assert name == f"jaxgrid.{package_of(name)}", f"{module} imports {name}"
    assert {path.stem for path in PACKAGE.glob("*.py")} == {"__init__", "_version"}


def test_a_clone_needs_no_installing(root):
    assert not any("importlib.metadata" in path.read_text() for path in PACKAGE.rglob("*.py"))
    assert f"version: {jg.__version__}\n" in (root / "CITATION.cff").read_text()


def test_the_import_is_light_and_changes_no_setting():
    code = "import sys, jax, jaxgrid; print(jax.config.jax_enable_x64, *sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    double, *loaded = done.stdout.split()
    assert double == "False" and "jaxgrid.surrogates" in loaded and not done.stderr
    assert not {"optuna", "pandas", "matplotlib"} & set(loaded)
