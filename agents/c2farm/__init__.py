"""Coarse-to-fine Q-attention: Q-learning over voxel grids, each zoomed in on the one before."""

METHODS = ("C2FARM", "QTE")
DEFINED_IN = "method"
"""The module that has a `Method` of each name. It loads no torch."""
