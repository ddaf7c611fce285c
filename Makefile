VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.installed
# One BLAS thread per test process: the tests already use every core.
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 -q

.PHONY: example test lint validate bench docs

example: $(READY)
	$(BIN)/python examples/truncated_income.py

test: $(READY)
	$(PYTEST)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

validate: $(READY)
	$(PYTEST) -m validation -rP

bench: $(READY)
	$(BIN)/python -m benchmarks

docs: $(READY)
	$(BIN)/python -m pip install --quiet --editable ".[docs]"
	$(BIN)/mkdocs build

$(READY): pyproject.toml
	python="$(or $(PYTHON),$$(sh scripts/find-python))" && "$$python" -m venv $(VENV)
	$(BIN)/python -m ensurepip >/dev/null
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
