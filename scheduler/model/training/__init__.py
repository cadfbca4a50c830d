"""The state of a training job, which is one kind of workload."""
