"""The process that starts a confined command, answers some of its system calls, and ends all that it leaves.

It runs as a package of its own, with only relative imports and few others, since each command waits for it.
"""
