"""Chip time by queue and namespace: how it is counted and stored. docs/usage.md describes it."""
