"""MultisliceJob objects: reading their specs and writing their status."""
