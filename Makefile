PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP_INSTALL ?= $(BIN)/python -m pip install

.PHONY: install demo test lint pytest docs benchmark

install: $(VENV)/.train

demo: $(VENV)/.train
	$(BIN)/guitarbench demo

test: lint pytest

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

pytest: $(VENV)/.test
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal

docs: $(VENV)/.test
	$(BIN)/python docs/generate.py
	$(BIN)/mkdocs build --strict

benchmark: $(VENV)/.benchmark
	$(BIN)/python -m benchmarks

$(VENV)/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 14) or sys.exit("guitarbench needs Python 3.14 or later. Run make with PYTHON=python3.14.")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.train $(VENV)/.test $(VENV)/.benchmark: $(VENV)/.%: $(VENV)/pyvenv.cfg pyproject.toml
	$(PIP_INSTALL) --quiet --editable '.[train,$*]'
	touch $@
