"""Meta-World's 50 tasks. Like a backend from another package, this folder uses only armkit's public names."""
