"""Demos in RLBench's format: finding, reading, writing and inspecting them, and their keypoints."""
