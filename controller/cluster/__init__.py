"""What the core needs to know of the cluster: Nodes, Queues and ResourceQuotas."""
