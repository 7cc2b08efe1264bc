"""Where a run's files are. Only this package knows which kind of workspace a run has."""
