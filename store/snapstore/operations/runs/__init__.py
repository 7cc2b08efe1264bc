"""A run, from its copy-in to the release of its sandbox."""
