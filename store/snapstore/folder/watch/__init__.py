"""A background process that tells scans which folders may have changed."""
