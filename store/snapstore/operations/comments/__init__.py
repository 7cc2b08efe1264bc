"""Review comments: their changes, their present places, and the prompt that they make."""
