PYTHON ?= python$(file < .python-version)
FILES ?= $(HOME)/gantry-files
BIN := $(CURDIR)/.venv/bin
SOURCES := Cargo.toml Cargo.lock pyproject.toml $(shell find proto runner-core/coder runner-core/src runner-core/Cargo.toml job-server -type f -not -name '*.pyc')
export PYTHONPATH := $(CURDIR)/integration-tests

# Tests mostly wait for workers to start, so a few run side by side even on two cores.
PYTEST := $(BIN)/pytest -q -n 3
UPSTREAM := $(PYTEST) -c pyproject.toml -p upstream.on_gantry -rs -W ignore
VALIDATES_RUNNER = $(shell cd "$$($(BIN)/python -c 'import site; print(site.getsitepackages()[0])')" && \
	grep -rl --include='*_test.py' it_validatesrunner apache_beam | sed 's/\.py$$//; s,/,.,g')

.PHONY: chaos cluster demo fuzz harness-programs test test-durability test-docker test-flink test-harness test-observing test-sdks test-tft test-rust test-python test-upstream test-install bench lint

demo: .venv/installed
	rm -rf target/demo
	$(BIN)/python -m apache_beam.examples.wordcount --runner=gantry_beam.GantryRunner \
		--input=LICENSE --output=target/demo/counts
	@echo "The most frequent words of LICENSE:"
	@sort -k2,2nr target/demo/counts-* | sed -n 1,10p

test: test-rust test-python test-upstream

test-rust: .venv/tools
	cargo test --workspace --locked

test-python: .venv/installed
	$(PYTEST) integration-tests/python

test-upstream: .venv/installed
	$(UPSTREAM) integration-tests/upstream/portable_runner_suite.py
	$(UPSTREAM) -m it_validatesrunner --pyargs $(VALIDATES_RUNNER)
	$(UPSTREAM) -m it_validatesrunner --as-streaming --pyargs $(VALIDATES_RUNNER)
	$(UPSTREAM) --pyargs $(patsubst %,apache_beam.transforms.%_test,periodicsequence trigger userstate window)

test-durability: .venv/installed
	$(PYTEST) integration-tests/durability

test-observing: .venv/installed
	$(PYTEST) integration-tests/observing

chaos: .venv/installed
	$(BIN)/python -m durability.chaos 200

# libFuzzer's coverage hooks. Naming the target keeps them out of build scripts.
COVERAGE := level=4 inline-8bit-counters pc-table trace-compares
HOST = $(shell rustc --print host-tuple)
FUZZERS = target/$(HOST)/release

fuzz: fuzz-coders fuzz-planner fuzz-stored

fuzz-%:
	RUSTFLAGS="-Cdebug-assertions -Cpasses=sancov-module $(COVERAGE:%=-Cllvm-args=-sanitizer-coverage-%)" \
		cargo build --quiet --locked --release --target=$(HOST) --package gantry-fuzz --bin $*
	mkdir -p target/corpus/$*
	cargo run --quiet --locked --package gantry-fuzz --bin seeds $* target/corpus/$*
	$(FUZZERS)/$* -max_total_time=600 -timeout=20 -artifact_prefix=target/ target/corpus/$*

test-docker: .venv/installed
	$(BIN)/python -m containers.engine $(BIN)/pytest -q integration-tests/containers

test-flink: .venv/installed
	$(BIN)/python -m flink.images
	$(BIN)/python -m containers.engine $(BIN)/pytest -q integration-tests/flink

test-sdks: .venv/installed
	$(BIN)/pytest -q integration-tests/sdks

# TensorFlow Transform has no build for the Python that Gantry needs.
test-tft: .venv/installed
	test -d target/tft || micromamba create --yes --quiet --prefix $(CURDIR)/target/tft --channel conda-forge python=3.11 pip
	target/tft/bin/pip install --quiet apache-beam==2.79.0 tensorflow-transform psutil pytest pytest-timeout
	GANTRY_BINARY=$(BIN)/gantry target/tft/bin/pytest -q --noconftest integration-tests/sdks/tensorflow_transform_check.py

harness-programs:
	cargo build --locked --package gantry-sdk --package gantry-sdk-cases --bins --examples

test-harness: .venv/installed harness-programs
	GANTRY_BINARY=$(BIN)/gantry cargo test --locked --package gantry-sdk --doc
	$(PYTEST) integration-tests/harness
	$(BIN)/python -m containers.engine $(BIN)/pytest -q integration-tests/harness/in_docker.py

test-install: .venv/tools
	$(BIN)/pytest -q --timeout=1200 integration-tests/install

bench: .venv/installed
	$(BIN)/python -m bench $(BENCH)

cluster: docker/.env
	docker compose --file docker/compose.yaml up --build --detach --wait

docker/.env:
	mkdir -p "$(FILES)"
	umask 077 && { \
		echo "GANTRY_POOL_SECRET=$$(python3 -c 'import secrets; print(secrets.token_hex(24))')"; \
		echo "GANTRY_USER=$$(id -u):$$(id -g)"; \
		echo "GANTRY_FILES='$$(cd "$(FILES)" && pwd)'"; \
	} > $@

lint: .venv/tools
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	cd examples/go && test -z "$$(gofmt -l .)" && CGO_ENABLED=0 go vet ./...
	cd integration-tests/sdks/go && test -z "$$(gofmt -l .)" && CGO_ENABLED=0 go vet ./...
	cd examples/typescript && npm ci --silent --ignore-scripts && npx tsc --noEmit

.venv/tools: integration-tests/requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement $<
	touch $@

.venv/installed: .venv/tools $(SOURCES)
	@echo "Building Gantry. The first time takes a few minutes."
	$(BIN)/pip install --quiet --force-reinstall --no-deps .
	touch $@
