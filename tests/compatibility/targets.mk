# Checks against other versions and other programs. Most build an environment of their own, and all are
# too heavy for `make test`. CONTRIBUTING.md says what each one shows.
PYTHON312 ?= python3.12
ENVS ?= build/environments
UV ?= $(BIN)/uv
ISOLATED ?= scripts/isolated
PYTEST := -m pytest --quiet $(TEST_FLAGS)

OLDEST_KUBERNETES := 1.30
NEWEST_JAX := 0.12.2
# MaxText's flax fails on JAX 0.12.2.
MAXTEXT := 'maxtext[tpu]==0.2.7' jax==0.12.0.1 jaxlib==0.12.0.1

CLUSTER_TESTS ?= tests/api tests/kube tests/manifests tests/operations tests/cli tests/controller \
    tests/devcluster tests/gateway tests/recovery
JAX_TESTS ?= tests/worker/helper/jax tests/worker/memory tests/demo/test_train.py -m 'not libtpu'
# The buckets' drivers and emulators would lift fsspec and protobuf above their bounds.
LIBRARY_TESTS ?= tests/api tests/inputs tests/kube tests/convert tests/simulations tests/cli \
    tests/controller/coordinator tests/controller/runtime tests/controller/test_jobs.py tests/worker/agent \
    -k 'not bucket and not fresh_credentials'

.PHONY: test-kubernetes-$(OLDEST_KUBERNETES) test-oldest test-jax-range test-neighbours test-maxtext test-torch-compile

test-kubernetes-$(OLDEST_KUBERNETES): export SLICEWAY_KUBE_VERSION := $(OLDEST_KUBERNETES)
test-kubernetes-$(OLDEST_KUBERNETES): .venv/installed-dev  ## The cluster tests on the oldest Kubernetes
	$(BIN)/python -m sliceway.devcluster.binaries
	$(ISOLATED) $(BIN)/python $(PYTEST) $(CLUSTER_TESTS)

test-oldest: $(ENVS)/oldest/installed  ## Every dependency at its lower bound
	$(ENVS)/oldest/bin/python -m sliceway.devcluster.binaries
	$(ISOLATED) $(ENVS)/oldest/bin/python $(PYTEST) $(LIBRARY_TESTS)

test-jax-range: $(ENVS)/oldest-jax/installed $(ENVS)/newest-jax/installed  ## The helper on the oldest and newest JAX
	$(ISOLATED) $(ENVS)/oldest-jax/bin/python $(PYTEST) $(JAX_TESTS)
	$(ISOLATED) $(ENVS)/newest-jax/bin/python $(PYTEST) $(JAX_TESTS)

test-neighbours: .venv/installed-dev  ## pip resolves Sliceway beside MaxText, xpk and SkyPilot; needs the network
	PYTHON312=$(PYTHON312) $(BIN)/python $(PYTEST) tests/compatibility/test_neighbours.py

test-maxtext: $(ENVS)/maxtext/installed  ## Unmodified MaxText, through a host failure
	$(BIN)/python -m sliceway.devcluster.binaries
	MAXTEXT_ENVIRONMENT=$(abspath $(ENVS)/maxtext) $(ISOLATED) $(BIN)/python $(PYTEST) tests/compatibility/test_maxtext.py

test-torch-compile: .venv/installed-dev  ## torch.compile finds its work in compile.cacheDir; needs torch and g++
	$(BIN)/python -m sliceway.devcluster.binaries
	$(ISOLATED) $(BIN)/python $(PYTEST) tests/compatibility/test_torch_compile.py

# $(call cuda_plugin,ENVIRONMENT): JAX's GPU compiler, where tests/support/cuda_plugin.py looks for it.
define cuda_plugin
version=$$($(1)/bin/python -c 'from importlib.metadata import version; print(version("jaxlib"))') && \
$(UV) pip install --quiet --python $(1) --no-deps --target $(1)/cuda-plugin \
    jax-cuda12-plugin==$$version jax-cuda12-pjrt==$$version nvidia-cuda-nvcc-cu12==12.9.86
endef

TEST_TOOLS := pytest pytest-timeout hypothesis h2

# Without the jax extra, whose Orbax would lift protobuf and fsspec above their bounds.
$(ENVS)/oldest/installed: pyproject.toml | .venv/installed-dev
	$(UV) venv --quiet --clear --python $(BIN)/python $(@D)
	$(UV) pip install --quiet --python $(@D) --resolution lowest-direct --requirement pyproject.toml
	$(UV) pip install --quiet --python $(@D) --editable . $(TEST_TOOLS)
	@touch $@

$(ENVS)/oldest-jax/installed: pyproject.toml | .venv/installed-dev
	$(UV) venv --quiet --clear --python $(BIN)/python $(@D)
	$(UV) pip install --quiet --python $(@D) --resolution lowest-direct --extra jax --requirement pyproject.toml
	$(UV) pip install --quiet --python $(@D) --editable . $(TEST_TOOLS)
	$(call cuda_plugin,$(@D))
	@touch $@

# JAX's CUDA plugin can be published later than JAX. Until it is, the tests of GPU compiling skip.
$(ENVS)/newest-jax/installed: pyproject.toml | .venv/installed-dev
	$(UV) venv --quiet --clear --python $(PYTHON312) $(@D)
	$(UV) pip install --quiet --python $(@D) --editable '.[jax]' jax==$(NEWEST_JAX) $(TEST_TOOLS)
	$(call cuda_plugin,$(@D)) || rm -rf $(@D)/cuda-plugin
	@touch $@

# Sliceway is not installed here: workers get the helper as they would in a user's image.
$(ENVS)/maxtext/installed: | .venv/installed-dev
	$(UV) venv --quiet --clear --python $(PYTHON312) $(@D)
	$(UV) pip install --quiet --python $(@D) --excludes tests/compatibility/maxtext-excludes.txt $(MAXTEXT)
	@touch $@
