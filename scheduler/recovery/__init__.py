"""What follows a fault: whose it was, and how the gang gets its slices back."""
