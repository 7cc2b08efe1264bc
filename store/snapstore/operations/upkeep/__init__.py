"""Checks the store, and gives space back."""
