"""The published baselines, SAC and TD3: whole images, no attention, and no cloning."""

METHODS = ("SAC", "TD3")
DEFINED_IN = "method"
"""The module that has a `Method` of each name. It loads no torch."""
