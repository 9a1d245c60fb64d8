"""Rollouts: one episode, the workers that collect many, and videos."""
