"""Coarse-to-fine Q-attention: Q-learning over voxel grids, each zoomed in on the one before."""

METHODS = ("C2FARM", "QTE")
"""Each is a `Method` of that name in `agent.py`."""
