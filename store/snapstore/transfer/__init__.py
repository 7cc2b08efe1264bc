"""Trees on their way in and out of the store: tar streams, bundles and remotes."""
