"""The writer: fast for new folders, and journalled for the user's."""
