"""Checkpoints, and the policy that acts from one."""
