"""All that needs the program Git: private repositories, the work that a run did in them, and revisions."""
