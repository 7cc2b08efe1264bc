PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --editable
PYTEST := $(BIN)/pytest --numprocesses auto --dist worksteal

.PHONY: demo quick test exhaustive lint sdks

.venv/installed: pyproject.toml setup.py $(wildcard store/snapstore/folder/kernels/native/*)
	$(PYTHON) -m venv .venv
	$(INSTALL) .
	touch $@

.venv/installed-for-tests: .venv/installed
	$(INSTALL) '.[dev]'
	touch $@

# They are large, and only the tests of their two adapters need them.
sdks: .venv/installed-for-tests
	$(INSTALL) '.[deepagents,openai-agents]'

demo: .venv/installed
	PATH="$(CURDIR)/$(BIN):$$PATH" sh docs/demo.sh

quick: .venv/installed-for-tests
	$(PYTEST) -m "not slow and not hypothesis"

test: .venv/installed-for-tests
	$(PYTEST)

exhaustive: .venv/installed-for-tests
	SNAPSTORE_TEST_EXHAUSTIVE=1 $(PYTEST) $(TESTS)

lint: .venv/installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports --no-cache
