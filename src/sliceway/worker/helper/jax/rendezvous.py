"""Waiting for rank 0 to listen, before JAX dials it.

JAX's own client pauses for a second or more after each refusal, and the ranks of a restart all arrive at
about the same time. So most restarts would lose that second.
"""

import random
import socket
import time

_TRIES_PER_SECOND = 2000  # of all ranks together
_SHORTEST_PAUSE, _JAX_PAUSE = 0.02, 1.0


def await_listener(address: str, ranks: int, patience: float = 30) -> bool:
    """Whether it was seen to listen. Anything that is wrong is left for JAX to report."""
    pause, deadline = max(_SHORTEST_PAUSE, ranks / _TRIES_PER_SECOND), time.monotonic() + patience
    host, _, port = address.rpartition(":")
    while pause < _JAX_PAUSE and time.monotonic() < deadline:
        try:
            socket.create_connection((host.strip("[]"), int(port)), timeout=_JAX_PAUSE).close()
        except ConnectionRefusedError:
            time.sleep(pause * random.SystemRandom().uniform(0.5, 1.5))  # the program's seed stays its own
        except (OSError, ValueError, OverflowError):
            return False
        else:
            return True
    return False
