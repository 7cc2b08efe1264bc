"""Ignore rules: Git's and our own, and which paths they select."""
