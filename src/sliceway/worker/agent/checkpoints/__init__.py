"""Finding the committed checkpoints in a folder or a bucket."""
