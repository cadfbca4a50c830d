"""Carries the core's requests for nodes to the autoscalers, and their answers back."""
