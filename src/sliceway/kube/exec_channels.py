"""Kubernetes' protocol for `exec` over a WebSocket. The first byte of each message names its channel."""

# Version 5 adds CLOSE, without which a command never sees the end of its input.
PROTOCOLS = ("v5.channel.k8s.io", "v4.channel.k8s.io")

STDIN = b"\x00"
STDOUT = b"\x01"
STDERR = b"\x02"
STATUS = b"\x03"  # a Status object in JSON, once the command has ended
RESIZE = b"\x04"  # {"Width": ..., "Height": ...}
CLOSE = b"\xff"  # and then the channel that has ended
