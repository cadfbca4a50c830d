"""What the controller's parts share: the queue of API writes, Events, metrics, logs and the error policy."""
