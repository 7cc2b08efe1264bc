"""The public classes: `Store`, `Project` and `Run`."""
