PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo docs test test-all lint

demo: .venv/installed
	$(BIN)/jaxgen demo --force

docs: .venv/installed
	$(BIN)/mkdocs build

test: .venv/installed
	$(BIN)/pytest -n 2 --dist loadgroup -m 'not slow'

test-all: .venv/installed
	$(BIN)/pytest -n 2 --dist loadgroup

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --editable '.[dev]'
	touch $@
