"""How a request to the API server fails."""

import msgspec

from sliceway.api.errors import SlicewayError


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
        return self.status in (0, 429) or self.status >= 500


class _Status(msgspec.Struct):
    code: int = 0
    reason: str = ""
    message: str = ""


def from_reply(status: int, body: bytes) -> ApiError:
    try:
        reply = msgspec.json.decode(body, type=_Status)
    except msgspec.DecodeError:  # a proxy's page, or the server's plain "404 page not found"
        reply = _Status(message=body[:500].decode(errors="replace").strip())
    return ApiError(status or reply.code, reply.reason, reply.message or f"HTTP status {status}")
