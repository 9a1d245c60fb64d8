"""Replay buffers, and the path from demos to transitions."""
