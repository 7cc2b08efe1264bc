"""The scanner, which turns a folder into a tree, and its stat cache."""
