"""Reading and writing tar streams, and reading zip files."""
