"""Every change to the user's folder."""
