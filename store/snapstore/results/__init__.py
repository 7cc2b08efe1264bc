"""The frozen values that public calls return."""
