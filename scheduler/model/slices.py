"""A slice: the chips that one job gets from one domain, and how far its pods have come."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum

from msgspec import Struct


class SlicePhase(StrEnum):
    """How far a slice's pods have come."""

    NONE = "none"  # the chips are claimed, but others' pods may still be on them
    LAUNCHED = "launched"
    READY = "ready"
    RELEASED = "released"  # told to go; the chips stay occupied until they have


class SliceView(Struct, frozen=True):
    """A copy of a `Slice` at one moment, for drivers."""

    id: int
    serial: int
    domain: str
    hosts: tuple[str, ...]
    chips_per_host: int
    phase: SlicePhase


@dataclass(slots=True, eq=False)
class Slice:
    """One slice of a workload's allocation."""

    owner: str  # the workload's id
    id: int  # unique within the workload
    # With a host's name, this identifies a pod. It is the slice's id unless one host was swapped,
    # in which case the pods on the other hosts carry over.
    serial: int
    domain: str
    hosts: tuple[str, ...]  # in rank order
    chips_per_host: int
    phase: SlicePhase = SlicePhase.NONE
    booked: bool = True  # false once its owner is to give it up, even while its workers still save
    last_view: SliceView | None = field(default=None, init=False, repr=False)

    @property
    def chips(self) -> int:
        return len(self.hosts) * self.chips_per_host


def views_of(slices: Iterable[Slice]) -> tuple[SliceView, ...]:
    """Only a slice's phase can change, so each keeps its last view. A large gang's restart makes few."""
    return tuple(
        [view if (view := each.last_view) and view.phase is each.phase else _view_of(each) for each in slices]
    )


def _view_of(slice_: Slice) -> SliceView:
    slice_.last_view = SliceView(
        slice_.id, slice_.serial, slice_.domain, slice_.hosts, slice_.chips_per_host, slice_.phase
    )
    return slice_.last_view
