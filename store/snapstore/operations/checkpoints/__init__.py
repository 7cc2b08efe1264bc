"""Checkpoints of an agent that works in the project itself."""
