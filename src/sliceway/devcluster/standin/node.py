"""One stand-in node, and the addresses that nodes and pods get."""

import asyncio
import random
import socket
from collections import deque
from dataclasses import dataclass, field

from sliceway.api.errors import SlicewayError
from sliceway.kube.objects import Node


@dataclass(slots=True)
class StandInNode:
    """A Node as last seen in the API, and what only its kubelet knows."""

    node: Node
    ip: str
    # Clear while its kubelet is dead, when it tells the API server nothing.
    alive: asyncio.Event = field(default_factory=asyncio.Event)
    shutting_down: bool = False
    held: dict[str, dict[str, int]] = field(default_factory=dict)  # live pods' requests, by UID


class Addresses:
    """Hands out the addresses of a 127.x.0.0/16 that no other dev cluster on this machine is using."""

    def __init__(self) -> None:
        # A socket's name is a lock that needs no file and ends with its process.
        self._claim = socket.socket(socket.AF_UNIX)
        for network in random.sample(range(2, 255), 253):
            try:
                self._claim.bind(f"\0sliceway-dev-127.{network}")
            except OSError:
                continue
            self._network = network
            break
        else:
            raise SlicewayError("too many dev clusters are running on this machine")
        self._fresh = (f"127.{network}.{high}.{low}" for high in range(256) for low in range(1, 255))
        self._returned: deque[str] = deque()

    def take(self) -> str:
        if address := next(self._fresh, None):
            return address
        if not self._returned:
            raise SlicewayError(f"every address in 127.{self._network}.0.0/16 is in use")
        return self._returned.popleft()

    def give_back(self, address: str) -> None:
        self._returned.append(address)

    def close(self) -> None:
        self._claim.close()
