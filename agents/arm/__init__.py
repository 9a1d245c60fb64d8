"""ARM: Q-attention picks where to look, an actor and critic pick the next pose. BC clones with the same."""

METHODS = ("ARM", "BC")
"""Each is a `Method` of that name in `agent.py`."""
