"""Results as a web page and as terminal text."""
