"""Teach a robot arm a task from a few demonstrations."""
