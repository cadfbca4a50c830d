"""Starting a Ray cluster on a job's hosts."""
