"""A stand-in for a cluster autoscaler. It knows nothing of Sliceway: it watches what the real ones watch."""
