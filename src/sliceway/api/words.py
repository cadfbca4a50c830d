"""Moved to `sliceway.words`."""

from sliceway.words import as_line, as_text, counted

__all__ = ["as_line", "as_text", "counted"]
