"""The packages import only what the table in `docs/architecture.md` allows, and little else."""

import ast
import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import jaxgrid as jg

PACKAGE = Path(jg.__file__).parent
PACKAGES = {path.parent.name for path in PACKAGE.glob("[a-z]*/__init__.py")}


def imported(path, on_load=False):
    """Return the packages of ours that a file imports: anywhere, or as it loads."""
    tree, home = ast.parse(path.read_text()), ".".join(path.relative_to(PACKAGE.parent).parts[:-1])
    names = []
    for node in tree.body if on_load else ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), home)
            names += [f"{module}.{alias.name}" for alias in node.names]
    return {name.split(".")[1] for name in names if name.startswith("jaxgrid.")} & PACKAGES


def test_packages_import_what_the_table_says(root):
    rows = re.findall(r"(?m)^\| `(\w+)` \|.*\|(.*)\|$", (root / "docs/architecture.md").read_text())
    table = {package: set(re.findall(r"`(\w+)`", allowed)) for package, allowed in rows}
    found = {p: set().union(*map(imported, (PACKAGE / p).rglob("*.py"))) - {p} for p in PACKAGES}
    assert found == table
    assert not any(table[p] for p in ("dae", "devices", "surrogates", "identification"))


def test_shared_modules_load_no_physics():
    for path in [*PACKAGE.glob("_[a-z]*.py"), *PACKAGE.glob("_[a-z]*/*.py")]:
        assert imported(path, on_load=True) <= {"dae"}, path


def test_a_clone_needs_no_installing(root):
    assert not any("importlib.metadata" in path.read_text() for path in PACKAGE.rglob("*.py"))
    assert f"version: {jg.__version__}\n" in (root / "CITATION.cff").read_text()


def test_the_import_is_light_and_changes_no_setting():
    code = "import sys, jax, jaxgrid; print(jax.config.jax_enable_x64, *sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    double, *loaded = done.stdout.split()
    assert double == "False" and "jaxgrid.surrogates" in loaded and not done.stderr
    assert not {"optuna", "pandas", "matplotlib"} & set(loaded)
