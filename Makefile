PYTHON ?= python3
VENV ?= .venv
ARGS ?= schedule=cosine
BIN = $(VENV)/bin
READY = $(VENV)/.installed

.PHONY: run test lint bench

run: $(READY)
	$(BIN)/python -m lrexp.run $(ARGS)

test: $(READY)
	$(BIN)/python -m pytest

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(READY)
	$(BIN)/python benchmarks/main_job.py

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --constraint constraints.txt --editable '.[dev]'
	touch $@
