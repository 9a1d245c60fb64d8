"""Scoring checkpoints, in a simulator or against stored demos."""
