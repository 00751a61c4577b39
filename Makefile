PYTHON ?= python3
QUESTION ?= Should a small bakery open on Sundays?

BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check

.PHONY: demo ask serve test test-real-model lint bench lock

demo: .venv/.runtime  ## Watch a team work, on a scripted model
	@$(BIN)/muster ask --demo "$$QUESTION"

ask: .venv/.runtime  ## The same on a real model, with a key in .env
	@$(BIN)/muster ask "$$QUESTION"

serve: .venv/.runtime
	$(BIN)/muster serve

test: .venv/.dev
	$(BIN)/pytest

test-real-model: .venv/.dev  ## Needs a model server: see docs/development.md
	MUSTER_TEST_MODEL_URL=$(or $(MUSTER_TEST_MODEL_URL),http://127.0.0.1:8001/v1) $(BIN)/pytest -s tests/test_real_model.py

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.dev .bench/.agno
	$(BIN)/python -m benchmarks.team_job --agno-python .bench/bin/python

lock: .venv/.runtime  ## After a change to the dependencies in pyproject.toml
	$(INSTALL) uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate pyproject.toml -o requirements.lock
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate pyproject.toml --extra dev -c requirements.lock -o requirements-dev.lock

export QUESTION

.venv/.runtime: pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Muster needs Python 3.11 or later: make PYTHON=python3.11")'
	@echo "Installing into .venv ..." >&2
	@$(PYTHON) -m venv .venv
	@$(INSTALL) -r requirements.lock
	@$(INSTALL) --no-deps -e .
	@touch $@

.venv/.dev: .venv/.runtime requirements-dev.lock
	$(INSTALL) -r requirements-dev.lock
	@touch $@

.bench/.agno: benchmarks/agno-requirements.txt
	$(PYTHON) -m venv .bench
	.bench/bin/python -m pip install --quiet --disable-pip-version-check -r $<
	@touch $@
