# Every target sets up what it needs. The virtual environment is .venv; downloads for the lab
# go to ~/.cache/koordlet-lab, or to $KOORDLET_LAB_CACHE.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: demo test test-vm lint format bench proto manifests constraints

demo: $(READY)
	@$(BIN)/python -B -m lab.demo

# The tests start the daemon hundreds of times, so it gets bytecode whatever the environment says.
test: $(READY)
	@$(BIN)/python -m compileall -qq koordlet
	$(BIN)/pytest $(ARGS)

test-vm: $(READY)
	$(BIN)/pytest -s tests/vm $(ARGS)

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

format: $(READY)
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

bench: $(READY)
	$(BIN)/python -m bench.versus $(ARGS)
	$(BIN)/python -m bench.isolation $(ARGS)
	$(BIN)/python -m bench.allocator
	$(BIN)/python -m bench.hooks
	$(BIN)/python -m bench.proxy
	$(BIN)/python -m bench.suppression
	$(BIN)/python -m bench.network
	$(BIN)/python -m bench.collectors
	$(BIN)/python -m bench.scale
	$(BIN)/python -m bench.api_load
	$(BIN)/python -m bench.cluster
	$(BIN)/python -m bench.quotas
	$(BIN)/python -m bench.descheduling

proto: $(READY)
	$(BIN)/python -m grpc_tools.protoc -I. --python_out=. --pyi_out=. koordlet/*/*.proto

manifests: $(READY)
	$(BIN)/python -m lab.manifests

# Pins what is installed now. To upgrade, empty constraints.txt and delete .venv first.
constraints: $(READY)
	$(BIN)/pip freeze --exclude-editable --exclude setuptools > constraints.txt

$(READY): pyproject.toml constraints.txt setup.py $(wildcard native/*.*)
	@sh lab/make-venv.sh $(PYTHON) $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@
