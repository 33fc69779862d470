# Each target installs what it needs into .venv, as an editable install.
PYTHON ?= python3
BIN := .venv/bin
# A folder with multi30k/, wmt13/, wmt14/ and godot/, for a machine that cannot download them.
DATA ?= $(KERAS_TRANSFORMER_TEST_DATA)
NEWS = wmt13/newstest2013.en wmt13/newstest2013.de wmt14/newstest2014.en wmt14/newstest2014.de
BENCHMARK_DATA = $(if $(DATA),--multi30k "$(DATA)/multi30k" --news $(addprefix "$(DATA)"/,$(NEWS)) --godot "$(DATA)/godot/valid.po")
# The runtimes of TF Serving under which an export is tested.
SERVING = .venv-serving/installed .venv-serving-newest/installed
UNDER_SERVING = KERAS_TRANSFORMER_SERVING_PYTHON="$(CURDIR)/.venv-serving/bin/python:$(CURDIR)/.venv-serving-newest/bin/python"
# The long tests of load and of the clients leave out the newest runtime.
LONG_ONLY_ONCE = -k "not (newest and (huge or thousand or threads or client))"
# Idle threads sleep, so as not to take a core from the other worker. tests/conftest.py orders and groups the tests.
PYTEST = OMP_WAIT_POLICY=passive $(BIN)/python -m pytest \
	--numprocesses 2 --dist loadgroup --no-loadscope-reorder --max-worker-restart 0 --durations 25
# These run under JAX and PyTorch too.
ANY_BACKEND = tests/layers tests/model/test_any_backend.py tests/test_generation.py tests/test_losses.py
# JAX compiles each op for each shape. So it optimises little here, and leaves the tests of many shapes to PyTorch.
UNDER_JAX = KERAS_BACKEND=jax JAX_DISABLE_MOST_OPTIMIZATIONS=1 XLA_FLAGS=--xla_cpu_use_fusion_emitters=false
FEW_SHAPES = -k "not (test_contract or cached_steps or test_generation) or relative-3 or later_call"

.PHONY: install demo test test-backends test-jax test-torch test-end-to-end test-serving test-pretrained test-slow
.PHONY: docs lint benchmark benchmark-backends benchmark-serving

install: .venv/installed

demo: .venv/installed
	$(BIN)/python examples/demo.py

test: test-backends
	$(PYTEST)

test-backends: .venv/installed-test
	$(MAKE) --jobs 2 test-jax test-torch

test-jax: .venv/installed-test
	$(UNDER_JAX) $(BIN)/python -m pytest --quiet $(ANY_BACKEND) $(FEW_SHAPES)

test-torch: .venv/installed-test
	KERAS_BACKEND=torch OMP_NUM_THREADS=1 $(BIN)/python -m pytest --quiet $(ANY_BACKEND) tests/test_optimizers.py tests/test_schedules.py

test-end-to-end: .venv/installed-test
	$(PYTEST) -m end_to_end

# The tests build tests/serving/loader.cc, once for each runtime and once for our own TensorFlow.
test-serving: .venv/installed-test $(SERVING)
	$(UNDER_SERVING) $(PYTEST) -m serving $(LONG_ONLY_ONCE) tests/serving

test-pretrained: .venv/installed-test .venv-serving/installed
	$(UNDER_SERVING) $(PYTEST) -m pretrained tests/pretrained

# The last three in one run, in which no worker waits for the other at the end of each.
test-slow: .venv/installed-test $(SERVING)
	$(UNDER_SERVING) $(PYTEST) -m "end_to_end or serving or pretrained" $(LONG_ONLY_ONCE)

docs: .venv/installed-docs
	$(BIN)/mkdocs build --strict --quiet
	@echo "The manual is site/index.html."

lint: .venv/installed-test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

benchmark: .venv/installed-benchmark .venv-joeynmt/installed
	@$(BIN)/python -m benchmarks.speed $(BENCHMARK_DATA) $(ARGS)

benchmark-backends: .venv/installed-benchmark
	@$(BIN)/python -m benchmarks.speed.backends $(or $(ARGS),training attention epoch) $(if $(DATA),--multi30k "$(DATA)/multi30k")

benchmark-serving: .venv/installed
	@$(BIN)/python -m benchmarks.speed.serving "$(AGAINST)" $(if $(DATA),--multi30k "$(DATA)/multi30k") $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@touch $@ .venv/installed

.venv-serving/installed: tests/serving/requirements.txt
.venv-serving-newest/installed: tests/serving/requirements-newest.txt
.venv-joeynmt/installed: benchmarks/speed/joeynmt-requirements.txt
$(SERVING) .venv-joeynmt/installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --requirement $<
	@touch $@
