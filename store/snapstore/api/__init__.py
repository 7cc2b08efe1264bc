"""The public classes, which put the other packages together."""
