PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo quick test lint cards docs benchmark check-install

demo: $(VENV)/.installed
	$(BIN)/python scripts/demo.py

quick: $(VENV)/.installed-dev
	HF_DATAPREP_QUICK=1 $(BIN)/pytest -n 2 -q -rfE

test: lint
	$(BIN)/python -m compileall -q hf_dataprep  # many tests start a new process
	$(BIN)/pytest -n 2 --dist loadgroup

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

cards: $(VENV)/.installed
	$(BIN)/python scripts/render_cards.py

docs: $(VENV)/.installed
	$(BIN)/python scripts/render_reference.py

benchmark: $(VENV)/.installed-dev
	$(BIN)/python scripts/benchmarks/benchmark.py

check-install: $(VENV)/.installed-dev
	$(BIN)/python scripts/check_install.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet -c constraints.txt -e .
	touch $@

$(VENV)/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet -c constraints.txt -e ".[dev]"
	$(BIN)/python -m pip install --quiet -c constraints.txt --no-deps megatron-core  # its data code needs only what we have
	touch $@ $(VENV)/.installed
