"""Resource types, durations and errors. Pure: the CRDs are generated from these."""
