"""Choosing which workloads give up their chips. `lifecycle/eviction.py` evicts."""
