PYTHON ?= python3
AEGRA_PYTHON ?= python3.12
# Twice the cores of a small machine, as a test waits for half of its time.
WORKERS ?= 4
QUESTION ?= Should a small bakery open on Sundays?

BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check
PYTEST := PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses $(WORKERS) --dist loadgroup
LOCK := $(BIN)/uv pip compile --quiet --universal --no-header --no-annotate pyproject.toml
PEERS := .bench/bin/python
HEADLINE := "team_job --agno-python $(PEERS)" "distance --repeats 1" "workers --repeats 1" \
	"broadcasts --original-python $(PEERS)" overload replicas search startup
OTHERS := "team_job --agno-python $(PEERS) --all-peers --chart docs/benchmarks.svg" "tokens --agno-python $(PEERS)" distance workers runs database \
	crowds soak latency bodies protocols remote storage providers tools files console growth
BENCH = missed=; for part in $(1); do echo; $(BIN)/python -m benchmarks.$$part || missed=1; done; test -z "$$missed"

.PHONY: demo ask serve test test-servers test-real-model fuzz lint bench bench-more growth reference openapi client lock

demo: .venv/.runtime  ## Watch a team work, on a scripted model
	@$(BIN)/muster ask --demo "$$QUESTION"

ask: .venv/.runtime  ## The same on a real model, with a key in .env
	@$(BIN)/muster ask "$$QUESTION"

serve: .venv/.runtime
	$(BIN)/muster serve

test: .venv/.dev
	$(PYTEST)

fuzz: .venv/.dev  ## The property tests and schemathesis, at length and unseeded
	MUSTER_TEST_FUZZ=long $(PYTEST) -m fuzz

test-servers: .venv/.dev .servers/.installed  ## The tests, on real LangGraph servers too: see docs/development.md
	.ci/servers $(MAKE) test

test-real-model: .venv/.dev  ## Needs a model server: see docs/development.md
	MUSTER_TEST_MODEL_URL=$(or $(MUSTER_TEST_MODEL_URL),http://127.0.0.1:8001/v1) $(BIN)/pytest -s tests/test_real_model.py

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.dev .bench/.peers  ## The headline figures. Every part runs, also after one has missed its target
	@$(call BENCH,$(HEADLINE))

bench-more: .venv/.dev .bench/.peers  ## All the other figures
	@$(call BENCH,$(OTHERS))

growth: .venv/.dev  ## That part of the benchmark alone
	$(BIN)/python -m benchmarks.growth

reference: .venv/.dev  ## After a change to a limit, a config key or a flag: rewrites the docs' tables
	$(BIN)/python -m reference

openapi: .venv/.runtime  ## After a change to a route: rewrites docs/openapi.json
	$(BIN)/python -m app.adapters.http.document docs/openapi.json

client:  ## The TypeScript client, into clients/typescript/dist. Needs Node 20 or later
	cd clients/typescript && npm ci --ignore-scripts --no-audit --no-fund && npm run build

lock: .venv/.runtime  ## After a change to the dependencies in pyproject.toml
	$(INSTALL) uv
	$(LOCK) --python-version 3.11 --extra a2a -o requirements.lock
	$(LOCK) --python-version 3.11 --extra dev -c requirements.lock -o requirements-dev.lock
	$(LOCK) --python-version 3.11 --extra langgraph .ci/langgraph.in -o .ci/langgraph.lock
	$(LOCK) --python-version 3.12 --extra a2a --extra langgraph deploy/aegra.in -o deploy/aegra.lock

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

.servers/.installed: .ci/langgraph.lock deploy/aegra.lock
	$(PYTHON) -m venv .servers/langgraph
	$(AEGRA_PYTHON) -m venv .servers/aegra
	.servers/langgraph/bin/pip install --quiet --disable-pip-version-check --no-deps -r .ci/langgraph.lock -e .
	.servers/aegra/bin/pip install --quiet --disable-pip-version-check --no-deps -r deploy/aegra.lock -e .
	@touch $@

.bench/.peers: benchmarks/peers.txt
	$(PYTHON) -m venv .bench
	.bench/bin/python -m pip install --quiet --disable-pip-version-check -r $<
	@touch $@
