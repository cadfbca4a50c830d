"""The data that the core works on: specs, jobs, slices and ledgers."""
