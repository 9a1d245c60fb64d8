"""`armkit check`: finding the mistakes in a user's task or environment before any training."""
