"""The one scanner that reads folders and the one writer that changes them."""
