PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

# One thread in each of two workers: more would only compete for the cores.
PYTEST = OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist worksteal

.PHONY: demo test quick lowest lint constraints

demo: .venv/.base
	$(BIN)/krl demo

test: .venv/.dev
	$(PYTEST)

quick: .venv/.dev
	$(PYTEST) @tests/quick.txt

# The quick tests in an environment of their own, where each `>=` in pyproject.toml is an `==`.
lowest: BIN := .venv-lowest/bin
lowest:
	$(PYTHON) -m venv .venv-lowest
	sed -n '/^dependencies/,$$p' pyproject.toml | grep -oE '[a-z0-9-]+>=[0-9.]+' | sed 's/>=/==/' > .venv-lowest/lowest.txt
	$(BIN)/python -m pip install --quiet --constraint .venv-lowest/lowest.txt --editable '.[quick]'
	$(PYTEST) @tests/quick.txt

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Pins what is installed. A build's label, as in torch's "+cpu", is dropped so that the pin holds on any platform.
constraints:
	$(BIN)/python -m pip freeze --exclude-editable | sed 's/+.*//' > constraints.txt

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	touch $@ .venv/.base
