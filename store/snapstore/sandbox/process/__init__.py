"""Starting, supervising and ending a command, and giving it a terminal."""
