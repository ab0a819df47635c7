PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
PIP = $(BIN)/python -m pip install --quiet
PYTEST = $(BIN)/python -m pytest -q -n 2
# The tests compile for CUDA, which needs no GPU but exists only on Linux.
CUDA = $(if $(filter Linux,$(shell uname)),nvrtc$(COMMA))
COMMA = ,

.PHONY: demo test test-transformers4 test-bounds lint benchmark

demo: $(VENV)/core
	$(BIN)/python scripts/demo.py

test: $(VENV)/test
	$(PYTEST) $(ARGS)

test-transformers4:
	$(MAKE) test VENV=.venv-transformers4 PINS="'transformers<5'" CUDA= ARGS="-m 'not slow'"

test-bounds: $(VENV)/test
	NUMBA_BOUNDSCHECK=1 $(PYTEST) -m 'not slow' tests/kernels $(addprefix tests/hf/test_,additions.py calls.py carbon.py ids.py flat.py sequence.py)
	NUMBA_BOUNDSCHECK=1 $(PYTEST) -m hypothesis tests/batches tests/corpus tests/files tests/genome tests/training tests/variants

lint: $(VENV)/test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: $(VENV)/test
	$(PIP) -e '.[bench]'
	$(BIN)/python scripts/benchmark.py $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/core: pyproject.toml | $(BIN)/python
	$(PIP) -e .
	touch $@

$(VENV)/test: pyproject.toml | $(BIN)/python
	$(PIP) -e '.[$(CUDA)datasets,lint,ray,test,torch]' 'torch==2.13.0' $(PINS)
	touch $@
