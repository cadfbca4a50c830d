"""A real control plane and stand-in nodes on one machine. Start at `cluster.DevCluster`."""
