PYTHON ?= python3
BIN := .venv/bin
INSTALL ?= $(BIN)/pip install --no-compile
# One more than the cores, up to four, since many tests wait for other processes.
WORKERS ?= $(shell $(PYTHON) -c "import os; print(min(4, os.cpu_count() + 1))")

# Tests start hundreds of workers, and without bytecode each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run quick test torch test-all versions lint clean

run: .venv/.run
	@$(BIN)/mctl $(ARGS)

# Lint beside the tests that are not marked slow. The five slowest are listed, so that one which needs the mark shows.
quick: .venv/.test .venv/.lint
	@$(MAKE) --no-print-directory --jobs 2 --output-sync lint test ARGS="-m 'not slow' --durations 5 $(ARGS)"

PYTEST = $(BIN)/pytest -n $(WORKERS) --dist loadgroup
test: .venv/.test
	$(PYTEST) $(ARGS)

# PyTorch has a Python of its own, as it has for a user. `test-all` is `test` and `torch` in one run.
TORCH := .venv/torch
torch test-all: export MCTL_TEST_TORCH := $(CURDIR)/$(TORCH)/bin/python
torch: .venv/.test .venv/.torch
	$(PYTEST) -m torch $(ARGS)

test-all: .venv/.test .venv/.torch
	$(PYTEST) $(ARGS)

# The lowest version of each dependency that pyproject.toml allows, and beside them the newest Triton.
VERSIONS := .venv/versions
versions: .venv/.test
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(VERSIONS)
	$(BIN)/uv pip install --quiet --python $(VERSIONS) --resolution lowest-direct --editable . --group versions
	$(BIN)/uv pip install --quiet --python $(VERSIONS) --upgrade-package triton triton
	$(VERSIONS)/bin/pytest --quiet --disable-warnings -p no:cacheprovider -m versions $(shell grep -rl --include='*.py' 'mark.versions' tests)

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/pyright

clean:
	rm -rf .venv build dist mctl.egg-info

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "mctl needs Python 3.11 or later: make PYTHON=python3.12 ...")'
	$(PYTHON) -m venv .venv

.venv/.run: pyproject.toml | $(BIN)/pip
	@echo "Installing mctl and NVIDIA's compiler into .venv ..."
	$(BIN)/pip install --quiet --editable .
	@touch $@

# Most of what these bring is never imported, so its bytecode is made on first use.
.venv/.test .venv/.lint: .venv/.%: pyproject.toml | $(BIN)/pip
	$(INSTALL) --quiet --editable '.[$*]'
	@touch $@ .venv/.run

# pip chooses the build of torch, since uv does not read pip's settings, which may offer one for the CPU.
# The imports write the bytecode that tests need, which is a small part of all that torch has.
.venv/.torch: | .venv/.test
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python $(TORCH)
	$(BIN)/pip --python $(TORCH)/bin/python install --quiet --no-compile --no-deps torch==2.13.0
	$(BIN)/uv pip install --quiet --python $(TORCH) torch==2.13.0 'triton==3.7.*' ninja numpy pytest setuptools
	$(TORCH)/bin/python -c 'import pytest, torch._dynamo, torch.utils.cpp_extension, triton.runtime.interpreter'
	@touch $@
