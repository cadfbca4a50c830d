"""The folder of compiled programs."""
