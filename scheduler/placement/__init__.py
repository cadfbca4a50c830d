"""Which chips are free, and which of them a gang gets."""
