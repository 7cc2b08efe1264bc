"""Moves trees into and out of the store: tar streams, bundles and remotes."""
