"""A real Kubernetes control plane and stand-in nodes on one machine."""
