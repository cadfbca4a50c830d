"""Running a scenario over many values and seeds."""
