"""The use cases behind the public classes, one module for each, grouped by what they work on."""
