"""The `snap` command. It is not an API: import `snapstore` instead."""
