"""A small Kubernetes client: list and watch, write, lease."""
