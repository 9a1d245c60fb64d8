PYTHON ?= python3
DEVICE ?= cuda
BIN := .venv/bin
INSTALLED := .venv/.installed
METAWORLD := .venv-metaworld
ROBOSUITE := .venv-robosuite

.PHONY: train test lint setup gpu-check metaworld test-metaworld robosuite test-robosuite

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

# So has robosuite, which needs that MuJoCo too, and NumPy 1.
robosuite: $(ROBOSUITE)/.headless

test-robosuite: robosuite
	OMP_NUM_THREADS=1 $(ROBOSUITE)/bin/pytest tests/envs/robosuite tests/envs/test_contract.py $(ARGS)

# robosuite requires opencv-python, which overwrites the headless build's files with ones that need libGL.
$(ROBOSUITE)/.headless: $(ROBOSUITE)/.installed
	$(@D)/bin/python -m pip uninstall --yes opencv-python
	$(@D)/bin/python -m pip install --force-reinstall --no-deps $$($(@D)/bin/python -m pip freeze | grep ^opencv-python-headless)
	touch $@

$(INSTALLED): PACKAGES := --editable ".[dev]" "mujoco>=4.2"
$(METAWORLD)/.installed: PACKAGES := --editable ".[metaworld]" pytest hypothesis
$(ROBOSUITE)/.installed: PACKAGES := --editable ".[robosuite]" pytest hypothesis
$(INSTALLED) $(METAWORLD)/.installed $(ROBOSUITE)/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "armkit needs Python 3.11 or later: make PYTHON=python3.11")'
	test -x $(@D)/bin/pip || $(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --constraint constraints.txt $(PACKAGES)
	touch $@
