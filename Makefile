PYTHON ?= python3
VENV ?= .venv
ENGINE_CACHE ?= $(HOME)/.cache/agentbench
BIN = $(VENV)/bin

.PHONY: demo docs test test-slow lint test-cluster test-kernels engine test-engine test-dry test-install mutate benchmark

demo: $(VENV)/installed
	$(BIN)/agentbench run --offload none,vllm-simple --conc auto --slo 'ttft.p90<=300ms' --gpu-hour-price 3 --duration 5

docs: $(VENV)/installed
	$(BIN)/python docs/generate.py

test: $(VENV)/installed-test
	$(BIN)/pytest --numprocesses 4 --dist worksteal

test-slow: $(VENV)/installed-test
	$(BIN)/pytest --numprocesses 4 --dist worksteal -m slow

lint: $(VENV)/installed-lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

test-cluster: $(VENV)/installed-test $(VENV)/installed-slurm $(VENV)/installed-router $(VENV)/installed-eval
	$(BIN)/pytest --numprocesses 3 --dist loadfile -m cluster

test-kernels: $(VENV)/installed-test $(VENV)/kernels
	PYTHONPATH=$(abspath $(VENV)/kernels) $(BIN)/pytest -m kernels tests/test_kernels.py

engine:
	$(PYTHON) tests/engine/build.py '$(ENGINE_CACHE)'

test-engine: $(VENV)/installed-test $(VENV)/installed-eval
	engine="$$($(BIN)/python tests/engine/build.py '$(ENGINE_CACHE)')" && \
	AGENTBENCH_ENGINE="$$engine" $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder -m engine

test-dry: $(VENV)/installed-test
	engine="$$($(BIN)/python tests/engine/build.py '$(ENGINE_CACHE)')" && AGENTBENCH_ALL_LAUNCHES=1 \
	AGENTBENCH_ENGINE="$$engine" $(BIN)/pytest --numprocesses 2 -m engine tests/engine/test_dry_launches.py

test-install: $(VENV)/installed-test
	$(BIN)/pytest --numprocesses 2 -m install

mutate: $(VENV)/installed-test $(VENV)/installed-mutate
	rm -rf mutants
	$(BIN)/mutmut run $(MUTMUT_FLAGS)
	$(BIN)/mutmut export-cicd-stats
	$(BIN)/python tests/mutation.py

benchmark: $(VENV)/installed
	$(BIN)/python benchmarks/side_by_side.py $(TRACES) $(if $(AIPERF),--aiperf $(AIPERF))

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check --editable .
	touch $@

# Apart from the rest, whose dry runs would otherwise take their times from it.
$(VENV)/kernels: pyproject.toml | $(VENV)/installed
	rm -rf $@
	$(BIN)/pip install --quiet --disable-pip-version-check --no-compile --target $@ \
		"$$(sed -n 's/^kernels = \["\(.*\)"\]/\1/p' pyproject.toml)"

$(VENV)/installed-%: $(VENV)/installed
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[$*]'
	touch $@
