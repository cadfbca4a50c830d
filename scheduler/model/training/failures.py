"""Faults that could be a host's or the job's. `recovery/suspicion.py` judges them."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Incident:
    at: float
    host: str  # the first host that it pointed to; empty if a pod was simply lost


@dataclass(slots=True)
class Doubts:
    """A job's unexplained faults since it last got further than ever before."""

    incidents: tuple[Incident, ...] = ()
    furthest_step: int | None = None
    # Faults of the same attempt, on slices older than `next_slice`, are part of the last incident.
    attempt: int = 0
    next_slice: int = 0
