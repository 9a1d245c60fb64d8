"""Scoring checkpoints. Start at `run_evaluation` in evaluation.py; predictions.py scores against demos."""
