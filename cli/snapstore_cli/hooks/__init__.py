"""Checkpoints for coding agents that work in the project itself."""
