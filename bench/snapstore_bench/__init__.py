"""Times snap beside its peers. It serves `snap bench`, and is not an API."""
