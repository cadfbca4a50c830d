"""`sliceway submit`: from files and flags to jobs in a cluster."""
