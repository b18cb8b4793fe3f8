PYTHON ?= $(shell scripts/find-python)
BIN := .venv/bin

.PHONY: demo test lint bench docs picture

.venv/installed: pyproject.toml
	test -n "$(PYTHON)"
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[cpu]'
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --editable '.[cpu,stacks,dev]'
	touch $@

demo: .venv/installed
	$(BIN)/ringdoctor check

test: .venv/installed-dev
	scripts/install-lab
	$(BIN)/python -m compileall -q src
	$(BIN)/pytest

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/installed-dev
	scripts/install-lab --with-mlx-lm
	$(BIN)/python -m compileall -q src
	$(BIN)/python -m bench

docs: .venv/installed-dev
	$(BIN)/python scripts/generate_docs.py

picture: .venv/installed-dev
	PYTHONPATH=. $(BIN)/python scripts/draw_diagnosis.py
