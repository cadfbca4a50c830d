"""Reading traces of jobs and of faults."""
