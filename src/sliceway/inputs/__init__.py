"""Reading the files that people write: text however it was saved, and YAML that remembers its lines."""
