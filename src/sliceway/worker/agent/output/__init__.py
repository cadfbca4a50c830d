"""Passing on the output of the worker, and reading steps from it."""
