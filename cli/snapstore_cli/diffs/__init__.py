"""What `snap diff` compares, and how a diff is shown."""
