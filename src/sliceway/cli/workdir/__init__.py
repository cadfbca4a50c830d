"""`submit --workdir`: packing a folder, and keeping it in the cluster for the jobs that use it."""
