PYTHON ?= python3
VENV ?= .venv
ARGS ?= schedule=cosine
DEVICE ?= cpu
BIN = $(VENV)/bin
INSTALL = $(BIN)/python -m pip install --constraint constraints.txt --editable

.PHONY: run test lint bench

run: $(VENV)/.base
	$(BIN)/python -m lrexp.run $(ARGS)

test: $(VENV)/.dev
	$(BIN)/python -m pytest

# The examples go one by one, because several have a train.py.
lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	for example in examples/*/; do $(BIN)/mypy $$example || exit; done

bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks.main_job --device $(DEVICE)
	$(BIN)/python -m benchmarks.scheduler_cost
	$(BIN)/python -m benchmarks.stacked_sweep --device $(DEVICE)
	$(BIN)/python -m benchmarks.range_test --device $(DEVICE)
	$(BIN)/python -m benchmarks.log_accuracy
	$(BIN)/python -m benchmarks.log_speed

$(VENV)/.base: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) .
	touch $@

$(VENV)/.dev: $(VENV)/.base
	$(INSTALL) '.[dev]'
	touch $@
