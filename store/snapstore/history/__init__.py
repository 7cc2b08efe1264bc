"""What a store remembers about each project, and the names that lead to trees."""
