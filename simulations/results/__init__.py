"""What a simulation measures."""
