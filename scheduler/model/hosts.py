"""What is held against hosts."""

from typing import NamedTuple


class Strike(NamedTuple):
    at: float
    by: str  # the tag of the job whose failure pointed to the host; empty if the host itself failed
