PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt
INPUTS := pyproject.toml constraints.txt

.PHONY: install demo check test lint bench chaos generate clean

install: .venv/installed  ## Build .venv, with the JAX and Ray extras

demo: install  ## Train a model on a throw-away cluster, and lose a host
	$(BIN)/sliceway demo

check: lint  ## Linters and the quick tests
	$(BIN)/pytest --quiet -m "not slow" --numprocesses 2

# All is fetched first, because the tests run with no network but loopback.
test: lint  ## Linters and every test
	$(BIN)/python -m tests.downloads
	scripts/isolated $(BIN)/pytest --quiet --numprocesses 2 --dist loadfile --durations 10 $(TEST_FLAGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-dev  ## Speed and memory, each beside its baseline; needs an idle machine
	$(BIN)/python -m sliceway.devcluster.binaries
	missed=0; for each in core growth simulator goodput sharing memory_copies memory_faults recovery standby edit estimate commands scale; do \
	    scripts/isolated $(BIN)/python -m benchmarks.$$each || missed=1; \
	done; exit $$missed

chaos: .venv/installed-dev  ## 2,000 faults on four clusters side by side; needs an idle machine
	$(BIN)/python -m sliceway.devcluster.binaries
	scripts/isolated $(BIN)/python -m benchmarks.chaos --seed 1 2 3 4 --faults 500

generate: .venv/installed-dev  ## Rewrite the CRDs, the reference page and the protobuf module
	PATH="$(BIN):$$PATH" scripts/generate
	PATH="$(BIN):$$PATH" scripts/generate-proto

clean:
	rm -rf .venv build dist src/*.egg-info

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Sliceway needs Python 3.11 or later; name one with: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/installed: $(INPUTS) | $(BIN)/pip
	@echo "Installing Sliceway with JAX and Ray into .venv (about 1 GB; a minute or two)"
	$(PIP) --editable '.[jax,ray]'
	@touch $@

.venv/installed-dev: $(INPUTS) | $(BIN)/pip
	$(PIP) --editable '.[jax,ray,dev]'
	@touch .venv/installed $@

# JAX's GPU compiler. It has a folder of its own, or every process that imports JAX would load it.
.venv/cuda-plugin: constraints.txt | $(BIN)/pip
	rm -rf $@
	$(PIP) --no-deps --target $@ jax-cuda12-plugin jax-cuda12-pjrt nvidia-cuda-nvcc-cu12

include tests/compatibility/targets.mk
