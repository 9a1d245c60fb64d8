"""The learning methods."""
