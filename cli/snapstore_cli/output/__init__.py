"""The terminal, and the forms of a result: text and JSON."""
