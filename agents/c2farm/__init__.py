"""Coarse-to-fine Q-attention: Q-learning over voxel grids, each zoomed in on the one before."""
