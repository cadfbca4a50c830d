"""What is held against hosts."""

from dataclasses import dataclass, field
from typing import NamedTuple

from sliceway.topology.host import Host


class Strike(NamedTuple):
    """One failure that counts toward a quarantine."""

    at: float
    by: str  # the tag of the job whose failure pointed to the host; empty if the host itself failed


class Accusation(NamedTuple):
    """A job's report of a fault on a host whose node looked healthy."""

    job: str
    at: float


@dataclass(slots=True)
class HostRecords:
    """Each dictionary is by host name."""

    strikes: dict[str, list[Strike]] = field(default_factory=dict)
    quarantined: dict[str, float] = field(default_factory=dict)  # until when
    accused: dict[str, Accusation] = field(default_factory=dict)  # the last unexplained fault there
    suspects: dict[str, str] = field(default_factory=dict)  # set aside, with the id of the accusing job
    ending: dict[str, Host] = field(default_factory=dict)  # with a known end, as the driver described them
    ends_followed: dict[str, int] = field(default_factory=dict)  # the version of `HostEnds`, by family
    silent_hosts: int = 0  # that have a disconnected agent
    distrust_silence_until: float = 0  # until then, a disconnected agent says nothing about its host
