"""Stored trees that have no folder: reading, searching, editing and merging them."""
