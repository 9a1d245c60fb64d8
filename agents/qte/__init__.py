"""C2F-ARM with tree expansion."""
