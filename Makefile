# Everything that is installed for the project lives in .venv, except Debian's packages.
PYTHON ?= python3
# The tests spend much of their time waiting for servers, so it pays to have more workers than cores.
WORKERS ?= 3

BIN := .venv/bin
INSTALL := -m pip install --quiet --disable-pip-version-check
PYTEST := $(BIN)/pytest --numprocesses $(WORKERS) --dist worksteal

.PHONY: demo test test-quick test-all test-lowest lint test-rabbitmq4 test-container soak bench programs tools conda-tools
.NOTPARALLEL:

demo: .venv/has-pump
	@$(BIN)/pump demo

test: tools lint
	$(PYTEST) --durations 10

# The core, with no server and nothing from apt.
test-quick: .venv/has-dev
	PUMP_TEST_NO_SERVERS=1 $(PYTEST) --quiet $(addprefix tests/,announcement config routing journal flow hooks)

# With the tests of S3 and of the Compose file, which `make test` skips unless their programs are there.
test-all: conda-tools test

# Each direct dependency at the lowest version that pyproject.toml allows, in an environment of its own.
test-lowest: tools
	@$(BIN)/python $(INSTALL) uv
	$(BIN)/uv venv --quiet --clear --seed --python $(BIN)/python .venv/lowest
	$(BIN)/uv pip compile --quiet --resolution lowest-direct --extra all --no-deps --no-annotate \
		--python $(BIN)/python pyproject.toml > .venv/lowest/versions.txt
	.venv/lowest/bin/python $(INSTALL) --constraint .venv/lowest/versions.txt --editable '.[dev]'
	.venv/lowest/bin/pytest --numprocesses $(WORKERS) --dist worksteal

lint: .venv/has-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

test-rabbitmq4: tools
	@.ci/install-conda .venv/rabbitmq4 'rabbitmq-server=4'
	PUMP_TEST_RABBITMQ=$(CURDIR)/.venv/rabbitmq4/lib/rabbitmq/sbin:$(CURDIR)/.venv/rabbitmq4/bin \
		$(PYTEST) -m rabbitmq

# As root. It builds the Dockerfile with no registry and no container engine, and runs pump in the image.
test-container: .venv/has-dev
	@PYTHON=$(PYTHON) .ci/install-debian container
	.ci/build-image .venv/container
	PUMP_TEST_IMAGE=$(CURDIR)/.venv/container $(BIN)/pytest tests/project/test_container.py

soak: tools
	PUMP_SOAK_KILLS=1000 $(PYTEST) -rP tests/faults/test_kills.py tests/faults/test_subset_kills.py \
		tests/feeds/test_sqs_kills.py

# For example: make bench BENCH="near far --runs 3"
bench: conda-tools .venv/has-dev .venv/has-pywis $(BIN)/py-spy
	@PYTHON=$(PYTHON) .ci/install-debian bench
	$(BIN)/python -m bench $(BENCH)
ifndef BENCH
	for name in limits polls subsets jobs console startup; do $(BIN)/python -m bench.$$name || exit; done
endif

tools: programs .venv/has-dev .venv/has-pywis

conda-tools:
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
