"""The live, read-only page of the fleet, the queue and the jobs."""
