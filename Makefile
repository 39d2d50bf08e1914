PYTHON ?= python3
VENV ?= .venv
ARGS ?= schedule=cosine
DEVICE ?= cpu
# How many processes run the tests. Each needs about 1 GB.
WORKERS ?= logical
BIN = $(VENV)/bin
PYTEST = $(BIN)/python -m pytest --numprocesses $(WORKERS) --maxprocesses 8 --dist worksteal
PIP = $(BIN)/python -m pip install --prefer-binary --only-binary matplotlib,numpy,scipy,torch
# The newest wheels that constraints.txt allows. A Python that is newer than all of those takes later ones.
install = $(PIP) --upgrade --upgrade-strategy eager --constraint constraints.txt --editable $(1) \
	|| { echo "Trying again without the ceilings in constraints.txt."; $(PIP) --editable $(1); }

.PHONY: run test test-slow test-all lint bench

run: $(VENV)/.base
	$(BIN)/python -m lrexp.run $(ARGS)

test: $(VENV)/.dev
	$(PYTEST) -m "not slow"

# Real trainers, launchers and SLURM, the wheel, the tutorial, the examples, the browser, and further cases of long lists
test-slow: $(VENV)/.dev
	$(PYTEST) -m slow

test-all: test test-slow

# The examples go one by one, because several have a train.py.
lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy
	for example in examples/*/; do $(BIN)/mypy $$example || exit; done

bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks.main_job --device $(DEVICE)
	$(BIN)/python -m benchmarks.busy_machine
	OMP_NUM_THREADS=1 $(BIN)/python -m benchmarks.watch_cost
	$(BIN)/python -m benchmarks.program_search
	$(BIN)/python -m benchmarks.program_search --timed-jobs 12
	$(BIN)/python -m benchmarks.filled_slots
	$(BIN)/python -m benchmarks.simulated_search
	$(BIN)/python -m benchmarks.scheduler_cost
	$(BIN)/python -m benchmarks.stacked_sweep --device $(DEVICE)
	$(BIN)/python -m benchmarks.peak_search --device $(DEVICE)
	$(BIN)/python -m benchmarks.shared_steps --device $(DEVICE)
	$(BIN)/python -m benchmarks.range_test --device $(DEVICE)
	$(BIN)/python -m benchmarks.fine_tuning
	$(BIN)/python -m benchmarks.log_accuracy
	$(BIN)/python -m benchmarks.log_speed

$(VENV)/.base: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(call install,.)
	touch $@

$(VENV)/.dev: $(VENV)/.base
	$(call install,'.[dev]')
	touch $@
