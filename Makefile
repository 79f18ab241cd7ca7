# Every target sets up what it needs. The virtual environment is .venv; downloads for the lab
# go to ~/.cache/koordlet-lab, or to $KOORDLET_LAB_CACHE.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
# Tests spend much of their time waiting for servers, so there are more workers than cores.
WORKERS ?= 4
PARALLEL := --numprocesses=$(WORKERS) --dist=worksteal

VERSION := $(shell sed -n 's/^version = "\([^"]*\)".*/\1/p' pyproject.toml)
IMAGE ?= koordlet
TAG ?= $(VERSION)
BUILDER ?= buildah

.PHONY: demo test test-all test-vm test-oldest test-newest bytecode lint format bench
.PHONY: dist image version proto manifests docs constraints

demo: $(READY)
	@$(BIN)/python -B -m lab.demo

test: bytecode
	$(BIN)/pytest $(PARALLEL) -m quick $(ARGS)

test-all: bytecode
	$(BIN)/pytest $(PARALLEL) $(ARGS)

test-vm: bytecode
	$(BIN)/pytest -s tests/vm $(ARGS)

test-oldest test-newest: test-%: $(READY)
	$(BIN)/python -m lab.release.pythons $* $(PARALLEL) $(ARGS)

# The tests start the daemon hundreds of times, so it gets bytecode whatever the environment says.
bytecode: $(READY)
	@$(BIN)/python -m compileall -qq koordlet lab

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo
	$(BIN)/mkdocs build --strict

format: $(READY)
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

bench: $(READY)
	$(BIN)/python -m bench.versus $(ARGS)
	$(BIN)/python -m bench.isolation $(ARGS)
	$(BIN)/python -m bench.protection_cost $(ARGS)
	$(BIN)/python -m bench.attribution.accuracy
	$(BIN)/python -m bench.attribution.cost
	$(BIN)/python -m bench.status
	$(BIN)/python -m bench.allocator
	$(BIN)/python -m bench.plan
	$(BIN)/python -m bench.hooks
	$(BIN)/python -m bench.hostile_pods
	$(BIN)/python -m bench.proxy
	$(BIN)/python -m bench.dra
	$(BIN)/python -m bench.suppression
	$(BIN)/python -m bench.network
	$(BIN)/python -m bench.collectors
	$(BIN)/python -m bench.scale
	$(BIN)/python -m bench.api_load
	$(BIN)/python -m bench.cluster
	$(BIN)/python -m bench.largest_cluster
	$(if $(TRACE),$(BIN)/python -m bench.packing --trace=$(TRACE))
	$(BIN)/python -m bench.quotas
	$(BIN)/python -m bench.descheduling

dist: $(READY)
	$(BIN)/python -m lab.release.dist dist --image=$(IMAGE)

# With chroot isolation, buildah needs no cgroup and no network of its own, so it works in a container.
image: export BUILDAH_ISOLATION ?= chroot
image:
	@command -v $(firstword $(BUILDER)) >/dev/null || sh lab/apt-install.sh $(firstword $(BUILDER))
	$(BUILDER) build --file=deploy/Containerfile --tag=$(IMAGE):$(TAG) \
		$(if $(BASE),--build-arg=BASE=$(BASE)) $(ARGS) .

version:
	@echo $(VERSION)

proto: $(READY)
	$(BIN)/python -m grpc_tools.protoc -I. --python_out=. --pyi_out=. $(shell find koordlet -name "*.proto")

manifests: $(READY)
	$(BIN)/python -m lab.release.manifests

# Rewrites the manual's generated tables, and builds its site in build/site.
docs: $(READY)
	$(BIN)/python -m lab.manual
	$(BIN)/mkdocs build --strict

# Pins what is installed now. To upgrade, empty constraints.txt and delete .venv first.
constraints: $(READY)
	$(BIN)/pip freeze --exclude-editable --exclude setuptools > constraints.txt

$(READY): pyproject.toml constraints.txt setup.py $(wildcard native/*.*)
	@sh lab/make-venv.sh $(PYTHON) $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@
