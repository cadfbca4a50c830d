"""Pending workloads in their order, and each queue's quota."""
