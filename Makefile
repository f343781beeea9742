# Each command sets up what it needs in .venv: test, test-trainers, example, benchmark, format.
PYTHON ?= python3
BIN := .venv/bin
CXX_SOURCES := $(wildcard csrc/*/*.cpp csrc/*/*.h)
OLD_RELEASE := build/peers/foldedtensor

.PHONY: test test-trainers lint example benchmark format

test: lint
	$(BIN)/pytest -q

test-trainers: .venv/trainers
	$(BIN)/pytest -q tests/trainers

lint: .venv/built
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(CXX_SOURCES)

example: .venv/built
	$(BIN)/python examples/tag_words_and_spans.py

benchmark: .venv/built $(OLD_RELEASE)
	$(BIN)/python -m benchmarks $(ARGS)

format: .venv/built
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
	$(BIN)/clang-format -i $(CXX_SOURCES)

.venv/torch:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet torch==2.13.0
	touch $@

.venv/built: .venv/torch pyproject.toml setup.py $(CXX_SOURCES)
	@echo "Installing the dependencies and compiling the extension (a few minutes, once)"
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

.venv/trainers: .venv/built
	$(BIN)/pip install --quiet --editable ".[trainers]"
	touch $@

# It has our import name, so it gets a folder of its own.
$(OLD_RELEASE): | .venv/torch
	$(BIN)/pip install --quiet --no-deps --target build/peers foldedtensor==0.4.0
