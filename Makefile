PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LOWEST := build/lowest
OLD_PLAYWRIGHT := $(CURDIR)/build/firefox

# The development install compiles nothing. With this set, each Ray worker would compile torch anew, for ten seconds.
unexport PYTHONDONTWRITEBYTECODE

# Ray's workers give way to every other process by default, so beside the other tests they would starve.
test test-long test-end-to-end test-cluster: export RAY_worker_niceness := 0
# An idle thread of OpenMP spins by default, on a core that another test needs.
test: export OMP_WAIT_POLICY := PASSIVE

# The files without Ray that train whole sweeps or draw reports. `make check` runs every other one, new ones included.
SLOW_TESTS := $(addprefix tests/, \
	core/test_contract.py core/test_device_code.py core/test_replaying.py sweeps/test_packing.py \
	results/test_formats.py results/test_live_page.py sweeps/test_trackers.py results/test_reports.py \
	sweeps/test_benchmark_runs.py sweeps/test_resuming.py sweeps/test_search.py sweeps/test_storage.py \
	sweeps/test_user_methods.py sweeps/test_user_rules.py sweeps/test_warm_ups.py \
	results/test_claims.py sweeps/test_search_spaces.py sweeps/test_limits.py sweeps/test_random_faults.py \
	user_data/test_images.py user_data/test_comparing.py user_data/test_exporting.py results/test_static_pages.py)
WHICH := not long
PYTEST = $(BIN)/pytest -m '$(WHICH)'
WITHOUT_RAY := --ignore tests/cluster --ignore tests/end_to_end
QUICK_TESTS := --numprocesses 2 --dist worksteal $(WITHOUT_RAY) $(addprefix --ignore ,$(SLOW_TESTS))
# Each job's output in one piece, where make is new enough.
SIDE_BY_SIDE := --no-print-directory $(if $(filter output-sync,$(.FEATURES)),--output-sync=target)

.PHONY: docs reference slurm-rehearsal test-lowest test-firefox gpu-kit gpu-check gpu-tests gpu-steps gpu-sweep gpu-sweep-baseline finds-cuda
.PHONY: demo check test test-long test-quick test-cluster test-end-to-end test-in-process lint rehearsal install install-dev

demo: install
	@echo "To watch it, run this in another terminal: $(BIN)/shiftsweep ui runs/demo"
	$(BIN)/shiftsweep run demo
	@echo "To browse its trials and curves: $(BIN)/shiftsweep ui runs/demo"

check: install-dev
	$(MAKE) $(SIDE_BY_SIDE) --jobs 2 lint test-quick

# Five processes for two cores, since the tests on Ray spend much of their time waiting.
test: install-dev
	$(MAKE) $(SIDE_BY_SIDE) --jobs 3 lint test-end-to-end test-in-process test-cluster

test-long: install-dev
	$(MAKE) --no-print-directory WHICH=long test-in-process test-end-to-end test-cluster

test-quick: install-dev
	$(PYTEST) $(QUICK_TESTS)

test-lowest: $(LOWEST)/.installed
	$(LOWEST)/bin/pytest $(QUICK_TESTS)

BROWSER_TESTS = $(shell grep -rl --include 'test_*.py' '^from browsers import' tests)
test-firefox: install-dev $(OLD_PLAYWRIGHT)/playwright
	PYTHONPATH=$(OLD_PLAYWRIGHT)$${PYTHONPATH:+:$$PYTHONPATH} SHIFTSWEEP_TEST_BROWSER=firefox $(PYTEST) $(BROWSER_TESTS)

# Playwright 1.66 opens each page with a command that Firefox 157 does not know.
$(OLD_PLAYWRIGHT)/playwright: | $(BIN)/pip
	$(BIN)/pip install --no-compile --target $(OLD_PLAYWRIGHT) playwright==1.64.1

test-in-process: install-dev
	$(PYTEST) --numprocesses 2 --dist loadfile $(WITHOUT_RAY)

# One test at a time and in order, which keeps those on the shared Ray last in each process.
test-end-to-end: install-dev
	$(PYTEST) --numprocesses 2 --dist load --maxschedchunk 1 tests/end_to_end

