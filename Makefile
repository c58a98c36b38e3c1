PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint rehearsal install install-dev

demo: install
	$(BIN)/shiftsweep run demo

test: lint
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder --ignore tests/cluster
	@if clusters/isolated true 2>/dev/null; then clusters/isolated $(BIN)/pytest tests/cluster; \
	else echo "Skipped tests/cluster: it needs Linux namespaces and iproute2."; fi

rehearsal: install-dev
	$(BIN)/python clusters/rehearsal.py

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(VENV)/.installed
install-dev: $(VENV)/.installed-dev

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or newer is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/pip
	@# Compiling every module of every dependency takes longer than compiling those that are imported.
	$(BIN)/pip install --no-compile --editable '.[dev]'
	touch $@ $(VENV)/.installed
