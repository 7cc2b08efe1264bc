"""What the commands for runs share."""
