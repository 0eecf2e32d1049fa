PYTHON ?= python3
BIN := .venv/bin
FLOORS := .venv/floors
# Three processes keep two cores busy, since the tests of the UI and the report often wait.
TESTS := -q -n 3 --dist loadfile --no-loadscope-reorder
# The tests start many processes, and each would otherwise compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo ui test lint docs benchmark floors

demo: .venv/installed
	$(BIN)/soc-pipeline run

ui: .venv/installed
	$(BIN)/soc-pipeline ui

test: .venv/installed-dev
	$(BIN)/pytest $(TESTS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: .venv/installed
	$(BIN)/python docs/generate.py

benchmark: .venv/installed-dev
	$(BIN)/python -m benchmarks

# Proves the floors in pyproject.toml: the tests, with the oldest allowed release of every dependency.
floors: .venv/installed-dev
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(FLOORS)
	$(BIN)/uv pip install --quiet --python $(FLOORS) --resolution lowest-direct --editable '.[dask,test]'
	$(FLOORS)/bin/pytest $(TESTS)

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

# This also installs GAMS's packages, which come under GAMS's own terms, to test the GDX export.
.venv/installed-dev: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch .venv/installed $@
