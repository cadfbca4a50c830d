"""From JobSets and RayJobs to MultisliceJobs, saying what could not be carried over."""
