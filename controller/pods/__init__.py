"""Building, creating and deleting a job's pods."""
