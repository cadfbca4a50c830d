"""From a job's spec to what its pods and workers are given. It does no I/O."""
