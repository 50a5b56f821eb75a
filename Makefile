PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt
DECLARED := setup.cfg constraints.txt
BENCHMARKS ?= $(basename $(notdir $(shell grep -l '^if __name__' benchmarks/*.py)))

.PHONY: demo test lint docs stubs test-install bench test-tools bytecode

demo: .venv/.product
	$(BIN)/cellplasticity demo $(ARGS)

# Two workers with one thread each finish sooner than one worker with two.
test: lint docs test-tools bytecode
	npm test --silent
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadfile $(ARGS)

lint: .venv/.development node_modules
	npm run --silent lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

docs: .venv/.development
	$(BIN)/mkdocs build --strict

# Regenerate the files that are derived from the annotators' declarations.
stubs: .venv/.development
	$(BIN)/python scripts/generate_stubs.py
	$(BIN)/python scripts/generate_reference.py docs/reference
	$(BIN)/cellplasticity schema > manifests/manifest.schema.json

test-install: .venv/.development
	$(BIN)/pytest -v -m install tests/install $(ARGS)

bench: bytecode
	@set -e; for name in $(BENCHMARKS); do echo "## $$name"; $(BIN)/python -m benchmarks.$$name; done

# As pip does on installation. With PYTHONDONTWRITEBYTECODE set, every subprocess would compile the sources again.
bytecode: .venv/.development
	$(BIN)/python -m compileall -q annotators/cellplasticity server plugin

test-tools:
	tests/install_tools.sh

node_modules: package-lock.json
	npm ci --silent
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.product: $(DECLARED) | $(BIN)/pip
	$(PIP) --editable .
	$(BIN)/cellplasticity install-viewer --shared
	touch $@

.venv/.development: $(DECLARED) | $(BIN)/pip
	$(PIP) --editable '.[dev,dask,napari,torch]'
	$(BIN)/cellplasticity install-viewer --shared
	touch $@ .venv/.product
