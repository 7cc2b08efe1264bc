"""Guests: containers and cloud sandboxes, whose files are reached only through pipes."""
