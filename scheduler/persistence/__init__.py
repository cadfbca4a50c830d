"""The record that outlives a leader, and rebuilding the core from it."""
