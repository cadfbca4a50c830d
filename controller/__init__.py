"""The Kubernetes driver of the core, and the coordinator that agents connect to."""
