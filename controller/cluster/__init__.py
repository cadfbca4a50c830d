"""Cluster-wide objects that the core needs: Nodes, Queues and PriorityClasses."""
