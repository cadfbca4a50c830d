"""The agent's side of `recovery.standby`. `helper/standby/` is the worker's side."""
