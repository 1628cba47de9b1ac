BIN := .venv/bin
READY := .venv/.ready

.PHONY: setup demo test test-spark lint format protos lock chaos bench

setup: $(READY)
	@scripts/install-system-packages.sh postgres
	@$(BIN)/python -m compileall -q -x templates cli protos services

$(READY): requirements.lock pyproject.toml
	test -x $(BIN)/uv || { python3 -m venv .venv && $(BIN)/pip install --quiet uv; }
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode -r requirements.lock
	$(BIN)/uv pip install --quiet --python $(BIN)/python --no-deps -e .
	touch $@

demo: setup
	PATH="$(CURDIR)/$(BIN):$$PATH" scripts/demo.sh

test: setup lint
	@scripts/install-system-packages.sh chromium helm
	$(BIN)/pytest -q -n 2 --dist loadfile

test-spark: setup
	@scripts/install-system-packages.sh java spark
	$(BIN)/pytest -q --timeout 1800 tests/spark

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(BIN)/buf lint
	scripts/check-proto-drift.sh

format: $(READY)
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

protos: $(READY)
	scripts/generate-protos.sh

lock:
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --all-extras --no-header --no-annotate --generate-hashes \
		pyproject.toml -o requirements.lock

chaos: setup
	CHAOS_FAULTS=200 $(BIN)/pytest -q -s --timeout 0 tests/faults/test_chaos.py

bench: setup
	@scripts/install-system-packages.sh chromium java spark
	$(BIN)/python -m benchmarks $(WORKLOADS)
