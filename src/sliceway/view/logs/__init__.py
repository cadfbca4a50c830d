"""Reading a job's output from its pods' logs."""
