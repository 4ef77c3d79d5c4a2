# `make demo PYTHON=PATH VENV=.venv-other` uses another interpreter.
PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.installed
# PyTorch is only the benchmarks' peer, so it has an environment of its own.
TORCH_VENV ?= .venv-torch
# So has JAX's CUDA plugin, which `gpu-kernels` compiles with. It needs Linux, and no GPU.
CUDA_VENV ?= .venv-cuda

.PHONY: demo test lint format bench gpu-kernels

demo: $(READY)
	$(BIN)/issnet --config=demo

test: $(READY)
	$(BIN)/python -m pytest --numprocesses=2 --dist=loadfile --no-loadscope-reorder

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python scripts/check_names.py issnet_jax
	$(BIN)/shellcheck --external-sources launch/*.sh benchmarks/*.sh .ci/run

format: $(READY)
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

bench: $(READY) $(TORCH_VENV)/.installed
	$(BIN)/python -m benchmarks.speed.compare --torch-python=$(TORCH_VENV)/bin/python

gpu-kernels: $(CUDA_VENV)/.installed
	@$(CUDA_VENV)/bin/python -m benchmarks.speed.kernels

$(READY): pyproject.toml .python-version
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --no-compile --editable '.[dev]'
	touch $@

$(CUDA_VENV)/.installed: pyproject.toml .python-version
	$(PYTHON) -m venv $(CUDA_VENV)
	$(CUDA_VENV)/bin/python -m pip install --quiet --editable '.[cuda]'
	touch $@

$(TORCH_VENV)/.installed:
	$(PYTHON) -m venv $(TORCH_VENV)
	$(TORCH_VENV)/bin/python -m pip install --quiet torch numpy pillow
	touch $@
