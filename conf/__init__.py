"""Hydra files, and the checks that turn them into one typed config."""
