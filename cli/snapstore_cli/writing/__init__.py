"""What the commands that write into the user's folder share."""
