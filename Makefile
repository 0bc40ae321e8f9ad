# Everything that is installed for the project lives in .venv, except Debian's packages.
PYTHON ?= python3
# The tests spend much of their time waiting for servers, so it pays to have more workers than cores.
WORKERS ?= 3

BIN := .venv/bin
INSTALL := -m pip install --quiet --disable-pip-version-check
PYTEST := $(BIN)/pytest --numprocesses $(WORKERS) --dist worksteal

.PHONY: demo test lint test-rabbitmq4 soak bench programs tools
.NOTPARALLEL:

demo: .venv/has-pump
	@$(BIN)/pump demo

test: tools lint
	$(PYTEST) --durations 10

lint: .venv/has-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

test-rabbitmq4: tools
	@.ci/install-conda .venv/rabbitmq4 'rabbitmq-server=4'
	PUMP_TEST_RABBITMQ=$(CURDIR)/.venv/rabbitmq4/lib/rabbitmq/sbin:$(CURDIR)/.venv/rabbitmq4/bin \
		$(PYTEST) -m rabbitmq

soak: tools
	PUMP_SOAK_KILLS=1000 $(BIN)/pytest tests/faults/test_kills.py

# For example: make bench BENCH="near far --runs 3"
bench: programs .venv/has-dev .venv/has-pywis $(BIN)/py-spy
	$(BIN)/python -m bench $(BENCH)

tools: programs .venv/has-dev .venv/has-pywis
	@.ci/install-conda .venv/tools seaweedfs docker-compose

programs:
	@PYTHON=$(PYTHON) .ci/install-debian

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/has-pump: pyproject.toml | $(BIN)/pip
	@echo "Installing pump into .venv"
	@$(BIN)/python $(INSTALL) --editable .
	@touch $@

.venv/has-dev: pyproject.toml | $(BIN)/pip
	@echo "Installing pump, its extras and its test tools into .venv"
	@$(BIN)/python $(INSTALL) --editable '.[dev]'
	@touch $@ .venv/has-pump

.venv/has-pywis: | $(BIN)/pip
	@echo "Installing WMO's subscriber, pywis-pubsub, into .venv/pywis"
	@$(PYTHON) -m venv .venv/pywis
	@.venv/pywis/bin/python $(INSTALL) pywis-pubsub==0.12.0
	@touch $@

$(BIN)/py-spy: | $(BIN)/pip
	@echo "Installing the profiler py-spy into .venv"
	@$(BIN)/python $(INSTALL) py-spy
