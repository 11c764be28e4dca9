"""Shared settings and fixtures.

Compiling takes most of the suite's time. Modules that compile the same programs share an
`xdist_group`, so that one worker runs them all. Machine code is optimised only in the groups
that run for long enough to repay it.
"""

import gc
import os
import re
from contextlib import contextmanager
from pathlib import Path

import jax
import pytest
from hypothesis import settings

import jaxgrid as jg

jax.config.update("jax_enable_x64", True)
# jaxgrid turns these slow passes off itself, but cannot inside a `jit`.
_FLAG = "--xla_disable_hlo_passes=while-loop-invariant-code-motion,apply-xla-transforms"
os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '').replace(_FLAG, '')} {_FLAG}".strip()
jg.speed_up_compiles(cache=None)
gc.set_threshold(100_000, 50, 50)  # Tracing makes millions of objects that stay.
settings.register_profile("quick", max_examples=15, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

ROOT = Path(__file__).parents[1]
OPTIMISED = {"14 buses", "activsg2000", "learned plant", "playback"}
OPTIMISED |= {"droop grids", "every other", "test_stability"}
# These start first, so that the workers finish together.
LONG = OPTIMISED | {"surrogates", "test_calibrate", "test_kundur", "test_clearing"}
LONG |= {"every PSS/E", "test_device"}


def group(item):
    return item.get_closest_marker("xdist_group").args[0]


def pytest_configure():
    # The workers inherit this. OpenBLAS's idle threads spin, and can halve their speed.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("xdist_group") is None:
            item.add_marker(pytest.mark.xdist_group(item.path.stem))
    items.sort(key=lambda item: group(item) not in LONG)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    quick = group(item) not in OPTIMISED
    jax.config.update("jax_disable_most_optimizations", quick)
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = str(quick)  # For processes that a test starts.


def pytest_runtest_teardown(item, nextitem):
    """Drop the compiled programs before Linux refuses a process its 65,531st mapping of memory."""
    maps = Path("/proc/self/maps")
    last = nextitem is not None and group(nextitem) != group(item)
    if last and maps.exists() and maps.read_text().count("\n") > 30_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def reference_dir():
    """The folder of other people's data, which the repository does not hold."""
    folder = Path(os.environ.get("JAXGRID_REFERENCE_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        reason = f"No reference data at {folder}. Set JAXGRID_REFERENCE_DATA to its folder."
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return folder


@pytest.fixture(scope="session")
def documented():
    """Return the most that an error may be: that in a row of docs/validation.md, and a tenth."""
    rows = (ROOT / "docs" / "validation.md").read_text().splitlines()

    def most(*first, column=-1):
        (row,) = [row for row in rows if row.startswith(f"| {' | '.join(map(str, first))} |")]
        return 1.1 * float(re.search(r"[\d.]+(e-\d+)?", row.strip("| ").split("|")[column])[0])

    return most


@pytest.fixture(scope="session")
def code_for():
    """Return a context for a platform's code. A GPU's runs on the default device."""

    @contextmanager
    def context(platform):
        device = jax.devices("cpu")[0] if platform == "cpu" else None
        with jg.dae.for_platform(platform), jax.default_device(device):
            yield

    return context


@pytest.fixture(scope="session")
def check_exports():
    """Return a check that a function lowers for a GPU and a TPU, and never calls the host.

    No product in single precision may leave those devices free to round its factors further.
    """

    def check(function, *args):
        with jg.dae.for_platform("gpu"):  # A TPU takes the same code.
            for platform in ("cuda", "tpu"):
                exported = jax.export.export(jax.jit(function), platforms=[platform])(*args)
                text = exported.mlir_module()
                assert exported.platforms == (platform,)
                assert re.search("stablehlo.(dot_general|while)", text)
                assert not re.search("callback|lapack|xla_cpu|infeed|outfeed|complex<f64>", text)
                products = re.findall(r"stablehlo.dot_general.*f32>+ loc", text)
                assert [x for x in products if "HIGHEST" not in x] == []
        return text

    return check