test-cluster: install-dev
	@if clusters/isolated true 2>/dev/null; then clusters/isolated $(PYTEST) tests/cluster; \
	else echo "Skipped tests/cluster: it needs Linux namespaces and iproute2."; fi

docs: install-dev
	$(BIN)/mkdocs build
	@echo "Open build/site/index.html, or for its search run: $(BIN)/mkdocs serve"

reference: install-dev
	$(BIN)/python tools/reference_pages.py

rehearsal: install-dev
	$(BIN)/python clusters/rehearsal.py

slurm-rehearsal: install-dev
	$(BIN)/python clusters/slurm_rehearsal.py

# These install nothing, so that they run as they are on a rented machine.
GPU_KIT := $(CURDIR)/build/gpu
GPU_BASELINE := c0e2f3d
in_gpu_kit = PYTHONPATH=$(1)/.src$${PYTHONPATH:+:$$PYTHONPATH} SHIFTSWEEP_DATA=$(GPU_KIT) PYTHONUNBUFFERED=1 $(PYTHON)
GPU_SWEEP := -m shiftsweep run benchmarks/specs/paper-cmnist.yaml --set 'grid.train_size=[20000]' \
	--set train.precision=tf32 --out $$(mktemp -d)/run

gpu-kit:
	mkdir -p $(GPU_KIT)/$(GPU_BASELINE)
	git archive $(GPU_BASELINE) .src core results search_spaces sweeps | tar -x -C $(GPU_KIT)/$(GPU_BASELINE)
	cp -r "$${SHIFTSWEEP_DATA:?must name the folder that holds MNIST}/MNIST" $(GPU_KIT)

gpu-check:
	$(MAKE) --no-print-directory --keep-going --jobs 1 gpu-tests gpu-steps

# Every file with a test for CUDA. Those outside core need the package's other dependencies.
gpu-tests: finds-cuda
	folders=$$($(PYTHON) -c 'import ray, optuna, pydantic' 2>/dev/null && echo tests || echo tests/core); \
	processes=$$($(PYTHON) -c 'import xdist' 2>/dev/null && echo --numprocesses auto --maxprocesses 8 --dist worksteal); \
	$(call in_gpu_kit,$(CURDIR)) -m pytest $$processes -k cuda \
		$$(grep -rlE --include 'test_*.py' '^from reference import .*(DEVICES|NEEDS_CUDA)' $$folders)

gpu-steps: finds-cuda
	$(call in_gpu_kit,$(CURDIR)) benchmarks/gpu.py --baseline $(GPU_KIT)/$(GPU_BASELINE)

gpu-sweep gpu-sweep-baseline: SHELL := bash
gpu-sweep: finds-cuda
	time $(call in_gpu_kit,$(CURDIR)) $(GPU_SWEEP)

gpu-sweep-baseline: finds-cuda
	time $(call in_gpu_kit,$(GPU_KIT)/$(GPU_BASELINE)) $(GPU_SWEEP) --set resources.gpus=0.125

finds-cuda:
	@$(PYTHON) -c 'import sys, torch; torch.cuda.is_available() or sys.exit("torch finds no CUDA device")'

lint: install-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/cfn-lint --regions us-west-2 --include-checks I --template clusters/aws-stack.yaml

install: $(VENV)/.installed
install-dev: $(VENV)/.installed-dev

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or newer is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable '.[sparse,ui]'
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/pip
	@# Compiling every module of every dependency takes longer than compiling those that are imported.
	$(BIN)/pip install --no-compile --editable '.[dev]'
	touch $@ $(VENV)/.installed

# Each bound becomes an exact pin. Left to itself, uv would quietly pass over a bound that cannot be installed.
$(LOWEST)/.installed: pyproject.toml
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/pip install uv
	$(LOWEST)/bin/python -c 'import re, sys, tomllib; \
		needs = tomllib.load(sys.stdin.buffer)["project"]["dependencies"]; \
		print(*(re.sub(r"(\[.*\])?>=([^,]+).*", r"==\2", need) for need in needs), sep="\n")' < $< > $(LOWEST)/pins.txt
	$(LOWEST)/bin/uv pip install --python $(LOWEST) --resolution lowest-direct --constraint $(LOWEST)/pins.txt \
		--editable '.[dev]'
	touch $@
