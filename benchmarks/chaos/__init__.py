"""Seeded faults against two controller replicas and a real API server, under an independent checker."""
