"""A training run. Start at `run.py`."""
