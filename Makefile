PYTHON ?= python3
PORT ?= 9092
BIN := .venv/bin

.PHONY: demo test test-compose check chaos bench kafka

demo: .venv/installed
	$(BIN)/oppscore demo

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile

test-compose: .venv/installed-dev
	$(BIN)/pytest -m compose

check: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

chaos: .venv/installed-dev
	$(BIN)/python -m tests.chaos $(ARGS)

bench: .venv/installed-bench
	$(BIN)/python -m benchmarks $(ARGS)

kafka: .venv/installed
	@exec $(BIN)/python -m tests.broker $(PORT)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@ .venv/installed
