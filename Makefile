# Each target makes its own environment in .venv.
PYTHON ?= python3
BIN := .venv/bin
# Torch's CUDA build demands exactly this Triton; a CPU build would hide a conflict.
PINS := torch==2.13.0 "triton==3.7.1; sys_platform == 'linux'"

# Bytecode is written as it is needed, which is quicker than compiling every package when it is installed.
INSTALL := pip install --quiet --no-compile
unexport PYTHONDONTWRITEBYTECODE
export OMP_WAIT_POLICY := passive

# `make bounds` runs the tests of Numba code again, with bounds checks. An error inside a kernel only shows as a warning.
COMPILED := tests/kernels/test_attention.py tests/kernels/test_interaction.py tests/embeddings/test_planner.py \
	tests/models/test_fused.py tests/models/test_networks.py tests/models/test_ranker.py tests/service/test_bodies.py \
	tests/models/test_counters.py tests/models/test_head.py tests/models/test_catalogue.py tests/models/test_search.py

.PHONY: demo test suite bounds soak lint gpu-check gpu-compile

demo: .venv/product
	$(BIN)/jagrank demo

# Its three runs share the models that the tests train.
test: export JAGRANK_FIXTURES := $(CURDIR)/build/fixtures
test: .venv/tools .venv/kserve/ready
	rm -rf $(JAGRANK_FIXTURES) && mkdir -p $(JAGRANK_FIXTURES)
	$(MAKE) -j2 --output-sync suite lint
	$(MAKE) bounds
	$(MAKE) soak

suite: .venv/tools .venv/kserve/ready
	KSERVE_PYTHON=$(CURDIR)/.venv/kserve/bin/python $(BIN)/pytest -n 2 --dist loadfile -m 'not alone'

bounds: .venv/tools
	NUMBA_BOUNDSCHECK=1 NUMBA_OPT=0 $(BIN)/pytest -n 2 --dist loadfile -k 'not triton' \
		-W error::pytest.PytestUnraisableExceptionWarning $(COMPILED)

# Its conditions need the whole machine.
soak: .venv/tools
	$(BIN)/pytest -m alone tests/deploy/test_soak.py

lint: .venv/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/basedpyright
	$(BIN)/lint-imports

# For a bare GPU host: it uses the Python that is there, and needs no network. STAGES="scores rate" picks stages.
gpu-check:
	$(PYTHON) -m pip install --quiet --no-deps --no-build-isolation -e .
	$(PYTHON) -m benchmarks.gpu_check $(STAGES)

# Needs no GPU. Compiles every kernel and tiling, under the pinned Triton and under the oldest one that is supported.
gpu-compile: export JAGRANK_COMPILE_CASES := .
gpu-compile: .venv/tools .venv/oldest-triton
	$(BIN)/pytest tests/kernels/test_targets.py -k 'not cpu'
	PYTHONPATH=$(CURDIR)/.venv/oldest-triton $(BIN)/pytest tests/kernels/test_targets.py -k 'not cpu'

.venv/oldest-triton: | .venv/tools
	$(BIN)/$(INSTALL) --no-deps --target $@ "triton==3.6.0"

.venv/product: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/$(INSTALL) $(PINS) -e .
	touch $@

.venv/tools: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/$(INSTALL) $(PINS) -e ".[dev]"
	touch .venv/product $@

# KServe's client needs older libraries than the other tests get.
.venv/kserve/ready:
	$(PYTHON) -m venv .venv/kserve
	.venv/kserve/bin/$(INSTALL) "kserve~=0.21.0"
	touch $@
