"""A training job's way through its stages."""
