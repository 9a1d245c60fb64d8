"""Behaviour cloning with ARM's networks: the baseline that practice has to beat."""
