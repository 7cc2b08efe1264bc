"""Object storage through which stores exchange trees."""
