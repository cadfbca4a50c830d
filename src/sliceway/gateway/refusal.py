"""The error with which the gateway refuses a request."""

from sliceway.api.errors import SlicewayError


class Refusal(SlicewayError):
    """An HTTP status, and plain text that the Ray CLI shows to its user."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
