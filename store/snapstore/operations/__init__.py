"""The use cases behind the public classes, one module for each."""
