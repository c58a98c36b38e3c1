PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# The development install compiles nothing. With this set, each Ray worker would compile torch anew, for ten seconds.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-on-ray test-in-process lint rehearsal install install-dev

demo: install
	$(BIN)/shiftsweep run demo

# The tests on Ray spend much of their time waiting, which the others fill.
test: lint
	$(MAKE) --jobs 2 --no-print-directory test-on-ray test-in-process

test-on-ray: install-dev
	@if clusters/isolated true 2>/dev/null; then clusters/isolated $(BIN)/pytest tests/cluster; \
	else echo "Skipped tests/cluster: it needs Linux namespaces and iproute2."; fi
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder tests/end_to_end

test-in-process: install-dev
	nice -n 15 $(BIN)/pytest --ignore tests/cluster --ignore tests/end_to_end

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
