"""The ignored paths and Git repositories that a workspace gets, and that never come back."""
