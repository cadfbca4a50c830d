"""Running the core against simulated nodes, programs and faults."""
