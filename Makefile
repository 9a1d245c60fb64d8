PYTHON ?= python3
DEVICE ?= cuda
BIN := .venv/bin
INSTALLED := .venv/.installed
METAWORLD := .venv-metaworld

.PHONY: train test lint setup gpu-check metaworld test-metaworld

# The main job. Further settings go in ARGS, as in: make train ARGS="rlbench.task=reach_target"
train: setup
	$(BIN)/python launch.py method=ARM rlbench.task=take_lid_off_saucepan $(ARGS)

# Two workers of one thread each: more threads than cores makes torch many times slower.
test: lint
	OMP_NUM_THREADS=1 MKL_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

setup: $(INSTALLED)

# Everything that a GPU runs, into gpu-check.json. DEVICE=cpu runs the same steps, small.
gpu-check: setup
	$(BIN)/python benchmarks/gpu_check.py --device $(DEVICE) $(ARGS)

# Meta-World pins a MuJoCo that is too old for the embedded simulator, so it has an environment of its own.
metaworld: $(METAWORLD)/.installed

test-metaworld: metaworld
	OMP_NUM_THREADS=1 $(METAWORLD)/bin/pytest tests/envs/metaworld tests/envs/test_contract.py $(ARGS)

$(INSTALLED): PACKAGES := --editable ".[dev]" "mujoco>=4.2"
$(METAWORLD)/.installed: PACKAGES := --editable ".[metaworld]" pytest hypothesis
$(INSTALLED) $(METAWORLD)/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "armkit needs Python 3.11 or later: make PYTHON=python3.11")'
	test -x $(@D)/bin/pip || $(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --constraint constraints.txt $(PACKAGES)
	touch $@
