"""Saying no, in the plain text that the Ray CLI shows to its user."""

from sliceway.api.errors import SlicewayError


class Refusal(SlicewayError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
