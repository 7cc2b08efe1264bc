"""What surrounds a command that works on a copy: its process, and what it is about to be given."""
