"""Reading and writing tar streams."""
