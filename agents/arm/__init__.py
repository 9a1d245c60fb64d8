"""ARM: Q-attention picks where to look, an actor and critic pick the next pose."""
