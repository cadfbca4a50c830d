"""The controller's process: leader election, writes, Events, metrics and logs."""
