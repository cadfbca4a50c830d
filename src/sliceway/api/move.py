"""The annotations with which `sliceway move` records how far it has come. Each holds JSON with a version."""

from collections.abc import Mapping
from typing import Annotated, Literal, TypeVar

import msgspec

from sliceway.api.names import GROUP

DEPARTURE_ANNOTATION = f"{GROUP}/moved-to"
ARRIVAL_ANNOTATION = f"{GROUP}/moved-from"


class Departure(msgspec.Struct, frozen=True, rename="camel"):
    """On the job that is leaving."""

    version: Literal[1]
    # Suspending: nothing is final yet. Cancelled: only the copy may run, but it may not exist. Done: it does.
    stage: Literal["Suspending", "Cancelled", "Done"]
    context: str
    server: str
    generation: int  # of the job as the move left it; after a later edit, `suspend` may be its owner's wish
    # The job's own values of the fields that the move changes.
    suspend: bool
    ttl_seconds_after_finished: int | None = None


class Arrival(msgspec.Struct, frozen=True, rename="camel"):
    """On the copy."""

    version: Literal[1]
    uid: str  # of the job that it was copied from
    first_uid: str  # of the job that was submitted, however often it has moved since
    checkpoint_step: Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)] | None = (
        None  # the newest that it saved
    )


T = TypeVar("T", Departure, Arrival)
_KEYS = {Departure: DEPARTURE_ANNOTATION, Arrival: ARRIVAL_ANNOTATION}


def read(kind: type[T], annotations: Mapping[str, str]) -> T | None:
    """None if the annotation is missing or cannot be understood."""
    try:
        return msgspec.json.decode(annotations.get(_KEYS[kind], "").encode(errors="replace"), type=kind)
    except (msgspec.DecodeError, RecursionError):
        return None


def as_annotations(note: Departure | Arrival) -> dict[str, str]:
    return {_KEYS[type(note)]: msgspec.json.encode(note).decode()}
