"""Asking autoscalers for nodes: what to ask for, what to hold, and when to give up."""
