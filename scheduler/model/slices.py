"""A slice: the chips that one job gets from one domain, and how far its pods have come."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum


class SlicePhase(StrEnum):
    NONE = "none"  # the chips are claimed, but others' pods may still be on them
    LAUNCHED = "launched"
    READY = "ready"
    RELEASED = "released"  # told to go; the chips stay occupied until they have


@dataclass(frozen=True, slots=True)
class SliceView:
    """A copy of a `Slice` at one moment, for drivers."""

    id: int
    serial: int
    domain: str
    hosts: tuple[str, ...]
    chips_per_host: int
    phase: SlicePhase


@dataclass(slots=True, eq=False)
class Slice:
    job: str
    id: int  # unique within the job
    # With a host's name, this identifies a pod. It is the slice's id unless one host was swapped,
    # in which case the pods on the other hosts carry over.
    serial: int
    domain: str
    hosts: tuple[str, ...]  # in rank order
    chips_per_host: int
    pods: SlicePhase = SlicePhase.NONE
    booked: bool = True  # false once the job is to give it up, even while its workers still save

    @property
    def chips(self) -> int:
        return len(self.hosts) * self.chips_per_host


def views_of(slices: Iterable[Slice]) -> tuple[SliceView, ...]:
    return tuple(
        [
            SliceView(each.id, each.serial, each.domain, each.hosts, each.chips_per_host, each.pods)
            for each in slices
        ]
    )
