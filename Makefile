PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --editable

.PHONY: demo quick test lint

.venv/installed: pyproject.toml setup.py store/snapstore/folder/kernels/_native.c
	$(PYTHON) -m venv .venv
	$(INSTALL) .
	touch $@

.venv/installed-for-tests: .venv/installed
	$(INSTALL) '.[dev]'
	touch $@

demo: .venv/installed
	PATH="$(CURDIR)/$(BIN):$$PATH" sh docs/demo.sh

quick: .venv/installed-for-tests
	$(BIN)/pytest --numprocesses auto -m "not slow and not hypothesis"

test: .venv/installed-for-tests
	$(BIN)/pytest --numprocesses auto

lint: .venv/installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports --no-cache
