"""One agent's open stream."""

from sliceway.controller.wire.connection import Status, Stream
from sliceway.worker.protocol import coordinator_pb2 as pb


class AgentConnection:
    __slots__ = ("_stream", "ip", "started", "state", "worker")

    def __init__(self, hello: pb.Hello, stream: Stream) -> None:
        self.worker, self.ip, self.state = hello.worker, hello.ip, hello.state
        self.started = hello.state.attempt  # the last attempt that it has been told to start
        self._stream = stream

    @property
    def busy(self) -> bool:
        """Whether a worker runs there, or is about to."""
        return self.state.running or self.started > self.state.attempt

    def send(self, order: pb.Order) -> None:
        """An order may be lost with its stream. An agent that reconnects is told everything again."""
        self._stream.send(order.SerializeToString())

    def hang_up(self) -> None:
        self._stream.end(Status.ABORTED, "a newer stream speaks for this worker")
