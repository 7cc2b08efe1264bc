"""What a sandbox may do: the files that say it, and their merge."""
