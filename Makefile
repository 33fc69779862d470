# Each target installs what it needs into .venv, as an editable install.
PYTHON ?= python3
BIN := .venv/bin
# A folder with multi30k/, wmt13/ and wmt14/, for a machine that cannot download them.
DATA ?= $(KERAS_TRANSFORMER_TEST_DATA)
NEWS = wmt13/newstest2013.en wmt13/newstest2013.de wmt14/newstest2014.en wmt14/newstest2014.de
BENCHMARK_DATA = $(if $(DATA),--multi30k "$(DATA)/multi30k" --news $(addprefix "$(DATA)"/,$(NEWS)))
# The runtimes of TF Serving under which an export is tested.
SERVING = .venv-serving/installed .venv-serving-newest/installed

.PHONY: install demo test test-end-to-end test-serving test-pretrained docs lint benchmark

install: .venv/installed

demo: .venv/installed
	$(BIN)/python examples/demo.py

test: .venv/installed-test
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder --max-worker-restart 0

test-end-to-end: .venv/installed-test
	$(BIN)/python -m pytest -m end_to_end --numprocesses 2 --max-worker-restart 0

# The long tests of load and of the clients run under the first runtime only.
test-serving: .venv/installed-test $(SERVING)
	KERAS_TRANSFORMER_SERVING_PYTHON="$(CURDIR)/.venv-serving/bin/python:$(CURDIR)/.venv-serving-newest/bin/python" \
		$(BIN)/python -m pytest tests/serving --numprocesses 2 --dist loadgroup \
		-k "not (newest and (huge or thousand or threads or client))"

test-pretrained: .venv/installed-test .venv-serving/installed
	KERAS_TRANSFORMER_SERVING_PYTHON="$(CURDIR)/.venv-serving/bin/python" $(BIN)/python -m pytest -m pretrained \
		--numprocesses 2 --dist loadfile tests/pretrained

docs: .venv/installed-docs
	$(BIN)/mkdocs build --strict --quiet
	@echo "The manual is site/index.html."

lint: .venv/installed-test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

benchmark: .venv/installed-benchmark .venv-joeynmt/installed
	@$(BIN)/python -m benchmarks.speed $(BENCHMARK_DATA) $(ARGS)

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
