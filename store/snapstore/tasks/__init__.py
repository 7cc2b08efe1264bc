"""Many tasks at once, over many projects."""
