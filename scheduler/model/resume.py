"""The places that an attempt can resume from, and what can be wrong with them."""

from dataclasses import dataclass
from enum import StrEnum


class ResumeSource(StrEnum):
    MEMORY = "Memory"
    STORAGE = "Storage"


@dataclass(frozen=True, slots=True)
class MemoryStep:
    """An in-memory checkpoint: a step, and the attempt that saved it."""

    attempt: int
    step: int


class FolderTrouble(StrEnum):
    """Why listing the checkpoint folder gave no steps."""

    UNREADABLE = "Unreadable"
    MISSING = "Missing"
    NO_DRIVER = "NoDriver"  # the image has no driver for the bucket
    UNRECOGNISED = "Unrecognised"  # the folder has content, but nothing matches the format
    UNSTATED = "Unstated"  # an older agent, which describes the problem in words only
    NO_ANSWER = "NoAnswer"
