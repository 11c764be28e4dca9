PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-all lint docs figures gpu-check

demo: $(VENV)/installed
	$(BIN)/python examples/frequency_study.py

test: $(VENV)/installed
	$(BIN)/python -m pytest -n 2 --dist loadgroup -m "not slow$(if $(LONG),, and not long)"

test-all: $(VENV)/installed
	$(BIN)/python -m pytest -n 2 --dist loadgroup

# It installs nothing: `PYTHON` must have the dependencies, pytest, hypothesis and a GPU's JAX.
gpu-check:
	@$(PYTHON) -c 'import jax; print("Checking on", jax.devices())'
	$(PYTHON) benchmarks/scaling.py --quick
	$(PYTHON) -m pytest -o addopts=--import-mode=importlib -m device tests/test_device.py tests/dae

lint: $(VENV)/installed
	$(BIN)/python -m pip install --quiet --editable ".[lint]"
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright --pythonpath $(BIN)/python

docs: $(VENV)/installed
	$(BIN)/python -m pip install --quiet --editable ".[docs]"
	$(BIN)/zensical build --clean --strict
	$(BIN)/python tools/mathml.py build/site

figures: $(VENV)/installed
	$(BIN)/python -m pip install --quiet --editable ".[peers]"
	$(BIN)/python benchmarks/figures.py $${JAXGRID_REFERENCE_DATA:-../shared/data}

$(VENV)/installed: pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("jaxgrid needs Python 3.11 or later. Try: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[test]"
	@touch $@
