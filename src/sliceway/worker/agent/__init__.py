"""The first process of each worker container. It runs the job's command, once for each attempt."""
