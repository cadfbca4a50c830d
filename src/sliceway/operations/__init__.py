"""What operators do to a cluster: install Sliceway, examine it, and drain hosts."""
