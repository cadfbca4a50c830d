"""Choosing which pending workload starts next."""
