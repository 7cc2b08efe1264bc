"""Times snap beside its peers. It is not an API."""
