"""How a request to the API server fails."""

from collections.abc import Awaitable

import msgspec

from sliceway.api.errors import SlicewayError
from sliceway.kube.decoding import decode

# The API server passes on etcd's and gRPC's refusals of a large object as plain internal errors.
_TOO_LARGE = ("etcdserver: request is too large", "message larger than max")


class ApiError(SlicewayError):
    """The server's refusal or, with status 0, no answer: such a write may or may not have happened."""

    def __init__(self, status: int, reason: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.reason = reason  # such as NotFound, AlreadyExists, Conflict, Invalid or Forbidden
        self.message = message

    @property
    def transient(self) -> bool:
        """Whether the same request may succeed later."""
        return self.status in (0, 429) or (self.status >= 500 and not self.too_large)

    @property
    def too_large(self) -> bool:
        """Whether the object would exceed the size that the cluster can store."""
        return self.status == 413 or (self.status == 500 and any(each in self.message for each in _TOO_LARGE))


class _Status(msgspec.Struct):
    code: int = 0
    reason: str = ""
    message: str = ""


def from_reply(status: int, body: bytes) -> ApiError:
    try:
        reply = decode(body, _Status)
    except msgspec.DecodeError:  # a proxy's page, or the server's plain "404 page not found"
        reply = _Status(message=body[:500].decode(errors="replace").strip())
    return ApiError(status or reply.code, reply.reason, reply.message or f"HTTP status {status}")


async def ignore_gone(write: Awaitable[object]) -> bool:
    """Await a request. Returns False if its object has gone (404), or another has taken its name (409)."""
    try:
        await write
    except ApiError as error:
        if error.status not in (404, 409):
            raise
        return False
    return True
