"""Gang scheduling, ahead-of-time compilation and fast recovery for multislice training."""
