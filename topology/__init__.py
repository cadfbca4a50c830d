"""Accelerators, their legal shapes, and the fleet that node labels describe. Pure."""
