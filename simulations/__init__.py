"""The virtual-time driver of the core, with its scenarios, traces and reports."""
