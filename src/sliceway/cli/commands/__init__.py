"""The commands for jobs and the fleet. `arguments` declares them, and the other modules do their work."""
