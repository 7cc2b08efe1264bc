"""Trees that come from outside the store, or leave it."""
