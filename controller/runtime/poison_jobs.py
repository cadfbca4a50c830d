"""Superseded by `error_guard`."""

from contextlib import nullcontext as working_for

__all__ = ["working_for"]
