"""Answering peers' requests for what an agent holds in memory. They arrive on its port."""

from collections.abc import Callable

from sliceway.worker.agent.network.port import Message
from sliceway.worker.helper.memory.slots import SLOTS, Slot, SlotFolder
from sliceway.worker.helper.memory.wire import SILENCE_SECONDS, Channel


class PeerServer:
    def __init__(self, folder: SlotFolder, answer: Callable[[Message], Message]) -> None:
        """It serves `read` itself, and passes other requests to `answer`."""
        self._folder = folder
        self._answer = answer

    def serve(self, channel: Channel, request: Message) -> None:
        channel.connection.settimeout(SILENCE_SECONDS)
        try:
            if request["request"] == "read":
                self._send_range(channel, request)
            else:
                channel.send(self._answer(request))
        except (LookupError, TypeError, ValueError, FileNotFoundError) as error:
            channel.send({"error": f"the request was refused: {error!r}"[:500]})

    def _send_range(self, channel: Channel, request: Message) -> None:
        process, slot, offset, size = (int(request[name]) for name in ("process", "slot", "offset", "size"))
        if min(process, slot, offset, size) < 0 or slot >= SLOTS:
            raise ValueError("there is no such range")
        with Slot(self._folder.path, process, slot).data.open("rb") as file:
            if offset + size > file.seek(0, 2):
                raise ValueError("the slot is shorter than that")
            channel.send({})
            if size and channel.connection.sendfile(file, offset, size) != size:
                raise ConnectionAbortedError("the slot shrank while it was being sent")
