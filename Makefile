PYTHON ?= python3
OLDEST_PYTHON ?= python3.11
NEWEST_PYTHON ?= python3.13
VENV ?= .venv
BIN := $(VENV)/bin
RUNNABLE := $(VENV)/.runnable
INSTALLED := $(VENV)/.installed

.PHONY: run test gpu-check test-versions lint benchmarks install

run: $(RUNNABLE)
	$(BIN)/luigi --module tasks RunPATE --nb-teachers 250 $(ARGS)

test: $(INSTALLED)
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal $(ARGS)

gpu-check: $(INSTALLED)
	$(BIN)/python benchmarks/gpu.py --check
	$(BIN)/pytest tests/end_to_end/test_on_a_gpu.py -k cuda $(ARGS)
	$(BIN)/python benchmarks/gpu.py

# At the lowest version of every requirement and of every extra's, then at the newest on Python 3.13.
test-versions:
	mkdir -p .venv-lowest
	sed 's/>=/==/' requirements.txt > .venv-lowest/constraints.txt
	sed -n '/^.project.optional/,/^all = /p' pyproject.toml | grep -o '[a-z0-9-]*>=[0-9.]*' | sed 's/>=/==/' >> .venv-lowest/constraints.txt
	$(MAKE) test VENV=.venv-lowest PYTHON=$(OLDEST_PYTHON) PIP_FLAGS="$(PIP_FLAGS) -c .venv-lowest/constraints.txt"
	$(MAKE) test VENV=.venv-newest PYTHON=$(NEWEST_PYTHON)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: $(INSTALLED)
	$(BIN)/pip install $(PIP_FLAGS) -e ".[benchmarks]"
	$(BIN)/python benchmarks/run.py $(ARGS)

install: $(INSTALLED)

# The main job needs no extra and no development tool.
$(RUNNABLE): pyproject.toml requirements.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install $(PIP_FLAGS) -e .
	touch $@

$(INSTALLED): pyproject.toml requirements.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install $(PIP_FLAGS) -e ".[dev]"
	touch $@ $(RUNNABLE)
