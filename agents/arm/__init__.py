"""ARM: Q-attention picks where to look, an actor and critic pick the next pose. BC clones with the same."""

METHODS = ("ARM", "BC")
DEFINED_IN = "method"
"""The module that has a `Method` of each name. It loads no torch."""
