"""What an agent tells its worker about an attempt's in-memory checkpoints.

It is a file in the RAM folder, and not a variable, because it holds secrets and programs log their variables.
"""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import NamedTuple

ENV_FOLDER = "SLICEWAY_HELPER_MEMORY_DIR"

_FILE = "attempt.json"
_SIZE = 4096  # always the same, so that it can be rewritten when the volume is full


class Settings(NamedTuple):
    attempt: int
    rank: int
    world: int
    size: int  # bytes, for all of this worker's slots
    agent: str  # "ip:port" of this worker's agent
    secret: str  # shared by the job's agents and workers
    token: str  # shared only by this worker and its agent
    keeper: str = ""  # "ip:port" of the agent that keeps this rank's local state
    resume: tuple[int, int] | None = None  # the attempt and the step to resume from
    same_layout: bool = True
    blocking: bool = False


def write(folder: str | Path, settings: Settings | None) -> None:
    """None means that the attempt has no in-memory checkpoints."""
    descriptor = os.open(Path(folder, _FILE), os.O_WRONLY | os.O_CREAT, 0o600)
    with os.fdopen(descriptor, "wb") as file:
        file.write(json.dumps(settings and settings._asdict()).encode().ljust(_SIZE))
        file.truncate()


def read(folder: str | Path) -> Settings | None:
    fields = json.loads(Path(folder, _FILE).read_bytes())
    return fields and Settings(**{**fields, "resume": fields["resume"] and tuple(fields["resume"])})
