"""What a built-in agent gets in a sandbox: its command, the user's settings for it, and its own login."""
