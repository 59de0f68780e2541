PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# Many tests wait for a server or a browser, so three processes suit even two cores.
PYTEST := $(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder
# Most of the installed files are never imported, so Python compiles each when it first needs it, and must keep that.
INSTALL := $(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable
unexport PYTHONDONTWRITEBYTECODE

# Tests run in parallel, so each gets one thread for numbers, as the node's own processes do.
export OMP_NUM_THREADS := 1
export OPENBLAS_NUM_THREADS := 1
export ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS := 1

.PHONY: demo test test-long lint bench

demo: $(VENV)/.node
	$(BIN)/cbir-node demo

test: lint
	$(PYTEST) -m "not long"

test-long: $(VENV)/.dev
	$(PYTEST) -m long

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.dev
	$(INSTALL) '.[bench]'
	$(BIN)/python -m benchmarks.speed

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.node: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) .
	touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[dev]'
	touch $@ $(VENV)/.node
