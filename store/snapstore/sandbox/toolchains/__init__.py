"""Toolchains, package caches and environments from the user's home."""
