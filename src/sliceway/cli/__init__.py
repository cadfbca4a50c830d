"""The `sliceway` command."""
