"""Works out a job's pod template, resources and environment variables from its spec. It does no I/O."""
