"""The proxy through which a sandbox reaches the allowed hosts."""
