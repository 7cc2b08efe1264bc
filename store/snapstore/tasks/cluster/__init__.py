"""Attempts on the nodes of a Ray cluster. docs/architecture.md shows which process runs what."""
